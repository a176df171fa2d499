"""Reads a job's metrics from its followed log, each byte once."""

import asyncio
from itertools import takewhile

from rayjob_widgets.client.logs.follower import Follower, gap_note
from rayjob_widgets.logs.storage.log_file import LogFile
from rayjob_widgets.logs.storage.markers import MARKER
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.metrics.readings import Readings
from rayjob_widgets.metrics.tune import TuneLog

# Small, so that parsing never holds up the loop for long.
_CHUNK_BYTES = 64 * 1024
_OVERLAP_BYTES = 400


class LogMetrics:
    """A log's metrics, which any number of readers may feed."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._starts = 0
        self._gap: str | None = None
        self._start()

    @property
    def version(self) -> object:
        """A value that changes whenever there are new metrics."""
        return self._starts, self.readings.count, self._parser.tune.changes, self._gap

    @property
    def tune(self) -> TuneLog:
        return self._parser.tune

    @property
    def notes(self) -> list[str]:
        """Why values may be missing."""
        return [*sorted(self._marks), *self._parser.notes, *filter(None, [self._gap])]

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

    async def catch_up(self, follower: Follower, gap: str | None) -> None:
        file, size = follower.file, follower.file.size
        while self._advance(file) and self._offset < size:  # noqa: ASYNC110 - It only yields.
            await asyncio.sleep(0)
        self._gap = gap_note(gap, size) if gap else None
        # A line that a gap has cut may end in part of a number.
        if follower.is_over and not gap and self._offset == file.size:
            self.readings.add(self._parser.feed(b"", final=True))

    def _start(self) -> None:
        self.readings, self._parser = Readings(), MetricParser(self._command)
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


def report_at(file: LogFile, number: int) -> str:
    """Returns a line, counted from 0, with the rest of its block. It blocks while it counts."""
    offset = 0
    while (chunk := file.read(offset, 16 * _CHUNK_BYTES)) and (
        count := chunk.count(b"\n")
    ) < number:
        offset, number = offset + len(chunk), number - count
    offset += len(chunk) - len(chunk.split(b"\n", number)[-1])
    first, *rest = file.read(offset, 16 * _CHUNK_BYTES).decode(errors="replace").split("\n")
    return "\n".join([first, *takewhile(lambda line: line.endswith("|"), rest)])
