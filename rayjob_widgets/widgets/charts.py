"""Live charts of the metrics that jobs print."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from html import escape

import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.job_list import key_of
from rayjob_widgets.client.logs import metrics
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.logs.analysis.series import AXES, Series, SeriesSet, thinned
from rayjob_widgets.status import JobStatus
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
        self._wakeup.set()

    @traitlets.observe("job")
    @parts.on_loop
    def _on_job(self, _change: object) -> None:
        self._wakeup.set()

    async def _keep_current(self) -> None:
        feeds: dict[str, tuple[SeriesSet, asyncio.Task[None]]] = {}
        try:
            while True:
                shown = map(async_job, filter(None, [self.job, *self._others]))
                kept = {key_of(job.status): job for job in shown if not job.is_deleted}
                jobs = dict(list(kept.items())[:MAX_JOBS])
                for key in feeds.keys() - jobs.keys():
                    feeds.pop(key)[1].cancel()
                for key in jobs.keys() - feeds.keys():
                    feed = partial(self._feed, jobs[key], series := SeriesSet())
                    feeds[key] = series, asyncio.create_task(self._recovering(feed))
                await self._draw([(job.status, feeds[key][0]) for key, job in jobs.items()])
                await asyncio.sleep(_REDRAW_SECONDS)
                await self._wakeup.wait()
        finally:
            for _, task in feeds.values():
                task.cancel()

    async def _feed(self, job: AsyncJob, series: SeriesSet) -> None:
        series.clear()
        audience = self._rich.audience

        def stand_by() -> None:
            reader.stand_by(not audience.is_present)

        def on_status() -> None:
            if job.is_deleted:
                self._wakeup.set()

        with (
            job.follow_log() as reader,
            audience.changed.listening(stand_by),
            job.listening(on_status),
        ):
            stand_by()
            await metrics.keep_current(reader, series, self._wakeup.set)

    async def _draw(self, jobs: list[tuple[JobStatus, SeriesSet]]) -> None:
        metrics = _lines_by_metric(jobs)
        charts = []
        for name in sorted(metrics, key=_importance)[:_MAX_CHARTS]:
            charts.append(await _chart(name, metrics[name]))
        self._rich.update(charts=charts)
        latest = [f"{escape(name)} {lines[0][1].values[-1]:.4g}" for name, lines in metrics.items()]
        self._plain.value = " · ".join(latest[:_MAX_CHARTS])


def _lines_by_metric(jobs: list[tuple[JobStatus, SeriesSet]]) -> dict[str, Lines]:
    names = [status.name for status, _ in jobs]
    metrics: dict[str, Lines] = {}
    for status, every_series in jobs:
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
