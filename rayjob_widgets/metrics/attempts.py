"""Joins the attempts of a job that has started again, so that each curve goes on and never back."""

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.vocabulary import AXES

# Stands among a series' counters, for the attempt that each value is of.
ATTEMPT = "attempt"
_PROCESS = re.compile(r" ?pid=\d+.*")

Position = tuple[float, ...]


def lasting_names(workers: Iterable[tuple[int, str]]) -> dict[tuple[int, str], str]:
    """Names each attempt's workers without their pids, so that the next attempt's match them."""
    names, seen = {}, Counter[tuple[int, str]]()
    for attempt, worker in dict.fromkeys(workers):
        seen[key := (attempt, _PROCESS.sub("", worker) or "worker")] += 1
        names[attempt, worker] = key[1] if seen[key] == 1 else f"{key[1]} {seen[key]}"
    return names


def without_repeats(series: Series) -> Series:
    """Leaves out what a later attempt has done again. With no counter that cannot be known."""
    if not (positions := _positions(series)):
        return series
    kept: list[int] = []
    for indexes in reversed(_by_attempt(series)):
        kept[:0] = [at for at in indexes if not kept or positions[at] < positions[kept[0]]]

    def chosen(values: Sequence[float]) -> Sequence[float]:
        return array("d", map(values.__getitem__, kept))

    counters = {name: chosen(values) for name, values in series.counters.items()}
    return replace(series, values=chosen(series.values), counters=counters)


def has_begun_anew(curves: Iterable[Series], attempt: int) -> bool:
    """Whether each curve that can tell starts, in this attempt, where the training began."""
    verdicts = []
    for series in curves:
        positions, attempts = _positions(series), series.counters[ATTEMPT]
        if positions and attempt in attempts:
            start = attempts.index(attempt)
            if not start:
                verdicts.append(not any(positions[0]))
            elif positions[0] < positions[start - 1] and sorted(positions[:2]) == positions[:2]:
                verdicts.append(positions[start] <= positions[0])
    return bool(verdicts) and all(verdicts)


def _by_attempt(series: Series) -> list[list[int]]:
    attempts = series.counters[ATTEMPT]
    return [list(same) for _, same in itertools.groupby(range(len(attempts)), attempts.__getitem__)]


def _positions(series: Series) -> list[Position]:
    """Each value's place in the training, by the counters that never go back within an attempt."""
    names = sorted(
        (name for names in AXES.values() for name in names if name in series.counters),
        key=lambda name: name not in AXES["epoch"],
    )
    positions = list(zip(*(series.counters[name] for name in names), strict=True))
    for indexes in _by_attempt(series) if positions else ():
        if any(positions[at] > positions[at + 1] for at in indexes[:-1]):
            return []
    return positions
