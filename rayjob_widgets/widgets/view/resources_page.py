"""What a job uses of its nodes."""

from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import is_visible
from rayjob_widgets.widgets.core.hosted import Hosted
from rayjob_widgets.widgets.view import resource_charts
from rayjob_widgets.widgets.view.polled_page import PolledPage


class ResourcesPage(PolledPage):
    def __init__(self) -> None:
        self._peaks, self._notes = parts.markup(), parts.markup("rjw-muted")
        self._charts: Hosted | None = None
        super().__init__([self._peaks, self._notes], _dom_classes=["rjw-page"])

    async def _show(self, job: AsyncJob) -> str | None:
        vitals, peaks = await job.inspection.vitals()
        if is_visible(self):
            if self._charts is None:
                self._charts = Hosted("charts/static/charts.js")
                self.children = [self._peaks, self._charts, self._notes]
            self._charts.update(charts=resource_charts.charts(vitals), shows_all=True)
            self._peaks.value = resource_charts.peaks_html(peaks)
            self._notes.value = escape(" ".join(await job.inspection.usage_notes(vitals, peaks)))
        return "Resources" if peaks else None

    def clear(self) -> None:
        self._peaks.value = self._notes.value = ""
        if self._charts:
            self._charts.update(charts=[])
