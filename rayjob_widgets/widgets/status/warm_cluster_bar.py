"""Says what a warm cluster holds and when it will end, and lets the user change that."""

from collections.abc import Callable
from functools import partial
from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.warm_handle import WarmHandle
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import Work
from rayjob_widgets.widgets.core.confirmation import Confirmation
from rayjob_widgets.widgets.core.deferred import Box, set_visible
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

_SECONDS, _EXTENSION_SECONDS, _MOST_NAMED = 3, 3600, 8


class WarmClusterBar(Box):
    """``act`` carries out a click, and shows its error."""

    def __init__(
        self,
        act: Callable[[Callable[[], Work]], object],
        is_shown_elsewhere: Callable[[str], bool] | None = None,
    ) -> None:
        self._is_shown_elsewhere = is_shown_elsewhere or (lambda _name: False)
        self._handle: WarmHandle | None = None
        self._is_busy = False
        self._name: str | None = None
        self._text = parts.markup("rjw-muted rjw-grow")
        self._longer = parts.button("Keep 1 hour longer", partial(act, self._extend))
        self._end = Confirmation("End cluster", "End cluster now", partial(act, self._end_now))
        row = parts.box("rjw-row", self._text, self._longer, self._end.opener)
        super().__init__([row, self._end], _dom_classes=["rjw-warm"])
        self.hide()

    def hide(self) -> None:
        self._handle = self._name = None
        self._end.dismiss()
        set_visible(self, False)

    def shows(self, name: str) -> bool:
        return name == self._name

    def show(self, handle: WarmHandle, cluster: WarmCluster | None, unfetched: list[str]) -> None:
        if cluster is None or (self._is_shown_elsewhere(cluster.name) and not unfetched):
            self.hide()
        elif not self._is_busy:
            self._handle, self._name = handle, cluster.name
            html = f'<span data-subject="{escape(cluster.name)}">{escape(str(cluster))}</span>'
            if unfetched:
                html += parts.warning_html(f"Not fetched yet: {_listed(unfetched)}.")
            self._text.value = html
            set_visible(self._longer, cluster.is_ready)
            self._end.offer(True, _question(cluster, handle.unfetched()))
            set_visible(self, True)

    async def follow(self, job: AsyncJob, visibility: PageVisibility) -> None:
        while handle := job.warm_cluster():
            with ignoring(RayJobError):  # The job's own status shows that.
                self.show(handle, cluster := await handle.describe(), job.unfetched())
                if cluster is None and job.status.has_ended:
                    return
            await visibility.pause(_SECONDS)

    async def _extend(self) -> None:
        if handle := self._handle:
            await self._change("Adding an hour…", partial(handle.extend, _EXTENSION_SECONDS))

    async def _end_now(self) -> None:
        if handle := self._handle:
            await self._change("Saving logs and outputs, and ending the cluster…", handle.end)

    async def _change(self, step: str, change: Callable[[], Work]) -> None:
        if self._is_busy:
            return
        self._is_busy, self._text.value = True, parts.progress_html(step)
        try:
            await change()
        finally:
            self._is_busy = False
        if self._handle:
            self.show(self._handle, await self._handle.describe(), [])


def _question(cluster: WarmCluster, unfetched: list[str]) -> str:
    if cluster.jobs:
        jobs = _listed(list(cluster.jobs), cluster.unnamed_jobs)
        effect = f"That stops {jobs}. The logs and outputs of your jobs are saved first."
    else:
        effect = "" if cluster.problem else "No job is on it."
    loss = f"What cannot be fetched first goes with it: {_listed(unfetched)}." if unfetched else ""
    sentences = [f"End the warm cluster {cluster.name}?", effect, cluster.problem, loss]
    return " ".join(filter(None, sentences))


def _listed(names: list[str], unnamed: int = 0) -> str:
    more = unnamed + len(names[_MOST_NAMED:])
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more else "")
