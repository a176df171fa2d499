"""The link to a job's page on Ray's dashboard."""

from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

_SECONDS = 2
_LOCAL_HINT = ' title="To sign in, give it rw.LocalCluster.shared().token"'


class DashboardLink(parts.Markup):
    def __init__(self) -> None:
        super().__init__(_dom_classes=["rjw-text"])

    def show(self, job: AsyncJob) -> None:
        self.value = _link_html(url, job.is_local) if (url := job.url) else ""

    async def follow(self, job: AsyncJob, visibility: PageVisibility) -> None:
        """A cluster can go after its job has ended, and that is no change of the job's status."""
        while True:
            await visibility.pause(_SECONDS)
            self.show(job)


def _link_html(url: str, is_local: bool) -> str:
    return (
        f'<a class="rjw-dashboard" href="{escape(url)}" target="_blank" '
        f'rel="noopener noreferrer"{_LOCAL_HINT if is_local else ""}>Dashboard ↗</a>'
    )
