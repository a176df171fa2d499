"""A status panel, results, charts and a log pane: what a ``Job`` shows as a cell's value."""

from functools import partial

import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from rayjob_widgets.client.job import Job
from rayjob_widgets.widgets.charts.experiment import Experiment
from rayjob_widgets.widgets.core.base import JobWidget
from rayjob_widgets.widgets.core.console_parts import ConsoleParts
from rayjob_widgets.widgets.log_pane.pane import PaneInView
from rayjob_widgets.widgets.results.files import FilesView
from rayjob_widgets.widgets.status.inspector import Inspector
from rayjob_widgets.widgets.status.panel import PanelInConsole, StatusPanel


class JobView(JobWidget):
    def __init__(self, job: Job | None, console: ConsoleParts | None = None) -> None:
        super().__init__("rjw-view")
        self.job = job
        self.panel = PanelInConsole(job, console) if console else StatusPanel(job)
        # The pane comes before the charts, so that it can ask for a large log's end first.
        pane, self.charts = PaneInView(job), Experiment(job, partial(setattr, self, "job"))
        self.files = FilesView(job)
        self.inspector = Inspector(job, pane.show_worker)
        traitlets.link((self, "job"), (self.panel, "job"))
        for follower in (pane, self.charts, self.files, self.inspector):
            traitlets.dlink((self, "job"), (follower, "job"))
        self.children = [self.panel, self.files, self.charts, self.inspector, pane]


def show(job: Job) -> None:
    display(JobView(job) if hasattr(get_ipython(), "kernel") else job.status())
