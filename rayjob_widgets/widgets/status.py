"""The live status panel."""

import asyncio
from collections.abc import Callable
from functools import partial

import ipywidgets
import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.recovery import recovering
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.submitting import Feedback
from rayjob_widgets.spec.editing import as_fields, with_package
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import Phase
from rayjob_widgets.widgets import parts, pictures, status_text
from rayjob_widgets.widgets.base import JobWidget, require_job
from rayjob_widgets.widgets.confirmation import Confirmation
from rayjob_widgets.widgets.hosted import Hosted


class StatusPanel(JobWidget):
    """A job's live phase, with Stop, Delete and Run again. Run again changes ``job``.

    Args:
        job: The job to show, or None for now.

    Raises:
        InvalidInputError: ``job`` is not a ``Job``.

    Example:
        >>> StatusPanel(client.job("train-4f2a9c"))
    """

    # Puts a job in the console's form, where there is one.
    _editor: Callable[[JobSpec], None] | None = None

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
        self._edit = parts.button("Edit", partial(self._edit_job, None))
        parts.set_visible(self._edit, self._editor is not None)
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
    @parts.on_loop
    def _watch_job(self, _change: object) -> None:
        self._cancel("watch")
        for question in self._questions:
            question.dismiss()
        self._feedback.value = ""
        if self.job:
            self._render(job := async_job(self.job))
            self._run("watch", partial(self._watch, job))

    async def _watch(self, job: AsyncJob) -> None:
        wakeup = Wakeup()
        show = partial(setattr, self._activity, "value")
        activity = asyncio.create_task(recovering(partial(pictures.show_activity, job, show)))
        try:
            with job.shown(), job.listening(wakeup.set):
                while True:
                    await job.examine()
                    self._render(job)
                    if job.status.has_ended:
                        activity.cancel()
                    await wakeup.wait(None if job.status.phase.is_final else 0.5)
        finally:
            activity.cancel()

    def _render(self, job: AsyncJob) -> None:
        status = job.live_status()
        self._phase.value = status_text.phase_html(status.phase, 'role="status"')
        self._title.value = status_text.title_html(status)
        self._figures.value = status_text.figures(status)
        self._reason.value = status_text.reason_html(status)
        self._details.value = status_text.details_html(status)
        self._timeline.value = pictures.timeline_html(job.stages())
        outcome, reason = (
            (status.phase.capitalize(), status.reason) if status.phase.is_final else ("", "")
        )
        self._notifier.update(job=status.job_id, outcome=outcome, reason=reason)
        self._offer_package(job.diagnosis.missing_package if job.diagnosis else None)
        self._link.value = status_text.link_html(job.url, job.is_local) if job.url else ""
        has_ended = status.phase.is_final
        self._stop.offer(not has_ended, f"Stop {status.job_id}? {job.stop_warning}")
        self._suspend.offer(
            status.phase in {Phase.STARTING, Phase.RUNNING} and job.can_suspend,
            f"Suspend {status.job_id}? Its cluster is removed, and resuming starts the job afresh.",
        )
        is_resumable = status.phase is Phase.SUSPENDED and job.can_suspend
        parts.set_visible(self._resume, is_resumable)
        self._delete.offer(
            has_ended and not job.is_deleted,
            f"Delete {status.job_id} with its record and saved log?",
        )

    def _offer_package(self, package: str | None) -> None:
        action = "to the packages" if self._editor else "and run again"
        self._add_package.description = f"Add {package} {action}" if package else ""
        parts.set_visible(self._add_package, package is not None)

    def _on_add_package(self) -> None:
        if self.job and (diagnosis := async_job(self.job).diagnosis):
            if self._editor:
                self._edit_job(diagnosis.missing_package)
            else:
                self._run_again(diagnosis.missing_package)

    def _edit_job(self, package: str | None) -> None:
        async def edit(job: Job, editor: Callable[[JobSpec], None]) -> None:
            spec = as_fields(await async_job(job).spec())
            editor(with_package(spec, package) if package else spec)

        if self.job and self._editor:
            self._act(partial(edit, self.job, self._editor))

    def _request_stop(self) -> None:
        if self.job:
            self._act(async_job(self.job).stop)

    def _set_suspended(self, is_suspended: bool) -> None:
        if self.job:
            self._act(partial(async_job(self.job).set_suspended, is_suspended))

    def _request_delete(self) -> None:
        if self.job:
            self._act(async_job(self.job).delete)

    def _run_again(self, package: str | None = None) -> None:
        if (job := self.job) and not self._again.disabled:
            self._again.disabled = True
            self._act(lambda: self._resubmit(async_job(job), package))

    async def _resubmit(self, job: AsyncJob, package: str | None) -> None:
        warnings: list[str] = []
        feedback = Feedback(self._show_progress, warnings.append)
        try:
            if package:
                new_job = await job.submit_variant(partial(with_package, package=package), feedback)
            else:
                new_job = await job.resubmit(None, feedback)
            await self._set_off_loop("job", Job(new_job))
            self._feedback.value = "".join(map(parts.warning_html, warnings))
        finally:
            self._again.disabled = False


class PanelWithEditor(StatusPanel):
    def __init__(self, job: Job | None, editor: Callable[[JobSpec], None]) -> None:
        self._editor = editor
        super().__init__(job)
