"""The task behind a log pane: decodes the followed log, and answers the browser."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from rayjob_widgets.client.logs.follower import Reader, follow
from rayjob_widgets.client.logs.text import gap_note, source_note
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.widgets.log_frames import Frames, Message

_DECODE_BYTES = 256 * 1024
_PREVIEW_BACKLOG = 2 * 1024**2
_PREVIEW_BYTES = 32 * 1024


class LogFeed:
    def __init__(self, watcher: Watcher, post: Callable[[Message], None]) -> None:
        self.is_over = False
        self._watcher = watcher
        self._post = post
        self._wakeup = Wakeup()
        self._requests: deque[Message] = deque()
        self._frames = Frames(post)
        self._document = self._frames.document
        # The size of the log when it was first read to its end.
        self._first_size: int | None = None
        # Whether each view is on screen. One that has not said is taken to be.
        self._views: dict[str, bool] = {}
        self._filter: Message = {"errors_only": False, "worker": None}
        self._search: Message = {"id": None, "text": "", "is_regex": False}

    def receive(self, request: Message) -> None:
        match request["type"]:
            case "hello":
                self._frames.greet()
            case "looking":
                self._views[request["view"]] = request["value"]
            case _:
                self._requests.append(request)
        self._wakeup.set()

    def expect_view(self) -> None:
        self._frames.expect_view()
        self._wakeup.set()

    def last_rows(self, count: int) -> list[str]:
        view = self._frames.document.view
        return [text for _, text in view.rows(max(len(view) - count, 0), count)]

    async def run(self, on_step: Callable[[], float | None]) -> None:
        """``on_step`` is called after each step, and may ask to be called again in so long."""
        with (
            follow(self._watcher, wants_preview=True) as reader,
            self._watcher.changed.listening(self._wakeup.set),
        ):
            reader.wakeup = self._wakeup
            try:
                while True:
                    await self._step(reader)
                    pauses = [self._frames.send_if_due(lambda: self._state(reader)), on_step()]
                    if reader.backlog or not self._document.is_current:
                        await asyncio.sleep(0)
                    else:
                        await self._wakeup.wait(min(filter(None, pauses), default=None))
            finally:
                self._document.transcript.close()

    @property
    def _is_previewing(self) -> bool:
        return self._frames.document is not self._document

    async def _step(self, reader: Reader) -> None:
        reader.look(any(self._views.values()) or not self._views)
        if reader.was_rewound:
            self._start_over(reader)
        if reader.backlog:
            self._document.add(reader.read(_DECODE_BYTES))
        if reader.follower.is_over and not reader.backlog and not self.is_over:
            self._document.add(b"", final=True)
            self.is_over = True
        self._document.scan()
        self._update_preview(reader)
        for _ in range(len(self._requests)):
            request = self._requests.popleft()
            needs_scan = request["type"] == "find" and not self._document.is_current
            if self._is_previewing or needs_scan:
                self._requests.append(request)
            else:
                await self._answer(request, reader)

    def _start_over(self, reader: Reader) -> None:
        reader.was_rewound, reader.offset, self._first_size = False, 0, None
        self._document.transcript.close()
        self._document = Document()
        self._document.filter(**self._filter)
        self._document.search(self._search["text"], is_regex=self._search["is_regex"])
        self._frames.show(self._document)

    def _update_preview(self, reader: Reader) -> None:
        """Show the log's end by itself while all that comes before it is read and decoded."""
        follower = reader.follower
        has_settled = follower.current_as_of or follower.is_over or follower.problem
        if self._first_size is None and has_settled and not follower.preview:
            self._first_size = follower.file.size
        if self._first_size is not None and reader.offset >= self._first_size:
            if self._is_previewing:
                self._frames.show(self._document)
        elif not self._is_previewing and (follower.preview or reader.backlog > _PREVIEW_BACKLOG):
            end = follower.file.read(max(follower.file.size - _PREVIEW_BYTES, 0), _PREVIEW_BYTES)
            preview = Document()
            preview.add(follower.preview or end.split(b"\n", 1)[-1])
            preview.view.scan(seconds=1)
            self._frames.show(preview, is_numbered=False)

    async def _answer(self, request: Message, reader: Reader) -> None:
        document = self._document
        reply: Message = {"type": "reply", "request": request.get("request")}
        match request["type"]:
            case "page":
                self._frames.send_page(request["epoch"], request["start"])
            case "filter":
                self._filter = {key: request[key] for key in self._filter}
                document.filter(**self._filter)
                document.scan()
                self._frames.show(document)
                self._reply(reply, reader)
            case "search":
                self._search = {key: request[key] for key in self._search}
                document.search(request["text"], is_regex=request["is_regex"])
            case "find":
                with suppress(InvalidInputError):  # The pattern was too slow, this time.
                    reply["hit"] = document.find(request["from"], backwards=request["backwards"])
                self._reply(reply, reader)
            case "save":
                reply["note"] = await export_log(reader.follower.file, self._watcher.status.job_id)
                self._reply(reply, reader)

    def _reply(self, reply: Message, reader: Reader) -> None:
        self._frames.send(self._state(reader))  # A reply's positions count in the latest rows.
        self._post(reply)

    def _state(self, reader: Reader) -> Message:
        document = self._document
        traceback = document.first_traceback()
        landmark = self._watcher.diagnosis and self._watcher.diagnosis.landmark
        cause = document.last_row_with(landmark) if landmark else None
        return {
            "job": self._watcher.status.job_id,
            "is_over": self.is_over,
            "notice": self._notice(reader),
            "filter": self._filter,
            "workers": list(document.transcript.workers),
            "traceback_line": None if traceback is None else traceback + 1,
            "cause_line": None if cause is None else cause + 1,
            "search": {
                "id": self._search["id"],
                "count": len(document.hits or ()),
                "is_scanning": document.hits is not None and not document.hits.is_current,
                "error": document.search_error,
            },
        }

    def _notice(self, reader: Reader) -> str:
        follower = reader.follower
        status = self._watcher.status
        # A RayJob outlives the cluster that had its log.
        is_saved_copy = status.is_saved_copy or (status.namespace and follower.was_saved)
        notes = [
            "Loading earlier output…" if self._is_previewing else None,
            "This is a saved copy." if is_saved_copy else None,
            f"Reconnecting. {follower.problem}" if follower.failures > 1 else None,
            gap_note(follower.gap) if follower.gap else None,
            source_note(follower),
        ]
        return " ".join(filter(None, notes))
