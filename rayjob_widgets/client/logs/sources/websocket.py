"""The source for when Ray's state API is closed to us: the log as text, from its start."""

from contextlib import aclosing

from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.logs.storage.merging import Read, peek
from rayjob_widgets.logs.storage.replay import Replay, begins_alike

NOTE = (
    "Ray's state API is not available, so the log comes over the websocket: "
    "it is slower, and carriage returns become line ends."
)
_COMPARED_BYTES = 4096


class WebsocketSource:
    note = NOTE

    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        self._segment = sink.saved.segment
        self._replay = Replay(self._segment)
        self._follows_next = False
        self.is_streaming = False

    async def read(self, has_ended: bool) -> Read:
        """Alternates between reading the whole log and following it, which can miss a fault."""
        sink, follow = self._sink, self._follows_next and not has_ended
        self._follows_next, self.is_streaming = not follow, follow
        try:
            async with aclosing(sink.routes.replay(sink.status, follow=follow)) as source:
                masked = sink.masked(source, has_ended=has_ended)
                head, chunks = await peek(masked, 1 if follow else _COMPARED_BYTES)
                if not begins_alike(self._segment, head):
                    return Read(has_restarted=True)
                read = await self._replay.read(chunks)
        finally:
            self.is_streaming = False
        read.is_short &= not follow
        read.is_complete = has_ended and not read.is_short
        return read

    def close(self) -> None:
        pass
