"""Says that an ended job's own cluster still holds resources."""

from collections.abc import Callable
from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

_SECONDS = 5


class HeldCluster(parts.Markup):
    def __init__(self) -> None:
        super().__init__(_dom_classes=["rjw-text", "rjw-muted"])
        self._is_gone = False

    def reset(self) -> None:
        self.value, self._is_gone = "", False

    async def follow(
        self, job: AsyncJob, visibility: PageVisibility, on_change: Callable[[], None]
    ) -> None:
        while not self._is_gone:
            if job.status.phase.is_final:
                with ignoring(RayJobError):
                    note = await job.held_cluster()
                    self.value, self._is_gone = (
                        escape(note or ""),
                        not note and job.status.has_ended,
                    )
                    on_change()
            await visibility.pause(_SECONDS if job.status.phase.is_final else 0.5)

    def effect_of_deleting(self, status: JobState) -> str:
        if (
            self._is_gone
            or not (status.is_rayjob and status.cluster)
            or status.rayjob.existing_cluster
        ):
            return ""
        doubt = "" if self.value else ", if it is still there,"
        return f" Its cluster {status.cluster}{doubt} is removed too, with all files on it."
