"""A status panel over a log pane: what a ``Job`` shows as a cell's value."""

import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from rayjob_widgets.client.job import Job
from rayjob_widgets.widgets.base import JobWidget
from rayjob_widgets.widgets.logs import LogPane
from rayjob_widgets.widgets.status import StatusPanel


class JobView(JobWidget):
    def __init__(self, job: Job | None) -> None:
        super().__init__("rjw-view")
        self.job = job
        panel, pane = StatusPanel(job), LogPane(job)
        traitlets.link((self, "job"), (panel, "job"))
        traitlets.dlink((self, "job"), (pane, "job"))
        self.panel = panel
        self.children = [panel, pane]


def _show(job: Job) -> None:
    display(JobView(job) if hasattr(get_ipython(), "kernel") else job.status())


Job._show = _show
