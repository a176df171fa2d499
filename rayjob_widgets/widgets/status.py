"""The live status panel."""

import asyncio
from collections.abc import Callable
from functools import partial

import ipywidgets
import traitlets

from rayjob_widgets.client.job import Job
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.spec.editing import as_fields, with_package
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import Phase
from rayjob_widgets.widgets import parts, pictures, status_text
from rayjob_widgets.widgets.base import JobWidget, require_job
from rayjob_widgets.widgets.confirmation import Confirmation
from rayjob_widgets.widgets.hosted import Hosted


class StatusPanel(JobWidget):
    """A job's live phase, with Stop, Delete and Run again. Run again changes ``job``."""

    def __init__(self, job: Job | None) -> None:
        job = require_job(job, "StatusPanel")
        super().__init__("rjw-status")
        self._phase = parts.markup()
        self._title = parts.markup("rjw-title")
        self._figures = parts.markup("rjw-muted")
        self._link = parts.markup()
        self._reason = parts.markup()
        self._details = parts.markup()
        self._timeline = parts.markup("rjw-muted")
        self._activity = parts.markup("rjw-muted")
        self._notifier = Hosted("notifier.js")
        self._stop = Confirmation("Stop", "Stop job", self._request_stop)
        self._delete = Confirmation("Delete", "Delete job", self._request_delete)
        self._suspend = Confirmation("Suspend", "Suspend job", partial(self._set_suspended, True))
        self._resume = parts.button("Resume", partial(self._set_suspended, False))
        self._again: ipywidgets.Button = parts.button("Run again", self._run_again)
        self._add_package = parts.button("", self._on_add_package)
        # Puts a job in the console's form, where there is one.
        self._editor: Callable[[JobSpec], None] | None = None
        self._edit = parts.button("Edit", partial(self._edit_job, None))
        parts.set_visible(self._edit, False)
        self._questions = [self._stop, self._suspend, self._delete]
        buttons = [
            self._notifier,
            self._resume,
            *(each.opener for each in self._questions),
            self._again,
            self._edit,
            self._link,
        ]
        self._lay_out(
            parts.box(
                "rjw-row",
                parts.box("rjw-row rjw-grow", self._phase, self._title, self._figures),
                parts.box("rjw-row", *buttons),
            ),
            *self._questions,
            parts.box("rjw-row", self._reason, self._add_package),
            self._details,
            parts.box("rjw-row rjw-pictures", self._timeline, self._activity),
            self._feedback,
        )
        self.job = job

    @traitlets.observe("job")
    def _watch_job(self, _change: object) -> None:
        self._cancel("watch")
        for question in self._questions:
            question.dismiss()
        self._feedback.value = ""
        if job := self.job:
            self._render(job._watcher)
            self._run("watch", lambda: self._watch(job._watcher))

    async def _watch(self, watcher: Watcher) -> None:
        wakeup = Wakeup()
        show = partial(setattr, self._activity, "value")
        activity = asyncio.create_task(pictures.show_activity(watcher, show))
        try:
            with watcher.polling(), watcher.changed.listening(wakeup.set):
                while True:
                    self._render(watcher)
                    if has_ended := watcher.status.phase.is_final:
                        activity.cancel()
                    await wakeup.wait(None if has_ended else 0.5)
        finally:
            activity.cancel()

    def _render(self, watcher: Watcher) -> None:
        status = watcher.status
        self._phase.value = status_text.phase_html(status.phase, 'role="status"')
        self._title.value = status_text.title_html(status)
        self._figures.value = status_text.figures(status)
        self._reason.value = status_text.reason_html(status)
        self._details.value = status_text.details_html(status)
        self._timeline.value = pictures.timeline_html(watcher.timeline.stages(status))
        outcome, reason = (
            (status.phase.capitalize(), status.reason) if status.phase.is_final else ("", "")
        )
        self._notifier.update(job=status.job_id, outcome=outcome, reason=reason)
        self._offer_package(watcher.diagnosis.missing_package if watcher.diagnosis else None)
        is_on_cluster = not (
            watcher.is_deleted or status.is_saved_copy or status.phase is Phase.LOST
        )
        url = watcher.backend.job_url(status) if is_on_cluster else None
        self._link.value = status_text.link_html(url, watcher.is_ephemeral) if url else ""
        has_ended, backend = status.phase.is_final, watcher.backend
        self._stop.offer(not has_ended, f"Stop {status.job_id}? {backend.stop_warning(status)}")
        self._suspend.offer(
            status.phase in {Phase.STARTING, Phase.RUNNING} and backend.can_suspend(status),
            f"Suspend {status.job_id}? Its cluster is removed, and resuming starts the job afresh.",
        )
        is_resumable = status.phase is Phase.SUSPENDED and backend.can_suspend(status)
        parts.set_visible(self._resume, is_resumable)
        self._delete.offer(
            has_ended and not watcher.is_deleted, f"Delete {status.job_id} and its saved log?"
        )

    def _offer_editing(self, editor: Callable[[JobSpec], None]) -> None:
        self._editor = editor
        parts.set_visible(self._edit, True)

    def _offer_package(self, package: str | None) -> None:
        can_add = bool(self._editor or (self.job and self.job._origin.submit))
        action = "to the packages" if self._editor else "and run again"
        self._add_package.description = f"Add {package} {action}" if package else ""
        parts.set_visible(self._add_package, package is not None and can_add)

    def _on_add_package(self) -> None:
        if (job := self.job) and (diagnosis := job._watcher.diagnosis):
            if self._editor:
                self._edit_job(diagnosis.missing_package)
            else:
                self._run_again(diagnosis.missing_package)

    def _edit_job(self, package: str | None) -> None:
        async def edit(job: Job, editor: Callable[[JobSpec], None]) -> None:
            spec = as_fields(await job._spec())
            editor(with_package(spec, package) if package else spec)

        if self.job and self._editor:
            self._act(partial(edit, self.job, self._editor))

    def _request_stop(self) -> None:
        if self.job:
            self._act(self.job._stop)

    def _set_suspended(self, is_suspended: bool) -> None:
        if self.job:
            self._act(partial(self.job._set_suspended, is_suspended))

    def _request_delete(self) -> None:
        if self.job:
            self._act(self.job._watcher.delete)

    def _run_again(self, package: str | None = None) -> None:
        if (job := self.job) and not self._again.disabled:
            self._again.disabled = True
            self._act(lambda: self._resubmit(job, package))

    async def _resubmit(self, job: Job, package: str | None) -> None:
        try:
            if package and job._origin.submit:
                spec = with_package(await job._spec(), package)
                new_job = await job._origin.submit(spec, self._show_progress)
            else:
                new_job = await job._rerun(self._show_progress)
            await self._set_off_loop("job", new_job)
        finally:
            self._again.disabled = False
