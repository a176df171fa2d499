"""One run's metrics: from its log, from its files, and from the value that it returned."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.logs.follower import Reader
from rayjob_widgets.client.logs.followers import Followers
from rayjob_widgets.client.logs.metrics import LogMetrics, report_at
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.tracking.file_metrics import FileMetrics
from rayjob_widgets.client.tracking.run_metrics import RunMetrics
from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.metrics.provenance import text_with
from rayjob_widgets.metrics.series import LINE, Series
from rayjob_widgets.model.errors import LogGoneError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.job_fields import CALL_COMMAND

# How soon files are asked for again, where the log's head does not say that they have grown.
_RETRY_SECONDS = 3


class JobMetrics:
    def __init__(self, watcher: Watcher, followers: Followers, results: Results) -> None:
        self._watcher, self._followers, self._results = watcher, followers, results
        self._current: RunMetrics | None = None
        self._summary: Summary | None = None

    @property
    def current(self) -> RunMetrics:
        """The metrics, as far as they have been read."""
        self._current = self._current or self._unread()
        return self._current

    async def read(self) -> RunMetrics:
        await self._catch_up(self.current)
        return self.current

    async def text_of(self, series: Series, index: int) -> str:
        """Returns the line of the log from which a value was read."""
        async with self._followers.caught_up(self._watcher) as (follower, _):
            number = int(series.counters[LINE][index])
            lines = await asyncio.to_thread(report_at, follower.file, number)
        return text_with(series.values[index], lines)

    async def summary(self) -> Summary:
        """Returns the summary. An ended run's is saved with its record, and outlives its log."""
        self._summary = self._summary or self._results.saved_summary()
        if self._summary:
            return self._summary
        status, notes, returned = self._watcher.status, [], {}
        has_ended = status.has_ended
        # A thousand trials' readings are not worth their memory.
        metrics = self._current or self._unread()
        try:
            await self._catch_up(metrics)
            if has_ended:
                returned = await self._returned_numbers()
        except RayJobError as error:
            notes.append(str(error))
        if not (notes or metrics.notes or has_ended):
            notes += filter(None, [status.connection_error])
            notes += [status.reason] if status.phase is Phase.LOST else []
        summary = Summary.of(metrics.series(), returned, " ".join([*notes, *metrics.notes]))
        if has_ended and not (notes or metrics.log.has_gap or metrics.files.problem):
            self._results.save(summary)
            self._summary = summary
        return summary

    async def keep_current(self, reader: Reader, on_change: Callable[[], None]) -> None:
        metrics, follower, shown = self.current, reader.follower, None
        files, due_at = metrics.files, 0.0
        reader.look(False)  # A chart needs no more than a read a second.
        with self._watcher.changed.listening(reader.wakeup.set):
            while True:
                await metrics.log.catch_up(follower, follower.gap)
                has_grown = follower.metric_bytes > files.spool.offset and not files.problem
                is_open = self._may_have_unannounced_files(metrics) and not reader.is_standing_by
                if has_grown or (is_open and loop_time() >= due_at):
                    await metrics.read_files()
                    due_at = loop_time() + _RETRY_SECONDS
                if shown != metrics.version:
                    shown = metrics.version
                    on_change()
                await reader.wakeup.wait(_RETRY_SECONDS if is_open or has_grown else None)

    def _may_have_unannounced_files(self, metrics: RunMetrics) -> bool:
        status, files = self._watcher.status, metrics.files
        if files.is_whole or status.sweep or not status.has_runner:
            return False
        has_earlier_runner = metrics.log.tune.has_begun and not files.spool.offset
        return status.phase.is_final or has_earlier_runner or bool(files.problem)

    def _unread(self) -> RunMetrics:
        log = LogMetrics(self._watcher.status.entrypoint)
        return RunMetrics(log, FileMetrics(self._watcher, self._results))

    async def _returned_numbers(self) -> dict[str, float]:
        """Returns the numbers in the job's value, or raises if some may be unreadable."""
        status = self._watcher.status
        try:
            envelope = await self._results.envelope() if status.has_runner else None
        except LogGoneError:
            if _is_a_command(status):
                return {}
            raise
        if envelope is None and status.has_runner and status.phase is Phase.SUCCEEDED:
            report = await self._results.report()
            if report.python is None and not _is_a_command(status):  # No runner wrote it.
                raise LogGoneError(" ".join(report.notes))
        return envelope.numbers if envelope else {}

    async def _catch_up(self, metrics: RunMetrics) -> None:
        status = self._watcher.status
        if status.sweep:
            return  # Its log only names the trials, whose parameters would be taken for metrics.
        if self._watcher.backend.logs.exists(status) or not status.trial:
            async with self._followers.caught_up(self._watcher) as (follower, gap):
                await metrics.log.catch_up(follower, gap)
            await metrics.read_files()


def _is_a_command(status: JobState) -> bool:
    """Whether its record shows that it returns no value."""
    request = RunStore().request(status)
    return bool(request and not str(request.spec["entrypoint"]).startswith(CALL_COMMAND))
