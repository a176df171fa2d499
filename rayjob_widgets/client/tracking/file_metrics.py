"""Fetches what a run's runner has read from its metric files, each byte once while it runs."""

import asyncio
from itertools import pairwise

from rayjob_widgets.client.logs.head import read_head
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.results.source import ResultSource
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.metrics.files.spool import SpoolReader
from rayjob_widgets.metrics.tune import TuneRecord, parse_record
from rayjob_widgets.model.errors import LogGoneError, NoSuchFileError, RayJobError
from rayjob_widgets.remote.rayjob_runner.log_pieces import LARGEST_PIECE
from rayjob_widgets.remote.rayjob_runner.metric_files.spool import MOST_BYTES
from rayjob_widgets.remote.rayjob_runner.protocol import (
    HEAD,
    METRIC_PIECES,
    METRIC_SPOOL,
    METRICS,
    PARTIAL,
    TUNE_RECORD,
    piece_name,
)
from rayjob_widgets.tracing import ignoring

_CUT = "Tune recorded more than is kept, which is 100 values of each report or config."
_TRIES = 3


class FileMetrics:
    def __init__(self, watcher: Watcher, results: Results) -> None:
        self._watcher, self._results, self._source = watcher, results, ResultSource(watcher)
        self.spool, self._cluster = SpoolReader(), watcher.status.cluster
        self._earlier_record: TuneRecord | None = None
        # Whether all was read that there will ever be, and else why the last read failed.
        self.is_whole = False
        self.problem: str | None = None
        self._reading = asyncio.Lock()

    @property
    def version(self) -> object:
        return self._cluster, self.spool.offset, self._earlier_record, self.problem, self.is_whole

    @property
    def tune_record(self) -> TuneRecord | None:
        return self.spool.tune or self._earlier_record

    @property
    def notes(self) -> list[str]:
        cut = _CUT if self.tune_record and self.tune_record.is_cut else None
        return [*self.spool.notes, *filter(None, [cut, self.problem])]

    async def catch_up(self, *, has_tune: bool) -> None:
        """A failure becomes its ``problem``."""
        async with self._reading:
            status = self._watcher.status
            self.is_whole &= status.phase.is_final  # A lost job can be found again.
            if self.is_whole or status.sweep or not status.has_runner:
                return
            if status.cluster not in {self._cluster, None}:  # A RayJob has started again.
                self.spool, self._cluster = SpoolReader(), status.cluster
            try:
                if status.phase.is_final:
                    await self._read_whole()
                elif self._watcher.backend.logs.exists(status):
                    await self._read_pieces()
                if has_tune and not self.spool.offset:
                    await self._read_earlier_record()
                self.problem, self.is_whole = None, status.phase.is_final
            except RayJobError as error:
                self.problem = f"Its metric files could not be read. {error}"
                self.is_whole = isinstance(error, LogGoneError) and status.phase.is_final

    async def _read_pieces(self) -> None:
        routes, status = self._watcher.backend.logs, self._watcher.status
        for _ in range(_TRIES):
            head = await read_head(routes, status, with_tail=True, name=f"{METRIC_PIECES}/{HEAD}")
            if head is None:
                return
            offset = self.spool.offset
            pieces = [(start, end) for start, end in pairwise(head.bounds) if end > offset]
            with ignoring(NoSuchFileError):  # A piece was merged, as the next head will tell.
                parts = [
                    await self._source.read(f"{METRIC_PIECES}/{piece_name(*piece)}", LARGEST_PIECE)
                    for piece in pieces
                ]
                if [*map(len, parts)] == [end - start for start, end in pieces]:
                    start = pieces[0][0] if pieces else head.bounds[-1]
                    await self._feed(b"".join([*parts, head.tail or b""])[offset - start :])
                    return

    async def _read_whole(self) -> None:
        report = None
        with ignoring(LogGoneError):
            report = await self._results.report()
        if file := report and report.find(METRICS):
            with await self._results.open(file) as copy:
                copy.seek(self.spool.offset)
                await self._feed(await asyncio.to_thread(copy.read, 2 * MOST_BYTES))
        elif not (report and report.python and report.is_collected):
            # The runner was killed, or went with its node. The head may have a copy of its spool.
            for name in (f"{METRIC_SPOOL}{PARTIAL}", METRIC_SPOOL):
                with ignoring(LogGoneError):
                    content = await self._source.read(name, 2 * MOST_BYTES)
                    await self._feed(content[self.spool.offset :])

    async def _read_earlier_record(self) -> None:
        with ignoring(LogGoneError):
            if content := await self._results.own_file(TUNE_RECORD):
                self._earlier_record = await asyncio.to_thread(parse_record, content)

    async def _feed(self, content: bytes) -> None:
        for _ in self.spool.feed(content):
            await asyncio.sleep(0)
