"""Reads a job's metrics from its followed log, each byte once."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.client.logs.follower import Follower, Reader, gap_note
from rayjob_widgets.logs.storage.log_file import LogFile
from rayjob_widgets.logs.storage.markers import MARKER
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.metrics.readings import Readings, Row
from rayjob_widgets.metrics.tune import TuneRecord, TuneTrial

# Small, so that parsing never holds up the loop for long.
_CHUNK_BYTES = 64 * 1024
_OVERLAP_BYTES = 400
_CUT = (
    "Tune recorded more than is kept: 100 values of each report or config, and past 500,000 values "
    "only each trial's last report."
)


class LogMetrics:
    """A log's metrics, which any number of readers may feed."""

    def __init__(self) -> None:
        self.tune_record: TuneRecord | None = None
        self._starts = 0
        self._gap: str | None = None
        self._start()

    @property
    def version(self) -> object:
        """A value that changes whenever there are new metrics."""
        return self._starts, self.readings.count, self._parser.tune.changes, self.tune_record

    @property
    def has_tune(self) -> bool:
        return self._parser.tune.has_begun

    @property
    def notes(self) -> list[str]:
        """Why values may be missing."""
        cut = _CUT if self.tune_record and self.tune_record.is_cut else None
        return [*sorted(self._marks), *self._parser.notes, *filter(None, [cut, self._gap])]

    @property
    def ignored_checkpoint(self) -> str | None:
        """Says so if an attempt had a checkpoint, and started from the beginning."""
        if not (attempts := self.readings.attempts_begun_anew()):
            return None
        who = "This job" if attempts == [1] else f"Attempt {attempts[-1]}"
        return f"{who} had a checkpoint, but began at the first step. Does the script load it?"

    @property
    def has_gap(self) -> bool:
        """Whether the log's end is missing, which a later read may mend."""
        return self._gap is not None

    def tune_trials(self) -> dict[str, TuneTrial]:
        return self._parser.tune.trials(self.tune_record)

    def rows(self) -> list[Row]:
        return self.readings.rows() + [
            {**report, "worker": name}
            for name, trial in self.tune_trials().items()
            for _, report in sorted(trial.reports.items())
        ]

    async def catch_up(self, follower: Follower, gap: str | None) -> None:
        file, size = follower.file, follower.file.size
        while self._advance(file) and self._offset < size:  # noqa: ASYNC110 - It only yields.
            await asyncio.sleep(0)
        self._gap = gap_note(gap, size) if gap else None
        # A line that a gap has cut may end in part of a number.
        if follower.is_over and not gap and self._offset == file.size:
            self.readings.add(self._parser.feed(b"", final=True))

    async def keep_current(self, reader: Reader, on_change: Callable[[], None]) -> None:
        reader.look(False)  # A chart needs no more than a read a second.
        shown = None
        while True:
            await self.catch_up(reader.follower, reader.follower.gap)
            if shown != (state := (self.version, self.has_tune, self._gap)):
                shown = state
                on_change()
            await reader.wakeup.wait()

    def _start(self) -> None:
        self.readings, self._parser = Readings(), MetricParser()
        self._offset, self._overlap = 0, b""
        self._marks: set[str] = set()
        self._starts += 1

    def _advance(self, file: LogFile) -> bool:
        """Returns whether there was more to read."""
        if file.read(self._offset - len(self._overlap), len(self._overlap)) != self._overlap:
            self._start()  # What was read has been replaced.
        data = file.read(self._offset, _CHUNK_BYTES)
        seen = self._overlap + data
        self._marks.update(note.decode(errors="replace") for note in MARKER.findall(seen))
        self._offset, self._overlap = self._offset + len(data), seen[-_OVERLAP_BYTES:]
        self.readings.add(self._parser.feed(data))
        return bool(data)
