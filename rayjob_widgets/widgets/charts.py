"""Live charts of the metrics that jobs print."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from html import escape

import traitlets

from rayjob_widgets.client import loop
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.logs import metrics
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.logs.analysis.series import AXES, Series, SeriesSet, thinned
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.base import JobWidget
from rayjob_widgets.widgets.hosted import Hosted, Message

MAX_JOBS = 8
_MAX_CHARTS, _MAX_LINES, _BUCKETS = 12, 8, 200
_REDRAW_SECONDS = 0.7

Lines = list[tuple[str, Series]]


class Charts(JobWidget):
    def __init__(self, job: Job | None) -> None:
        super().__init__("rjw-charts")
        self._others: Sequence[Job] = ()
        self._wakeup = Wakeup()
        self._plain = parts.markup("rjw-plain rjw-muted")
        self._rich = Hosted("charts.js")
        self.children = [self._plain, self._rich, self._feedback]
        self.job = job
        self._run("charts", self._keep_current)

    def compare(self, others: Sequence[Job]) -> None:
        self._others = others
        loop.call_soon(self._wakeup.set)

    @traitlets.observe("job")
    def _on_job(self, _change: object) -> None:
        loop.call_soon(self._wakeup.set)

    async def _keep_current(self) -> None:
        feeds: dict[Watcher, tuple[SeriesSet, asyncio.Task[None]]] = {}
        try:
            while True:
                jobs = filter(None, [self.job, *self._others])
                watchers = list(dict.fromkeys(job._watcher for job in jobs))[:MAX_JOBS]
                for watcher in feeds.keys() - watchers:
                    feeds.pop(watcher)[1].cancel()
                for watcher in watchers:
                    if watcher not in feeds:
                        series = SeriesSet()
                        feed = partial(metrics.keep_current, watcher, series, self._wakeup.set)
                        feeds[watcher] = series, asyncio.create_task(self._showing_errors(feed))
                await self._draw({watcher: feeds[watcher][0] for watcher in watchers})
                await asyncio.sleep(_REDRAW_SECONDS)
                await self._wakeup.wait()
        finally:
            for _, task in feeds.values():
                task.cancel()

    async def _draw(self, jobs: dict[Watcher, SeriesSet]) -> None:
        metrics = _lines_by_metric(jobs)
        charts = []
        for name in sorted(metrics, key=_importance)[:_MAX_CHARTS]:
            charts.append(await _chart(name, metrics[name]))
        self._rich.update(charts=charts)
        latest = [f"{escape(name)} {lines[0][1].values[-1]:.4g}" for name, lines in metrics.items()]
        self._plain.value = " · ".join(latest[:_MAX_CHARTS])


def _lines_by_metric(jobs: dict[Watcher, SeriesSet]) -> dict[str, Lines]:
    names = [watcher.status.name for watcher in jobs]
    metrics: dict[str, Lines] = {}
    for watcher, every_series in jobs.items():
        status = watcher.status
        job = status.name if names.count(status.name) == 1 else status.job_id
        drawn: Counter[str] = Counter()
        for (name, worker), series in every_series.items():
            # A number that is printed once is rather a setting.
            if len(series.values) > 1 and drawn[name] < _MAX_LINES // len(jobs):
                drawn[name] += 1
                label = " ".join(filter(None, [job if len(jobs) > 1 else None, worker]))
                metrics.setdefault(name, []).append((label, series))
    return metrics


def _importance(name: str) -> int:
    return (
        0 if "loss" in name.lower() else 1 if re.search("acc|score|f1|reward", name.lower()) else 2
    )


async def _chart(name: str, lines: Lines) -> Message:
    axis = next((each for each in AXES if all(s.advances_in(each) for _, s in lines)), None)
    drawn = []
    for label, series in lines:
        # Reports that come while others are thinned may end the axis.
        places = series.axes.get(axis or "") or range(1, len(series.values) + 1)
        drawn.append({"label": label, "points": thinned(places, series.values, _BUCKETS)})
        await asyncio.sleep(0)
    return {"name": name, "axis": axis or "report", "lines": drawn}
