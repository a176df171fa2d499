"""A job's measured use of resources, as charts and as a line of peaks."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import product
from operator import attrgetter

from rayjob_widgets.formatting import format_size
from rayjob_widgets.model.vitals import Peak, UsageSeries, Vitals
from rayjob_widgets.remote.rayjob_runner.vitals.usage import CPU, GPU, GPU_MEMORY, MEMORY, OWN
from rayjob_widgets.widgets.core.hosted import Message

# Each quantity's title, and what its values are divided by.
_CHARTS = {
    MEMORY: ("Memory in GB", 1e9),
    CPU: ("CPUs in use", 1),
    GPU: ("GPU load in %", 1),
    GPU_MEMORY: ("GPU memory in GB", 1e9),
}
_LEAST_GAP_SECONDS = 150


def charts(vitals: Vitals) -> list[Message]:
    owners = sorted(
        {series.owner for series in vitals.series}, key=lambda name: (name != OWN, name)
    )
    nodes = sum(name.startswith("node") for name in owners)
    is_whole = vitals.counts_other_nodes or nodes <= 1
    own = "this job" if is_whole else "this job, on its driver's node"
    axis, seconds = ("minute", 60) if vitals.now > 180 else ("second", 1)
    drawn = []
    for quantity, (title, unit) in _CHARTS.items():
        lines = [
            {
                "label": own if series.is_own else f"all of {series.owner}",
                "colour": owners.index(series.owner),
                "points": _points(series, seconds, unit),
            }
            for series in vitals.series
            if series.quantity == quantity
        ]
        if lines:
            drawn.append({"name": title, "family": title, "axis": axis, "lines": lines, "floor": 0})
    return drawn


def _points(series: UsageSeries, seconds: int, unit: float) -> list[list[float | None]]:
    """Returns a series' points, with a gap where nothing was measured."""
    points: list[list[float | None]] = []
    before = series.points[0][0] if series.points else 0
    longest = max(_LEAST_GAP_SECONDS, series.last_at / 30)
    for at, value in series.points:
        if at - before > longest:
            points.append([round((at + before) / 2 / seconds, 2), None])
        points.append([round(at / seconds, 2), float(f"{value / unit:.3g}")])
        before = at
    return points


def peaks_html(peaks: Sequence[Peak]) -> str:
    """Returns the peaks as HTML. Of several nodes or GPUs, only the highest is named."""
    facts: defaultdict[str, list[str]] = defaultdict(list)
    highest = {(peak.quantity, peak.is_own): peak for peak in sorted(peaks, key=attrgetter("peak"))}
    for is_own, quantity in product((True, False), _CHARTS):
        if peak := highest.get((quantity, is_own)):
            facts["this job" if is_own else peak.owner].append(_amount(peak))
    text = " · ".join(f"{owner}: {', '.join(amounts)}" for owner, amounts in facts.items())
    return f"<strong>Peaks</strong> {escape(text)}" if facts else ""


def _amount(peak: Peak) -> str:
    if peak.quantity == GPU:
        return f"{peak.peak:.0f}% load"
    amounts = [peak.peak, peak.limit] if peak.limit else [peak.peak]
    if peak.quantity == CPU:
        return f"{' of '.join(f'{round(amount, 1):g}' for amount in amounts)} CPU"
    return " of ".join(map(format_size, amounts))
