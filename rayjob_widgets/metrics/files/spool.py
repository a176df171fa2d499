"""Reads a run's spool. It comes from a cluster, so it is not trusted."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from rayjob_widgets.formatting import shorten
from rayjob_widgets.metrics.files.joining import joined
from rayjob_widgets.metrics.files.metric_file import MetricFile
from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.tune import RecordedTrial, TuneRecord
from rayjob_widgets.remote.rayjob_runner.metric_files import frames

MOST_NUMBERS = 10_000_000
_LARGEST_FRAME, _MOST_FILES, _MOST_NOTES = 32 * 1024**2, 2000, 20
_DAMAGED = "Part of the job's metric files is damaged, or was read by a later release."
_TOO_MANY = f"Only the first {MOST_NUMBERS:,} numbers in {_MOST_FILES:,} metric files are read."

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Header:
    version: Literal[1]
    kind: str
    file: str = ""
    node: str = ""
    attempt: int = 0
    # Whether it takes the place of what earlier frames had of its file.
    is_anew: bool = False


@dataclass(frozen=True)
class _TuneResult:
    trial: str
    params: dict[str, str]
    report: dict[str, float]
    is_cut: bool


_HEADER, _TUNE_RESULTS = TypeAdapter(_Header), TypeAdapter(list[_TuneResult])


class SpoolReader:
    def __init__(self) -> None:
        # How much of the spool has been read.
        self.offset = 0
        self.notes: list[str] = []
        self.tune: TuneRecord | None = None
        self._files: dict[tuple[str, str, int], MetricFile] = {}
        self._tune_numbers = 0

    def feed(self, content: bytes) -> Iterator[None]:
        """Reads the whole frames in what follows ``offset``, and yields after each."""
        for packed in frames.split(content)[0]:
            try:
                self._read(zlib.decompressobj().decompress(packed, _LARGEST_FRAME))
            except (ValueError, zlib.error) as error:
                _logger.debug("A frame of metrics was not read: %s", type(error).__name__)
                self._note(_DAMAGED)
            self.offset += frames.LENGTH_BYTES + len(packed)
            yield

    def series(self) -> list[Series]:
        return joined(self._files.values())

    def _read(self, frame: bytes) -> None:
        line, _, payload = frame.partition(b"\n")
        header = _HEADER.validate_json(line)
        key = header.file, header.node, header.attempt
        numbers = self._tune_numbers + sum(file.size for file in self._files.values())
        if header.kind == frames.NOTE:
            self._note(shorten(payload.decode(errors="replace"), 300))
        elif numbers > MOST_NUMBERS or (len(self._files) == _MOST_FILES and key not in self._files):
            self._note(_TOO_MANY)
        elif header.kind == frames.TUNE:
            self._add_results(_TUNE_RESULTS.validate_json(payload))
        elif header.kind in {frames.EVENTS, frames.ROWS}:
            if header.is_anew or key not in self._files:
                self._files[key] = MetricFile(*key, has_events=header.kind == frames.EVENTS)
            self._files[key].add(payload)
        else:
            raise ValueError(header.kind)

    def _add_results(self, results: list[_TuneResult]) -> None:
        trials, is_cut = (self.tune.trials, self.tune.is_cut) if self.tune else ({}, False)
        for result in results:
            trial = trials.setdefault(result.trial, RecordedTrial({}, []))
            trial.params.update(result.params)
            trial.reports.append(result.report)
            self._tune_numbers += len(result.report)
            is_cut |= result.is_cut
        self.tune = TuneRecord(1, trials, is_cut)

    def _note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)
