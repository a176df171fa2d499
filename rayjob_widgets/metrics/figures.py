"""Summarises a run's metrics for comparison, as their last, least and greatest values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from rayjob_widgets.metrics.series import Series, finite_values
from rayjob_widgets.metrics.vocabulary import importance, is_lower_better

_MAX_METRICS = 1000
_TOO_MANY = f"Only {_MAX_METRICS:,} of a run's metrics are compared."


@dataclass(frozen=True)
class Figures:
    last: float
    # NaN if no value was finite.
    least: float
    greatest: float
    # From the first finite value to the last.
    change: float = 0

    def best(self, *, is_lower_better: bool) -> float:
        return self.least if is_lower_better else self.greatest


@dataclass(frozen=True)
class Summary:
    metrics: dict[str, Figures]
    # Why values may be missing.
    note: str = ""
    # The names of metrics, by those that the run's files have for them.
    aliases: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, series: Sequence[Series], returned: Mapping[str, float], note: str = "") -> Self:
        """Summarises series. Of several workers, the driver is preferred, then rank 0."""
        metrics: dict[str, Figures] = {}
        for curve in sorted(
            series, key=lambda curve: (bool(curve.worker), curve.worker != "rank 0")
        ):
            is_outcome = len(curve.values) == 1 and not curve.values[0].is_integer()
            if curve.name not in metrics and (is_outcome or not curve.is_setting):
                finite = finite_values(curve.values) or [math.nan]
                metrics[curve.name] = Figures(
                    curve.values[-1], min(finite), max(finite), finite[-1] - finite[0]
                )
        # A function's return value is preferred, since it is final and has all its digits.
        returns = {
            name: Figures(value, value, value, metrics[name].change if name in metrics else 0)
            for name, value in returned.items()
        }
        names = sorted({**returns, **metrics}, key=importance)
        if len(names) > _MAX_METRICS and _TOO_MANY not in note:
            note = f"{note} {_TOO_MANY}".strip()
        aliases = {curve.alias: curve.name for curve in series if curve.alias}
        return cls({n: returns.get(n) or metrics[n] for n in names[:_MAX_METRICS]}, note, aliases)

    def find(self, name: str) -> Figures | None:
        return self.metrics.get(name) or self.metrics.get(self.aliases.get(name, ""))


class Direction(NamedTuple):
    is_lower_better: bool
    # Says that it is a guess, if it is one.
    note: str = ""


def direction_of(metric: str, summaries: Iterable[Summary]) -> Direction:
    """Goes by the metric's name, or else by the way in which most runs' curves have moved."""
    if (is_lower := is_lower_better(metric)) is not None:
        return Direction(is_lower)
    changes = [figures.change for run in summaries if (figures := run.find(metric))]
    trend = sum((change > 0) - (change < 0) for change in changes)
    cause = "from the way it moves in these runs" if trend else "since it has no trend to go by"
    return Direction(
        trend < 0,
        f"That a {'lower' if trend < 0 else 'higher'} {metric} is better is a guess, {cause}.",
    )
