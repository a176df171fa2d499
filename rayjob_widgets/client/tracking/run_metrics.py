"""What has been read of one run's metrics, from its log and from its files."""

from dataclasses import dataclass

from rayjob_widgets.client.logs.metrics import LogMetrics
from rayjob_widgets.client.tracking.file_metrics import FileMetrics
from rayjob_widgets.metrics.files.merging import Merged, merged
from rayjob_widgets.metrics.readings import Row
from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.tune import TuneTrial


@dataclass(frozen=True)
class RunMetrics:
    log: LogMetrics
    files: FileMetrics

    @property
    def version(self) -> object:
        """A value that changes whenever there is news."""
        return self.log.version, self.files.version

    @property
    def notes(self) -> list[str]:
        """Why values may be missing."""
        return [*self.log.notes, *self.files.notes]

    def series(self) -> list[Series]:
        return self._merged().series

    def tune_trials(self) -> dict[str, TuneTrial]:
        return self.log.tune.trials(self.files.tune_record)

    def rows(self) -> list[Row]:
        rows = self.log.readings.rows()
        return (self._merged().rows(rows) if self.files.spool.offset else rows) + [
            {**report, "worker": name}
            for name, trial in self.tune_trials().items()
            for _, report in sorted(trial.reports.items())
        ]

    async def read_files(self) -> None:
        await self.files.catch_up(has_tune=self.log.tune.has_begun)

    def _merged(self) -> Merged:
        printed, recorded = list(self.log.readings.series()), self.files.spool.series()
        return merged(printed, recorded, has_ended=self.files.is_whole)
