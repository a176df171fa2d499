"""Makes one set of series from a run's files, which may continue or repeat each other."""

import itertools
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from rayjob_widgets.metrics.attempts import ATTEMPT, without_repeats
from rayjob_widgets.metrics.files.metric_file import MetricFile
from rayjob_widgets.metrics.series import REPORT, Series, SeriesPart

_RANKS_PART = re.compile(r"(?:rank|worker|node|proc(?:ess)?)[\W_]?\d+", re.IGNORECASE)
_COMPARED_VALUES = 200


class _Part(NamedTuple):
    file: MetricFile
    series: Series


# The parts of one curve, in the order in which they were written.
_Chain = list[_Part]


def joined(files: Iterable[MetricFile]) -> list[Series]:
    chains: dict[tuple[str, str], list[_Chain]] = defaultdict(list)
    for file in files:
        for series in file.series():
            part, same = _Part(file, series), chains[series.name, series.worker]
            if chain := _continued_by(part, same):
                chain.append(part)
            else:
                same.append([part])
    return [series for same in chains.values() for series in _told_apart(_distinct(same))]


def _continued_by(part: _Part, chains: list[_Chain]) -> _Chain | None:
    """A later attempt goes on in a folder of its own, and a resumed training in the same."""
    file = part.file
    for chain in sorted(chains, key=lambda chain: chain[-1].file.source != file.source):
        last = chain[-1].file
        if last.attempt < file.attempt and last.has_events == file.has_events:
            return chain
        is_beside = (last.source, last.node) == (file.source, file.node)
        if is_beside and _start_of(part.series) > _start_of(chain[-1].series):
            return chain
    return None


def _start_of(series: Series) -> float:
    axis, x_values = next(iter(series.axes.items()))
    return 0 if axis == REPORT else x_values[0]


def _distinct(chains: list[_Chain]) -> list[_Part]:
    """Of two records of the same values, the longer stays, or else the one with more digits."""
    curves = [_Part(chain[-1].file, _whole(chain)) for chain in chains]
    kept: list[_Part] = []
    for curve in sorted(curves, key=lambda c: (-len(c.series.values), c.file.has_events)):
        if not any(_repeats(curve.series, other.series) for other in kept):
            kept.append(curve)
    return kept


def _whole(chain: _Chain) -> Series:
    last = chain[-1].series
    if len(chain) == 1:
        return last
    parts, start = [], 0
    for number, (_, series) in enumerate(chain):
        count = len(series.values)
        counters = {**series.counters, ATTEMPT: array("d", [number]) * count}
        parts.append(SeriesPart(range(start, start := start + count), series.values, counters))
    whole = without_repeats(Series.joined(last.name, last.worker, parts))
    return replace(whole, origin=last.origin)


def _repeats(series: Series, other: Series) -> bool:
    pairs = itertools.islice(zip(series.values, other.values, strict=False), _COMPARED_VALUES)
    return all(math.isclose(a, b, rel_tol=1e-6) or math.isnan(a + b) for a, b in pairs)


def _told_apart(curves: list[_Part]) -> Iterator[Series]:
    """Several processes of one training give lines. Several trainings give metrics of their own."""
    if len(curves) == 1:
        yield curves[0].series
        return
    curves = sorted(curves, key=lambda curve: (curve.file.source, curve.file.node))
    places = [_RANKS_PART.sub("", str(curve.file.source)).split("/") for curve in curves]
    shared = set(places[0]).intersection(*places)
    names = ["/".join(part for part in place if part not in shared) for place in places]
    seen: dict[str, int] = defaultdict(int)
    for name, (file, series) in zip(names, curves, strict=True):
        seen[name] += 1
        rank = _RANKS_PART.search(str(file.source))
        worker = rank[0] if rank else f"writer {seen[name]}"
        yield replace(
            series,
            name=f"{series.name} ({name})" if name else series.name,
            worker=series.worker or (worker if names.count(name) > 1 else ""),
        )
