"""Prints for people, or as JSON. Anything but the answer goes to the standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.formatting import (
    format_duration,
    format_number,
    format_size,
    format_time,
    shorten,
)
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import JobStatus, Phase
from rayjob_widgets.model.vitals import UsageSeries, Vitals
from rayjob_widgets.remote.rayjob_runner.vitals.usage import GPU, GPU_MEMORY, MEMORY

# Control characters in a job's name or command must not reach the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_STATUS_KEYS = [field.name for field in fields(JobStatus) if field.name != "raw"]
_LONGEST_CELL, _METRIC_COLUMNS = 60, 4


class Output:
    def __init__(self, *, is_json: bool) -> None:
        self._is_json = is_json
        self.feedback = Feedback(self._progress, lambda text: self.remark(f"WARNING: {text}"))

    def answer(self, data: object, text: str) -> None:
        if self._is_json:
            print(json.dumps(_portable(data)), flush=True)
        elif text:
            _write(_CONTROL.sub(" ", text) + "\n")

    def log(self, text: str) -> None:
        if self._is_json:
            self.answer({"text": text}, "")
        else:
            _write(text)

    def status(self, status: JobState, trials: Sequence[Mapping[str, Any]] | None = None) -> None:
        data, text = status_data(status), repr(status.public())
        if trials:
            data, text = {**data, "trials": trials}, f"{text}\n\n{_trials_table(trials)}"
        self.answer(data, text)

    def statuses(self, statuses: Sequence[JobState]) -> None:
        header = ["ID", "PHASE", "STARTED", "DURATION", "COMMAND"]
        text = _table([header, *map(_listed, statuses)]) if statuses else ""
        self.answer([status_data(status) for status in statuses], text)

    def usage(self, vitals: Vitals) -> None:
        header = ["SOURCE", "QUANTITY", "LAST", "PEAK", "LIMIT"]
        series = sorted(vitals.series, key=lambda usage: (not usage.is_own, usage.owner))
        self.answer(vitals.rows(), _table([header, *map(_measured, series)]) if series else "")

    def error(self, error: RayJobError, code: int) -> None:
        self.answer({"error": str(error), "exit_code": code}, "")
        self.remark(f"ERROR: {error}")

    def remark(self, text: str) -> None:
        self._progress("")
        print(_CONTROL.sub(" ", text), file=sys.stderr, flush=True)

    def _progress(self, step: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{_CONTROL.sub(' ', shorten(step, 79))}", end="", file=sys.stderr)
            sys.stderr.flush()


def status_data(status: JobState) -> dict[str, Any]:
    seconds = None if status.duration is None else status.duration.total_seconds()
    return {name: getattr(status, name) for name in _STATUS_KEYS} | {"seconds": seconds}


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def _listed(status: JobState) -> list[str]:
    is_stale = (status.is_saved_copy or status.connection_error) and not status.phase.is_final
    return [
        status.job_id,
        f"{status.phase} (last seen)" if is_stale else status.phase,
        format_time(status.started_at) if status.started_at else "",
        "" if status.duration is None else format_duration(status.duration),
        shorten(status.entrypoint, _LONGEST_CELL),
    ]


def _measured(series: UsageSeries) -> list[str]:
    def amount(value: float | None) -> str:
        if value is None:
            return ""
        if series.quantity in {MEMORY, GPU_MEMORY}:
            return format_size(value)
        return f"{value:.0f}%" if series.quantity == GPU else f"{value:.2f}"

    names = [shorten(name, _LONGEST_CELL) for name in (series.owner, series.quantity)]
    return [*names, *map(amount, (series.last, series.peak, series.limit))]


def _trials_table(rows: Sequence[Mapping[str, Any]]) -> str:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    metrics = [key for key in keys if f"best_{key}" in keys]
    hidden = {"reason", *metrics[_METRIC_COLUMNS:], *(f"best_{key}" for key in metrics)}
    shown = [key for key in keys if key not in hidden]
    table = _table([shown, *([_cell(row.get(key)) for key in shown] for row in rows)])
    failed = [row for row in rows if row["phase"] == Phase.FAILED]
    table += "".join(
        f"\n{row['job_id']}: {_CONTROL.sub(' ', str(row['reason']))}" for row in failed
    )
    if metrics:
        table += "\nThese are last values. --json has every metric, and the best."
    return table


def _cell(value: object) -> str:
    if isinstance(value, float):
        return format_number(value)
    return "" if value is None else shorten(str(value), _LONGEST_CELL)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _portable(data: object) -> object:
    """Replaces the values that JSON cannot hold, which are times and NaN."""
    match data:
        case Mapping():
            return {key: _portable(value) for key, value in data.items()}
        case list():
            return list(map(_portable, data))
        case datetime():
            return data.isoformat()
        case float() if not math.isfinite(data):
            return None
        case _:
            return data
