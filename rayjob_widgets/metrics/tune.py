"""Ray Tune's trials: from the tables that it prints, and from the runner's exact record."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import TypeAdapter

from rayjob_widgets.metrics.readings import MetricReport, Readings
from rayjob_widgets.metrics.series import LOG, Series
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import TUNE_BOOKKEEPING
from rayjob_widgets.tracing import ignoring

ITERATION = "training_iteration"
_MAX_TRIALS = 10_000
_TOO_MANY = f"Only the first {_MAX_TRIALS:,} of Tune's trials are read from its log."
_PHASES = {
    "PENDING": Phase.QUEUED,
    "RUNNING": Phase.RUNNING,
    "PAUSED": Phase.SUSPENDED,
    "TERMINATED": Phase.SUCCEEDED,
    "ERROR": Phase.FAILED,
    "started": Phase.RUNNING,
    "completed": Phase.SUCCEEDED,
    "errored": Phase.FAILED,
}
_EVENT = re.compile(r"(?:Trial (\S+)|Training) (started|completed|errored) (?:with|after)")
_TITLE = re.compile(r"(?:Trial (\S+)|Training) (config|result)")
_TALLY = re.compile(rb"^Trial status: ((?:\d{1,9} [A-Z]+(?: \| )?)+)\r?$", re.MULTILINE)
_TABLE_NAMES = {"iter": ITERATION, "total time (s)": "time_total_s"}


@dataclass(frozen=True)
class TuneTrial:
    phase: Phase = Phase.UNKNOWN
    params: dict[str, str] = field(default_factory=dict)
    # The reports, by iteration.
    reports: dict[float, dict[str, float]] = field(default_factory=dict)
    seconds: float | None = None
    # Whether the values are from Tune's files, and not the rounded ones that it printed.
    is_exact: bool = False


@dataclass(frozen=True)
class RecordedTrial:
    params: dict[str, str]
    reports: list[dict[str, float]]


@dataclass(frozen=True)
class TuneRecord:
    """What the runner has read from Tune's own files."""

    version: Literal[1]
    trials: dict[str, RecordedTrial]
    is_cut: bool


_RECORD = TypeAdapter(TuneRecord)


def parse_record(content: bytes) -> TuneRecord | None:
    """Reads the file in which the runner of an earlier release kept it."""
    with ignoring(ValueError, RecursionError):
        return _RECORD.validate_python(json.loads(content))
    return None


def series_of(name: str, trial: TuneTrial) -> Iterator[Series]:
    reports = (
        MetricReport((*values,), [*values.values()], name)
        for _, values in sorted(trial.reports.items())
    )
    origin = "Ray Tune's files" if trial.is_exact else LOG
    return (replace(series, origin=origin) for series in Readings(reports).series())


class TuneLog:
    def __init__(self) -> None:
        self.has_begun = False
        self.changes = 0
        # The limits that the log has passed.
        self.notes: list[str] = []
        self._trials: dict[str, TuneTrial] = {}
        self._columns: list[str] = []
        # The trial whose config or result is passing, and the rows of that so far.
        self._block: tuple[str, str] | None = None
        self._result: dict[str, float] = {}

    def read(self, line: str) -> bool:
        """Returns whether the line is Tune's."""
        if line.startswith("View detailed results here: "):
            self.has_begun = True
        elif event := _EVENT.match(line):
            self._change(event[1] or "Training", phase=_PHASES[event[2]])
        elif line.startswith("│") and line.count("│") == 2:
            self._read_row(re.split(r" {2,}", line.strip("│ ")))
        else:
            return False
        self.changes += 1
        return True

    def trials(self, record: TuneRecord | None) -> dict[str, TuneTrial]:
        trials = dict(self._trials)
        names = {name.split("_", name.count("_") - n)[-1]: name for name in trials for n in (0, 1)}
        for trial_id, recorded in record.trials.items() if record else ():
            # Ray Train prints no name for its one trial.
            name = "Training" if [*trials] == ["Training"] else names.get(trial_id, trial_id)
            trial = trials.get(name, TuneTrial())
            trial = replace(trial, params={**trial.params, **recorded.params}, reports={})
            for report in recorded.reports:
                trial = _with_report(trial, report)
            trials[name] = replace(trial, is_exact=True)
        return trials

    def _read_row(self, cells: list[str]) -> None:
        if title := _TITLE.fullmatch(cells[0]):
            self._block, self._result = (title[1] or "Training", title[2]), {}
        elif cells[0] in {"Trial name", "Configuration for experiment"}:
            self._block, self._columns = None, cells if "status" in cells else []
        elif self._block and len(cells) == 2:
            self._read_block_row(*self._block, *cells)
        elif self._columns and len(cells) > 1 and cells[1] in _PHASES:
            self._change(cells[0], phase=_PHASES[cells[1]])
            if len(cells) == len(self._columns) and "iter" in self._columns:
                row = list(zip(self._columns, cells, strict=True))[self._columns.index("iter") :]
                self._add(cells[0], _numbers({_TABLE_NAMES.get(k, k): text for k, text in row}))

    def _read_block_row(self, name: str, kind: str, key: str, text: str) -> None:
        if kind == "config":
            self._change(name, params={**self._trials.get(name, TuneTrial()).params, key: text})
        else:
            self._result |= _numbers({key: text})
            self._add(name, self._result)

    def _add(self, name: str, report: dict[str, float]) -> None:
        self._change(name)
        if name in self._trials:
            self._trials[name] = _with_report(self._trials[name], report)

    def _change(self, name: str, **changes: Phase | dict[str, str]) -> None:
        if name in self._trials or len(self._trials) < _MAX_TRIALS:
            self._trials[name] = replace(self._trials.get(name, TuneTrial()), **changes)  # type: ignore[arg-type]
        else:
            self.notes = [_TOO_MANY]


def failed_trials(log_end: bytes) -> str | None:
    """From the last tally that Tune has printed."""
    counts: Counter[str] = Counter()
    if tally := _TALLY.match(log_end, max(log_end.rfind(b"Trial status: "), 0)):
        counts.update({s: int(n) for n, s in map(str.split, tally[1].decode().split("|"))})
    failed = counts["ERROR"]
    return f"{failed:,} of {counts.total():,} trials failed" if failed else None


def _with_report(trial: TuneTrial, report: dict[str, float]) -> TuneTrial:
    if ITERATION in report:
        own = {name: value for name, value in report.items() if name not in TUNE_BOOKKEEPING}
        trial.reports.setdefault(report[ITERATION], {}).update(own)
    return replace(trial, seconds=report.get("time_total_s", trial.seconds))


def _numbers(texts: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for name, text in texts.items():
        try:
            numbers[name] = float(text)
        except ValueError:
            continue
    return numbers
