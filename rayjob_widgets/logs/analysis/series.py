"""Gathers a job's metrics into series, and thins them for drawing."""

import math
from array import array
from collections.abc import Iterable, Sequence

from rayjob_widgets.logs.analysis.metrics import Report

# What a chart's x axis may count, best first, by the names under which jobs print it.
AXES = {"step": ("step", "global_step", "iteration", "iter"), "epoch": ("epoch",)}
_LABELS = {"rank", "local_rank", "world_size", "epochs", *AXES["step"], *AXES["epoch"]}
_MAX_SERIES = 200

Point = tuple[float, float | None]


class Series:
    def __init__(self) -> None:
        self.values = array("d")
        # Only the axes that every report has given, and that never went back.
        self.axes = {axis: array("d") for axis in AXES}

    def add(self, value: float, places: dict[str, float]) -> None:
        self.values.append(value)
        for axis, held in list(self.axes.items()):
            if axis in places and (not held or places[axis] >= held[-1]):
                held.append(places[axis])
            else:
                del self.axes[axis]

    def advances_in(self, axis: str) -> bool:
        """Whether most points have a place of their own on ``axis``."""
        sample = self.axes.get(axis, ())[-200:]
        return 2 * len(set(sample)) > len(sample)


class SeriesSet(dict[tuple[str, str | None], Series]):
    """By metric and worker."""

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            values = report.values
            lower = {name.lower(): value for name, value in values.items() if math.isfinite(value)}
            places = {
                axis: lower[name]
                for axis, names in AXES.items()
                for name in reversed(names)
                if name in lower
            }
            worker = f"rank {lower['rank']:g}" if "rank" in lower else report.worker
            for name, value in values.items():
                key = (name, worker)
                if key in self or (name.lower() not in _LABELS and self._make_room()):
                    (self.get(key) or self.setdefault(key, Series())).add(value, places)

    def _make_room(self) -> bool:
        """Settings, which are printed once, must not crowd out the metrics that follow."""
        if len(self) >= _MAX_SERIES:
            once = next((key for key, series in self.items() if len(series.values) == 1), None)
            if once is None:
                return False
            del self[once]
        return True


def thinned(places: Sequence[float], values: Sequence[float], buckets: int) -> list[Point]:
    """Keeps the ends, and each bucket's least and greatest value. What is not finite is None."""
    count, kept = len(values), {0, len(values) - 1}
    size = math.ceil(count / buckets)
    for start in range(0, count, size):
        part = values[start : start + size]
        finite = part if math.isfinite(sum(part)) else list(filter(math.isfinite, part))
        if finite:
            kept |= {start + part.index(min(finite)), start + part.index(max(finite))}
        if len(finite) < len(part):
            kept.add(start + next(at for at, value in enumerate(part) if not math.isfinite(value)))
    return [(places[at], values[at] if math.isfinite(values[at]) else None) for at in sorted(kept)]
