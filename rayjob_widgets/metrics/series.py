"""One metric's values from one worker: their x axis, their summary, and their thinning."""

import itertools
import math
import operator
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from rayjob_widgets.metrics.vocabulary import AXES, POSITION, is_usual_metric, names_a_count

Point = tuple[float, float | None]
# The x axis of last resort.
REPORT = "report"
LOG = "the log"
# Stands among a series' counters, for the line of the log that each value is from.
LINE = "log line"


class SeriesPart(NamedTuple):
    """The values from lines of one shape, each with its place in the log and its counters."""

    order: Sequence[int]
    values: Sequence[float]
    counters: Mapping[str, Sequence[float]]


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    worker: str
    values: Sequence[float]
    # The counters that every report gives, by their names in lower case.
    counters: Mapping[str, Sequence[float]]
    # Where it was read, as the end of a sentence.
    origin: str = LOG
    # The name that a file has for it, if the log has another.
    alias: str | None = None

    @classmethod
    def joined(cls, name: str, worker: str, parts: Sequence[SeriesPart]) -> Self:
        if len(parts) == 1:
            return cls(name, worker, parts[0].values, parts[0].counters)
        # A closing line often repeats a value without its step, which must not drop the step axis.
        longest = max(parts, key=lambda part: len(part.values))
        best = [name for names in AXES.values() for name in names if name in longest.counters][:1]
        parts = [
            part
            for part in parts
            if len(part.values) > 1 or len(longest.values) == 1 or part.counters.keys() >= {*best}
        ]
        order = list(itertools.chain(*(part.order for part in parts)))
        indexes = sorted(range(len(order)), key=order.__getitem__)

        def merged(columns: Sequence[Sequence[float]]) -> Sequence[float]:
            return array("d", map(list(itertools.chain(*columns)).__getitem__, indexes))

        shared = [key for key in longest.counters if all(key in part.counters for part in parts)]
        counters = {key: merged([part.counters[key] for part in parts]) for key in shared}
        return cls(name, worker, merged([part.values for part in parts]), counters)

    @property
    def is_setting(self) -> bool:
        """Whether this is a setting, which is printed unchanged, or only twice."""
        if is_usual_metric(self.name):
            return False
        is_constant = self.values.count(self.values[0]) == len(self.values)
        return len(self.axes) == 1 and (is_constant or len(self.values) < 3)

    @property
    def is_a_count(self) -> bool:
        """Whether it only says how far the training has come, as ``tokens_seen`` does."""
        return names_a_count(self.name) and _never_goes_back(self.values)

    @cached_property
    def axes(self) -> dict[str, Sequence[float]]:
        """Each x axis that it can be drawn against, best first."""
        axes: dict[str, Sequence[float]] = {}
        for axis, names in [*AXES.items(), ("iteration", [POSITION])]:
            x_values = next((self.counters[name] for name in names if name in self.counters), None)
            if x_values and axis not in axes and _never_goes_back(x_values):
                if _advances(x_values):
                    axes[axis] = x_values
                elif axis == "epoch" and x_values[0] != x_values[-1]:
                    axes[axis] = _spread(x_values)
        return {**axes, REPORT: range(1, len(self.values) + 1)}


def thinned(x_values: Sequence[float], values: Sequence[float], buckets: int) -> list[Point]:
    """Keeps the ends, and each bucket's least and greatest value. What is not finite is None."""
    count, kept = len(values), {0, len(values) - 1}
    size = math.ceil(count / buckets)
    for start in range(0, count, size):
        part = list(values[start : start + size])
        finite = finite_values(part)
        if finite:
            kept |= {start + part.index(min(finite)), start + part.index(max(finite))}
        if len(finite) < len(part):
            kept.add(start + next(at for at, value in enumerate(part) if not math.isfinite(value)))
    return [
        (x_values[at], values[at] if math.isfinite(values[at]) else None) for at in sorted(kept)
    ]


def averaged(x_values: Sequence[float], values: Sequence[float], buckets: int) -> list[Point]:
    """Returns each bucket's mean, since smoothing its extremes would mislead."""
    size, points = math.ceil(len(values) / buckets), list[Point]()
    for start in range(0, len(values), size):
        finite = finite_values(part := values[start : start + size])
        mean = sum(finite) / len(finite) if finite else math.nan
        points.append((x_values[start + len(part) // 2], mean if math.isfinite(mean) else None))
    return points


def finite_values(values: Sequence[float]) -> Sequence[float]:
    return values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))


def _never_goes_back(x_values: Sequence[float]) -> bool:
    return math.isfinite(x_values[0] + x_values[-1]) and all(
        map(operator.le, x_values, x_values[1:])
    )


def _advances(x_values: Sequence[float]) -> bool:
    """Whether most points have an x value of their own."""
    sample = x_values[-200:]
    return 3 * len(set(sample)) > 2 * len(sample)


def _spread(epochs: Sequence[float]) -> Sequence[float]:
    """Several reports of one epoch share its stretch of the axis evenly."""
    groups = [(epoch, len(list(same))) for epoch, same in itertools.groupby(epochs)]
    x_values, usual = array("d"), 0
    for epoch, count in groups:
        # The last epoch may have only begun.
        usual = max(usual, count) if epoch == epochs[-1] else count
        start = epoch - 1 + 1 / usual if epochs[0] >= 1 else epoch
        x_values.extend(round(start + number / usual, 6) for number in range(count))
    return x_values
