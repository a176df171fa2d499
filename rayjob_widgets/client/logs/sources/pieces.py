"""The source for a job with a runner: pieces that never change, so nothing has to be guessed."""

from collections.abc import AsyncIterator
from itertools import pairwise

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.logs.head import Head, read_head
from rayjob_widgets.client.logs.pace import QUIET_AFTER_SECONDS
from rayjob_widgets.client.logs.sources.file import FileSource
from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.logs.storage.merging import Read, first_difference
from rayjob_widgets.model.errors import NoSuchFileError, UnreachableError
from rayjob_widgets.remote.rayjob_runner.protocol import piece_name
from rayjob_widgets.tracing import ignoring

# Ray says that a job runs a moment before its runner has started, and copied the job's folder.
_START_SECONDS = 15
# Up to this size, one request for all of Ray's file costs less than several for pieces.
_SMALL_BYTES = 64 * 1024


class _MismatchError(Exception):
    """The pieces are of another log than the one that we hold."""


class PieceSource(FileSource):
    """Reads the runner's pieces, and falls back to Ray's own file where they cannot serve."""

    def __init__(self, sink: LogSink) -> None:
        super().__init__(sink)
        self._give_up_at = loop_time() + _START_SECONDS
        self._is_given_up = False
        self._grew_at = loop_time()

    async def read(self, has_ended: bool) -> Read:
        is_first_and_last = has_ended and not self._segment.size
        if not (self._is_given_up or is_first_and_last):
            with ignoring(_MismatchError):
                if read := await self._read_through_runner(has_ended):
                    self._grew_at = loop_time() if read.added else self._grew_at
                    return read
                self._is_given_up = has_ended or loop_time() > self._give_up_at
                await self._sink.pacer.turn()
                return await super().read(has_ended)
            self._is_given_up = True
        return await super().read(has_ended)

    async def _read_through_runner(self, has_ended: bool) -> Read | None:
        routes, status, held = self._sink.routes, self._sink.status, self._segment.size
        is_busy = loop_time() < self._grew_at + QUIET_AFTER_SECONDS
        head = await read_head(routes, status, with_tail=is_busy)
        if head and head.tail is None and head.size > held:
            await self._sink.pacer.turn()
            head = await read_head(routes, status, with_tail=True)
        # A runner that was killed has not seen the log's end.
        if head is None or (has_ended and not head.has_ended):
            return None
        self._give_up_at = -float("inf")
        self._sink.on_metrics(head.metrics)
        pieces = [(start, end) for start, end in pairwise(head.bounds) if end > held]
        if held < head.bounds[0] or (len(pieces) > 2 and held < _SMALL_BYTES):
            read = await self._mirror.read(whole=True)
            read.is_complete = has_ended and read.caught_up and not read.is_short
            return read
        read = Read()
        # Ray's own file may have brought us further than the runner has got.
        with ignoring(NoSuchFileError):  # A piece was merged, as the next head will tell.
            if head.size > held:
                await self._append(head, pieces, read, has_ended)
            read.caught_up, read.is_complete = True, has_ended
        return read

    async def _append(
        self, head: Head, pieces: list[tuple[int, int]], read: Read, has_ended: bool
    ) -> None:
        new = self._beyond_held(
            self._chunks(head, pieces), pieces[0][0] if pieces else head.bounds[-1]
        )
        async for chunk in self._sink.masked(new, has_ended=has_ended):
            self._segment.append(chunk)
            read.added += len(chunk)

    async def _beyond_held(self, chunks: AsyncIterator[bytes], offset: int) -> AsyncIterator[bytes]:
        size = self._segment.size
        async for chunk in chunks:
            held = self._segment.read(offset, min(len(chunk), size - offset))
            if first_difference(held, chunk) is not None:
                raise _MismatchError
            offset += len(chunk)
            yield chunk[len(held) :]

    async def _chunks(self, head: Head, pieces: list[tuple[int, int]]) -> AsyncIterator[bytes]:
        for start, end in pieces:
            left = end - start
            await self._sink.pacer.turn()
            opening = self._sink.routes.runner_file(self._sink.status, piece_name(start, end))
            async with opening as chunks:
                async for chunk in chunks:
                    if (left := left - len(chunk)) < 0:
                        raise _MismatchError
                    yield chunk
            if left:
                raise UnreachableError("A piece of the log was cut short.")
        yield head.tail or b""
