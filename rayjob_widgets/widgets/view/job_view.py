"""What a ``Job`` shows as a cell's value, and a table under its rows."""

from functools import partial

import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.widgets.charts.experiment import Experiment
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobPart, JobWidget
from rayjob_widgets.widgets.core.console_parts import ConsoleParts
from rayjob_widgets.widgets.core.deferred import PREVIEWED, set_class
from rayjob_widgets.widgets.core.tabs import Tabs
from rayjob_widgets.widgets.log_pane.pane import PaneInView
from rayjob_widgets.widgets.results.files import FilesView
from rayjob_widgets.widgets.status.panel import PanelInView
from rayjob_widgets.widgets.view.details_page import DetailsPage
from rayjob_widgets.widgets.view.resources_page import ResourcesPage
from rayjob_widgets.widgets.view.workers_page import WorkersPage

_LOG, _CHARTS, _FILES, _DETAILS = "Log", "Charts", "Files", "Details"


class JobView(JobWidget):
    """The status panel, over tabs of which each appears when it has something."""

    def __init__(self, job: Job | None, console: ConsoleParts | None = None) -> None:
        super().__init__("rjw-view")
        self._has_seen_it_run = False
        self.panel = PanelInView(job, console)
        # The pane comes before the charts, so that it can ask for a large log's end first.
        self._pane = PaneInView(job)
        self.charts = Experiment(
            partial(setattr, self, "job"), self._clicks.visibility, partial(self._offer, _CHARTS)
        )
        self.files = FilesView(self._offer_files)
        self._workers, self._details = WorkersPage(), DetailsPage(self.files.versions)
        self._polled = {"Resources": ResourcesPage(), "Workers": self._workers}
        pages = {
            _LOG: self._pane,
            _CHARTS: self.charts,
            _FILES: self.files,
            **self._polled,
            _DETAILS: self._details,
        }
        self._tabs = Tabs(pages, self._on_select)
        self._lay_out(
            self.panel, self._tabs, parts.box("rjw-pages", *pages.values()), self._feedback
        )
        self.job = job
        traitlets.link((self, "job"), (self.panel, "job"))
        traitlets.dlink((self, "job"), (self._pane, "job"))

    @traitlets.observe("job")
    @parts.on_loop
    def _on_job(self, _change: object) -> None:
        job = async_job(self.job) if self.job else None
        self._has_seen_it_run = bool(job and not job.status.phase.is_final)
        self._clear_error()
        for name in (_CHARTS, _FILES, *self._polled):
            self._cancel(name)
            self._tabs.offer(name, None)
        self.charts.show([self.job] if self.job else [])
        self.files.job = self.job
        for name, page in self._polled.items():
            page.clear()
            self._poll(name)
        if job and job.status.sweep:  # Its own log is only its coordinator's.
            self._offer(_CHARTS, None)
        self._tabs.select(_CHARTS if job and job.status.sweep else _LOG)

    def _offer(self, name: str, label: str | None) -> None:
        if name == _CHARTS:
            if self.job and async_job(self.job).status.sweep:
                label = label or "Trials"
            set_class(self.charts, PREVIEWED, bool(label))
        self._tabs.offer(name, label)

    def _offer_files(self, label: str | None) -> None:
        self._tabs.offer(_FILES, label)
        if label and self._has_seen_it_run:
            self._tabs.mark_as_new(_FILES)

    def _on_select(self) -> None:
        self._cancel(_DETAILS)
        if self._tabs.selected in self._polled:
            self._poll(self._tabs.selected)
        elif self._tabs.selected == _DETAILS and self.job:
            self._run(_DETAILS, partial(self._keep_details_current, async_job(self.job)))

    def _poll(self, name: str) -> None:
        if self.job and not (job := async_job(self.job)).status.sweep:
            follow, offer = self._polled[name].follow, partial(self._offer, name)
            self._run(name, partial(follow, job, self._clicks.visibility, offer))

    async def _keep_details_current(self, job: AsyncJob) -> None:
        wakeup = Wakeup()
        with job.listening(wakeup.set):
            while True:
                self._details.show(job)
                await wakeup.wait()

    def _on_press(self, key: str) -> None:
        if worker := self._workers.listed.get(key):
            self._pane.show_worker(worker)
            self._tabs.select(_LOG)

    def _picture(self) -> str:
        return "".join(part._picture() for part in (self.files, self.charts, self._pane))  # noqa: SLF001


class ViewInTable(JobView, JobPart): ...


def show(job: Job) -> None:
    display(JobView(job) if hasattr(get_ipython(), "kernel") else job.status())
