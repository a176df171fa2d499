"""Arranges the series of some runs into charts, small enough to send to a browser."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rayjob_widgets.formatting import format_count
from rayjob_widgets.metrics.series import Series, averaged, thinned
from rayjob_widgets.metrics.vocabulary import AXES, importance, is_usual_metric, without_split

_MAX_CHARTS, _MAX_WORKERS = 24, 16
_LEAST_BUCKETS, _MOST_BUCKETS, _ALL_BUCKETS = 25, 200, 8000

Json = dict[str, Any]
_drawn: WeakKeyDictionary[Series, tuple[object, Json]] = WeakKeyDictionary()


class Curves(NamedTuple):
    """The series of one run, with its label and colour."""

    label: str
    colour: int
    series: Sequence[Series]


class _Line(NamedTuple):
    label: str
    colour: int
    series: Series


@dataclass(frozen=True)
class _Chart:
    lines: list[_Line]

    @property
    def axis(self) -> str:
        shared = (axis for axis in AXES if all(axis in line.series.axes for line in self.lines))
        return next(shared, "report")

    @property
    def is_flat(self) -> bool:
        return len({value for line in self.lines for value in line.series.values[:100]}) == 1


class ChartSet:
    def __init__(self, runs: Sequence[Curves]) -> None:
        self.notes: list[str] = []
        by_name = defaultdict(list)
        for run in runs:
            for line in self._lines_of(run, is_alone=len(runs) == 1):
                by_name[line.series.name].append(line)
        charts = {
            name: _Chart(lines)
            for name, lines in by_name.items()
            if any(len(line.series.values) > 1 for line in lines)
            and (is_usual_metric(name) or not _is_constant(lines))
        }
        names = sorted(
            charts, key=lambda n: (charts[n].is_flat, importance(n), charts[n].axis == "report")
        )
        if left_out := names[_MAX_CHARTS:]:
            more = format_count(len(left_out), "more metric")
            self.notes.append(f"{more} not drawn. job.metrics() has all.")
        self._charts = {name: charts[name] for name in names[:_MAX_CHARTS]}

    def drawn(self) -> Iterator[Json]:
        lines = sum(len(chart.lines) for chart in self._charts.values())
        buckets = min(max(_ALL_BUCKETS // max(lines, 1), _LEAST_BUCKETS), _MOST_BUCKETS)
        for name, chart in self._charts.items():
            axis = chart.axis
            yield {
                "name": name,
                "family": without_split(name),
                "axis": axis,
                "origins": list(dict.fromkeys(line.series.origin for line in chart.lines)),
                "lines": [_whole(line, axis, buckets) for line in chart.lines],
            }

    def detail(self, name: str, start: float, end: float) -> list[Json]:
        """Returns a chart's lines between two x values, with one more point beyond each."""
        lines, chart = [], self._charts.get(name) or _Chart([])
        for label, colour, series in chart.lines:
            x_values = series.axes[chart.axis]
            first = max(bisect.bisect_left(x_values, start) - 1, 0)
            part = slice(first, bisect.bisect_right(x_values, end) + 1)
            points = _points(x_values[part], series.values[part], _MOST_BUCKETS)
            lines.append({"label": label, "colour": colour, **points})
        return lines

    def point(self, name: str, colour: int, x: float) -> tuple[Series, int] | None:
        """Returns the series of a chart's line, and the index of its value at ``x``."""
        chart = self._charts.get(name) or _Chart([])
        if not (
            series := next((line.series for line in chart.lines if line.colour == colour), None)
        ):
            return None
        return series, min(bisect.bisect_left(series.axes[chart.axis], x), len(series.values) - 1)

    def _lines_of(self, run: Curves, *, is_alone: bool) -> Iterator[_Line]:
        """Yields a run's lines, coloured by worker if it is alone, and else all in one colour."""
        kept = [
            series
            for series in run.series
            if not (series.is_setting or series.is_a_count)
            and (len(series.values) > 1 or (not is_alone and is_usual_metric(series.name)))
        ]
        workers = sorted({series.worker for series in kept}, key=lambda name: (len(name), name))
        if len(workers) > (limit := _MAX_WORKERS if is_alone else 1):
            by_name: dict[str, list[Series]] = defaultdict(list)
            for series in sorted(kept, key=lambda series: workers.index(series.worker)):
                by_name[series.name].append(series)
            kept = [series for same in by_name.values() for series in same[:limit]]
            which = f"the first {limit} workers" if is_alone else "each run's first worker"
            note = f"A metric is drawn for {which} only."
            if any(len(same) > limit for same in by_name.values()) and note not in self.notes:
                self.notes.append(note)
        for series in sorted(kept, key=lambda series: workers.index(series.worker)):
            if is_alone:
                colour = run.colour + workers.index(series.worker)
                yield _Line(series.worker or run.label, colour, series)
            else:
                yield _Line(run.label, run.colour, series)


def _is_constant(lines: list[_Line]) -> bool:
    first = lines[0].series.values[0]
    return all(value == first for line in lines for value in line.series.values)


def _whole(line: _Line, axis: str, buckets: int) -> Json:
    series = line.series
    if _drawn.get(series, [None])[0] != (axis, buckets):
        _drawn[series] = (axis, buckets), _points(series.axes[axis], series.values, buckets)
    return {"label": line.label, "colour": line.colour, **_drawn[series][1]}


def _points(x_values: Sequence[float], values: Sequence[float], buckets: int) -> Json:
    if len(values) <= 2 * buckets:
        return {"points": thinned(x_values, values, len(values))}
    return {
        "points": thinned(x_values, values, buckets),
        "means": averaged(x_values, values, buckets),
    }
