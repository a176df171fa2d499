"""One run's metrics: from its log, from Tune's record, and from the value that it returned."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.client.logs.follower import Reader
from rayjob_widgets.client.logs.followers import Followers
from rayjob_widgets.client.logs.metrics import LogMetrics
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.metrics.tune import parse_record
from rayjob_widgets.model.errors import LogGoneError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import TUNE_RECORD
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.job_fields import CALL_COMMAND
from rayjob_widgets.tracing import ignoring

_TUNE_SECONDS, _TUNE_BYTES_PER_SECOND = 3, 200_000


class JobMetrics:
    def __init__(self, watcher: Watcher, followers: Followers, results: Results) -> None:
        self._watcher, self._followers, self._results = watcher, followers, results
        self._log: LogMetrics | None = None
        self._summary: Summary | None = None
        self._has_last_record = False

    @property
    def log(self) -> LogMetrics:
        """The log's metrics, as far as it has been read."""
        self._log = self._log or LogMetrics()
        return self._log

    async def read(self) -> LogMetrics:
        await self._catch_up(self.log)
        await self._read_tune_record()
        return self.log

    async def summary(self) -> Summary:
        """Returns the summary. An ended run's is saved with its record, and outlives its log."""
        self._summary = self._summary or self._results.saved_summary()
        if self._summary:
            return self._summary
        status, notes, returned = self._watcher.status, [], {}
        has_ended = status.has_ended
        log = self._log or LogMetrics()  # A thousand trials' readings are not worth their memory.
        try:
            await self._catch_up(log)
            if has_ended:
                returned = await self._returned_numbers()
        except RayJobError as error:
            notes.append(str(error))
        if not (notes or log.notes or has_ended):
            notes += filter(None, [status.connection_error])
            notes += [status.reason] if status.phase is Phase.LOST else []
        summary = Summary.of(log.readings.series(), returned, " ".join([*notes, *log.notes]))
        if has_ended and not (notes or log.has_gap):
            self._results.save(summary)
            self._summary = summary
        return summary

    async def keep_current(self, reader: Reader, on_change: Callable[[], None]) -> None:
        news = Wakeup()

        def on_log() -> None:
            news.set()
            on_change()

        async with asyncio.TaskGroup() as group:
            group.create_task(self.log.keep_current(reader, on_log))
            while not self.log.has_tune:
                await news.wait()
            while self._watcher.status.has_runner and not self._has_last_record:
                size = 0 if reader.is_standing_by else await self._read_tune_record()
                on_change()
                await asyncio.sleep(_TUNE_SECONDS + size / _TUNE_BYTES_PER_SECOND)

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

    async def _catch_up(self, log: LogMetrics) -> None:
        status = self._watcher.status
        if status.sweep:
            return  # Its log only names the trials, whose parameters would be taken for metrics.
        if self._watcher.backend.logs.exists(status) or not status.trial:
            async with self._followers.caught_up(self._watcher) as (follower, gap):
                await log.catch_up(follower, gap)

    async def _read_tune_record(self) -> int:
        """Reads Tune's record and returns its size. Without it, Tune's printed values serve."""
        status, content = self._watcher.status, None
        if self.log.has_tune and status.has_runner and not self._has_last_record:
            with ignoring(RayJobError):
                with ignoring(LogGoneError):
                    content = await self._results.own_file(TUNE_RECORD)
                self._has_last_record = status.phase.is_final
        if content:
            self.log.tune_record = await asyncio.to_thread(parse_record, content)
        return len(content or b"")


def _is_a_command(status: JobState) -> bool:
    """Whether its record shows that it returns no value."""
    request = RunStore().request(status)
    return bool(request and not str(request.spec["entrypoint"]).startswith(CALL_COMMAND))
