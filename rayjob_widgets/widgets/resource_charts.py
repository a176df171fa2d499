"""A job's measured use of resources, as charts and as a line of peaks."""

from collections.abc import Sequence
from html import escape

from rayjob_widgets.formatting import format_size
from rayjob_widgets.remote.rayjob_runner.usage import CPU, GPU, GPU_MEMORY, MEMORY, OWN
from rayjob_widgets.vitals import Peak, Series, Vitals
from rayjob_widgets.widgets.hosted import Message

# Each quantity's title, and what its values are divided by.
_CHARTS = {
    MEMORY: ("Memory in GB", 1e9),
    CPU: ("CPUs in use", 1),
    GPU: ("GPU load in %", 1),
    GPU_MEMORY: ("GPU memory in GB", 1e9),
}
_LEAST_GAP_SECONDS = 150


def charts(vitals: Vitals) -> list[Message]:
    owners = sorted({each.owner for each in vitals.series}, key=lambda name: (name != OWN, name))
    nodes = sum(name.startswith("node") for name in owners)
    own = "this job, on its driver's node" if nodes > 1 else "this job"
    axis, seconds = ("minute", 60) if vitals.now > 180 else ("second", 1)
    drawn = []
    for quantity, (title, unit) in _CHARTS.items():
        lines = [
            {
                "label": own if each.is_own else f"all of {each.owner}",
                "colour": owners.index(each.owner),
                "points": _points(each, seconds, unit),
            }
            for each in vitals.series
            if each.quantity == quantity
        ]
        if lines:
            drawn.append({"name": title, "family": title, "axis": axis, "lines": lines, "floor": 0})
    return drawn


def _points(series: Series, seconds: int, unit: float) -> list[list[float | None]]:
    """A line is broken where nothing was measured."""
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
    facts = []
    for quantity, name in {
        MEMORY: "memory",
        CPU: "CPUs",
        GPU: "GPU load",
        GPU_MEMORY: "GPU memory",
    }.items():
        alike = [each for each in peaks if each.quantity == quantity]
        others = sorted((each for each in alike if not each.is_own), key=lambda each: each.peak)
        shown = [*(each for each in alike if each.is_own), *others[-1:]]
        if shown:
            facts.append(f"{name} {', '.join(map(_peak, shown))}")
    return f"<strong>Peaks</strong> {escape(' · '.join(facts))}" if facts else ""


def _peak(peak: Peak) -> str:
    show = format_size if peak.quantity in {MEMORY, GPU_MEMORY} else lambda n: f"{round(n, 1):g}"
    limit = "%" if peak.quantity == GPU else f" of {show(peak.limit)}" if peak.limit else ""
    return show(peak.peak) + limit + ("" if peak.is_own else f" on {peak.owner}")
