"""Says when a job's last checkpoint was saved and where it is kept, and downloads it."""

import re
from collections.abc import Callable
from html import escape
from pathlib import Path

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.results.results import Checkpoint, Results
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.formatting import format_count, format_size, format_time
from rayjob_widgets.model.errors import LogGoneError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

_SECONDS, _SECONDS_AFTER_THE_END = 3, 30
_RESUMABLE = {Phase.FAILED, Phase.STOPPED, Phase.LOST}


class KeptCheckpoint(Box):
    def __init__(self, on_download: Callable[[], None], on_cancel: Callable[[], None]) -> None:
        self._text = parts.markup("rjw-muted")
        self._download = parts.button("Download checkpoint", on_download)
        self._cancel = parts.button("Cancel", on_cancel)
        super().__init__([self._text, self._download, self._cancel], _dom_classes=["rjw-row"])
        set_visible(self._cancel, False)
        self.reset()

    def reset(self) -> None:
        self._checkpoint = Checkpoint()
        set_visible(self, False)

    def allows_resuming(self, status: JobState) -> bool:
        if status.phase not in _RESUMABLE or status.sweep or not status.checkpoints:
            return False
        return bool(status.checkpoints.volume or self._checkpoint.files)

    async def follow(
        self, job: AsyncJob, visibility: PageVisibility, on_change: Callable[[], None]
    ) -> None:
        while not (job.is_deleted or job.status.sweep):
            status = job.status
            if status.checkpoints:
                with ignoring(RayJobError):  # The status says that the cluster does not answer.
                    await self._show(status, job.results.open())
                    on_change()
            elif status.is_confirmed:
                break
            await visibility.pause(_SECONDS_AFTER_THE_END if status.has_ended else _SECONDS)
        self.reset()

    async def download(self, job: AsyncJob, feedback: Feedback) -> str:
        """Each checkpoint gets a folder of its own. Returns a message for the user."""
        time = self._checkpoint.time
        name = f"{job.status.job_id}-checkpoint" + (f"-{time.astimezone():%H%M%S}" if time else "")
        folder = Path.cwd() / re.sub(r"^\.|[^\w.-]", "_", name)
        self._download.disabled = True
        set_visible(self._cancel, True)
        try:
            files = await job.results.download_checkpoint(folder, feedback, overwrite=False)
        finally:
            self._download.disabled = False
            set_visible(self._cancel, False)
        return f"Saved {format_count(len(files), 'file')} to {folder}."

    async def _show(self, status: JobState, results: Results) -> None:
        try:
            self._checkpoint = await results.checkpoint()
            self._text.value = _as_html(self._checkpoint, status, results)
        except LogGoneError as error:
            self._checkpoint, self._text.value = Checkpoint(), escape(str(error))
        set_visible(self._download, bool(self._checkpoint.files))
        set_visible(self, True)


def _as_html(checkpoint: Checkpoint, status: JobState, results: Results) -> str:
    if (files := checkpoint.files) and checkpoint.time:
        place = f"in {checkpoint.volume}" if checkpoint.volume else "on the cluster's head"
        if status.has_ended and not checkpoint.volume and all(map(results.is_saved, files)):
            place = "with the run"
        size = f"{format_size(checkpoint.size)} in {format_count(len(files), 'file')}"
        text = f"Last checkpoint: {format_time(checkpoint.time)}, {size}, kept {place}."
    else:
        text = "No checkpoint was kept." if status.phase.is_final else "No checkpoint is kept yet."
    # While the job runs, its reason has the warning.
    is_warned = checkpoint.warning and status.phase.is_final
    return escape(text) + (parts.warning_html(checkpoint.warning) if is_warned else "")
