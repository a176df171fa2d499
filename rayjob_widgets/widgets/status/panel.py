"""The live status panel."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from html import escape
from typing import Literal

import ipywidgets
import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.async_sweep import FAILURES, AsyncSweep
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.submit.resubmitting import Files
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.client.tasks.recovery import recovering
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.model.errors import UnauthorizedError, UploadGoneError
from rayjob_widgets.model.status import JobStatus, Phase
from rayjob_widgets.widgets.core import parts, status_text
from rayjob_widgets.widgets.core.base import JobPart, JobWidget, require_job
from rayjob_widgets.widgets.core.confirmation import Confirmation
from rayjob_widgets.widgets.core.console_parts import ConsoleParts
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.core.sign_in import TokenRow
from rayjob_widgets.widgets.status import pictures
from rayjob_widgets.widgets.status.dashboard_link import DashboardLink
from rayjob_widgets.widgets.status.held_cluster import HeldCluster
from rayjob_widgets.widgets.status.kept_checkpoint import KeptCheckpoint
from rayjob_widgets.widgets.status.remedy_buttons import RemedyButtons
from rayjob_widgets.widgets.status.rerun_question import RerunQuestion
from rayjob_widgets.widgets.status.stacks import StacksView
from rayjob_widgets.widgets.status.warm_cluster_bar import WarmClusterBar

_How = Literal["again", "retry", "resume"]


class StatusPanel(JobWidget):
    """A job's live phase, with Stop, Delete, Resume and Run again. The last two change ``job``.

    Args:
        job: The job to show, or None for now.

    Raises:
        InvalidInputError: ``job`` is not a ``Job``.

    Example:
        >>> StatusPanel(client.job("train-4f2a9c"))
    """

    _console: ConsoleParts | None = None

    def __init__(self, job: Job | None) -> None:
        job = require_job(job, "StatusPanel")
        super().__init__("rjw-status")
        self._phase = parts.markup()
        self._title = parts.markup("rjw-title")
        self._figures = parts.markup("rjw-muted")
        self._link = DashboardLink()
        self._reason = parts.markup()
        self._details = parts.markup()
        self._timeline = parts.markup("rjw-muted")
        self._activity = parts.markup("rjw-muted")
        self._notifier = Hosted("status/static/notifier.js")
        self._stop = Confirmation("Stop", "Stop job", self._request_stop, "rjw-stop")
        self._delete = Confirmation("Delete", "Delete job", self._request_delete)
        self._suspend = Confirmation("Suspend", "Suspend job", partial(self._set_suspended, True))
        self._resume = parts.button("Resume", self._on_resume)
        self._again: ipywidgets.Button = parts.button("Run again", partial(self._run_again, None))
        self._retry = parts.button("Retry failed", partial(self._run_again, None, "retry"))
        self._to_sweep = parts.button("All trials", self._open_sweep)
        self._how: _How = "again"
        self._which_files = RerunQuestion(lambda files: self._run_again(files, self._how))
        self._changed = self._subject = ""
        self._shown: Job | None = None
        self._token_row = self._console.token_row if self._console else TokenRow()
        self._token_row.signed_in.connect(self._clear_error)
        self._held = HeldCluster()
        self._checkpoint = KeptCheckpoint(self._download_checkpoint, self._cancel_transfer)
        self._transfer: Future[None] | None = None
        self._remedies = RemedyButtons(self._on_remedy, fills_a_form=bool(self._console))
        self._warm = WarmClusterBar(
            self._act, self._console.shows_warm_cluster if self._console else None
        )
        self._stacks = StacksView()
        self._show_stacks = parts.button("Show stacks", self._read_stacks)
        self._edit = parts.button("Edit", partial(self._edit_job, Variant()))
        for button in (self._edit, self._retry, self._to_sweep, self._show_stacks):
            set_visible(button, False)
        self._questions = [self._stop, self._suspend, self._delete]
        buttons = [
            self._notifier,
            self._resume,
            *(question.opener for question in self._questions),
            self._retry,
            self._again,
            self._edit,
            self._to_sweep,
            self._link,
        ]
        self._lay_out(
            parts.box(
                "rjw-row",
                parts.box("rjw-row rjw-grow", self._phase, self._title, self._figures),
                parts.box("rjw-row", *buttons),
            ),
            *self._questions,
            self._which_files,
            parts.box("rjw-row", self._reason, self._remedies, self._show_stacks),
            self._details,
            self._stacks,
            self._checkpoint,
            self._held,
            self._warm,
            parts.box("rjw-row rjw-pictures", self._timeline, self._activity),
            self._feedback,
            *([] if self._console else [self._token_row]),
        )
        self.job = job

    @traitlets.observe("job")
    @parts.on_loop
    def _watch_job(self, _change: object) -> None:
        if (shown := self.job) == self._shown:
            return
        for task in ("watch", "link", "cluster", "checkpoint", "warm", "stacks"):
            self._cancel(task)
        self._subject, self._shown = uuid.uuid4().hex, shown
        self._held.reset()
        self._checkpoint.reset()
        self._warm.hide()
        self._stacks.hide()
        for question in self._questions:
            question.dismiss()
        self._which_files.dismiss()
        self._token_row.want(self, None)
        self._feedback.value = ""
        if shown:
            self._render(job := async_job(shown))
            self._run("watch", partial(self._watch, job))
            self._run("link", partial(self._link.follow, job, self._clicks.visibility))
            self._run("warm", partial(self._warm.follow, job, self._clicks.visibility))
            redraw = partial(self._render, job)
            for name, part in (("cluster", self._held), ("checkpoint", self._checkpoint)):
                self._run(name, partial(part.follow, job, self._clicks.visibility, redraw))

    async def _watch(self, job: AsyncJob) -> None:
        wakeup, visibility = Wakeup(), self._clicks.visibility
        show = partial(setattr, self._activity, "value")
        activity = asyncio.create_task(
            recovering(partial(pictures.show_activity, job, show, visibility))
        )
        job.open()
        try:
            board = AsyncSweep(job).board if job.status.sweep else None
            trials = board.changed.listening(wakeup.set) if board else nullcontext()
            with job.listening(wakeup.set), visibility.changed.listening(wakeup.set), trials:
                while True:
                    is_seen = visibility.is_present
                    # In a hidden page the background rate is enough for a notification.
                    with job.shown() if is_seen else nullcontext():
                        while is_seen == visibility.is_present:
                            before = job.status
                            await job.examine()
                            if board and job.status.phase.is_final:
                                await board.refresh(board.usual_age)
                            self._render(job)
                            if job.status.has_ended:
                                activity.cancel()
                            await wakeup.wait(
                                0.5 if is_seen and not job.status.phase.is_final else None
                            )
                            self._clear_outdated_error(before, job.status)
        finally:
            activity.cancel()
            self._token_row.want(job, None)

    def _clear_outdated_error(self, before: JobStatus, now: JobStatus) -> None:
        if before.phase is not now.phase or (before.connection_error and not now.connection_error):
            self._clear_error()
            self._token_row.want(self, None)

    def _show_error(self, error: Exception) -> None:
        super()._show_error(error)
        if isinstance(error, UnauthorizedError) and self.job:
            self._token_row.want(self, async_job(self.job))

    def _on_browser_message(self, message: Message) -> None:
        if message.get("type") == "stop":
            self._request_stop()
        else:
            super()._on_browser_message(message)

    def _shows(self, subject: str) -> bool:
        self._watch_job(None)  # Another thread may have set `job`, and not yet had it drawn.
        return subject == self._subject or self._warm.shows(subject)

    def _render(self, job: AsyncJob) -> None:
        status = job.live_status()
        self._phase.value = status_text.phase_html(status.phase, 'role="status"')
        self._title.value = status_text.title_html(status, self._subject)
        self._token_row.want(job, job if job.is_refused and status.connection_error else None)
        set_visible(self._again, not job.is_deleted)
        set_visible(self._edit, bool(self._console) and not job.is_deleted)
        self._figures.value = escape(status_text.figures(status))
        self._reason.value = status_text.reason_html(status)
        self._details.value = status_text.details_html(status)
        self._timeline.value = pictures.timeline_html(job.stages())
        outcome, reason = (
            (status.phase.capitalize(), status.reason) if status.phase.is_final else ("", "")
        )
        self._notifier.update(job=status.job_id, outcome=outcome, reason=reason)
        if self._remedies.is_outdated_by(job):
            self._run("remedies", partial(self._remedies.offer_for, job))
        self._link.show(job)
        has_ended = status.phase.is_final
        self._offer_for_sweeps(job)
        has_stacks = status.phase is Phase.RUNNING and status.has_runner and not status.sweep
        set_visible(self._show_stacks, has_stacks)
        what = f"{status.job_id} and all its trials" if status.sweep else status.job_id
        self._stop.offer(not has_ended, f"Stop {what}? {job.stop_warning}")
        self._suspend.offer(
            status.phase in {Phase.STARTING, Phase.RUNNING} and job.can_suspend,
            f"Suspend {status.job_id}? Its cluster is removed, and its command starts anew.",
        )
        is_resumable = status.phase is Phase.SUSPENDED and job.can_suspend
        is_resumable |= self._checkpoint.allows_resuming(status) and not job.is_deleted
        set_visible(self._resume, is_resumable)
        self._delete.offer(
            has_ended and not (job.is_deleted or status.trial),
            f"Delete {what} with its record and saved log?" + self._held.effect_of_deleting(status),
        )

    def _offer_for_sweeps(self, job: AsyncJob) -> None:
        status = job.status
        self._stop.opener.description = "Stop all" if status.sweep else "Stop"
        can_retry = status.sweep and status.phase.is_final and not job.is_deleted
        trials = AsyncSweep(job).board.statuses.values() if can_retry else ()
        set_visible(self._retry, any(trial.phase in FAILURES for trial in trials))
        set_visible(self._to_sweep, bool(status.trial) and not job.is_deleted)

    def _read_stacks(self) -> None:
        self._clear_error()
        if self.job:
            self._run("stacks", partial(self._stacks.show, async_job(self.job)))

    def _open_sweep(self) -> None:
        async def show(job: AsyncJob, sweep_id: str) -> None:
            await self._set_off_loop("job", Job(await job.neighbour(sweep_id)))

        if self.job and (trial := async_job(self.job).status.trial):
            self._act(partial(show, async_job(self.job), trial.sweep_id))

    def _on_remedy(self, variant: Variant) -> None:
        if self._console:
            self._edit_job(variant)
        elif self.job:
            self._submit_again(partial(AsyncRerun(async_job(self.job)).submit_variant, variant))

    def _edit_job(self, variant: Variant) -> None:
        if self.job and self._console:
            self._act(partial(self._console.edit, async_job(self.job), variant))

    def _request_stop(self) -> None:
        if self.job:
            self._act(async_job(self.job).stop)

    def _set_suspended(self, is_suspended: bool) -> None:
        self._stop.dismiss()
        if self.job:
            self._act(partial(async_job(self.job).set_suspended, is_suspended))

    def _request_delete(self) -> None:
        if self.job:
            self._act(async_job(self.job).delete)

    def _on_resume(self) -> None:
        if self.job and async_job(self.job).status.phase is Phase.SUSPENDED:
            self._set_suspended(False)
        else:
            self._run_again(None, "resume")

    def _download_checkpoint(self) -> None:
        async def download(job: AsyncJob) -> None:
            warnings: list[str] = []
            try:
                done = await self._checkpoint.download(
                    job, Feedback(self._show_progress, warnings.append)
                )
            except asyncio.CancelledError:
                self._feedback.value = "Cancelled. Downloading again goes on where it was."
                raise
            self._feedback.value = escape(done) + "".join(map(parts.warning_html, warnings))

        if self.job:
            self._transfer = self._act(partial(download, async_job(self.job)))

    def _cancel_transfer(self) -> None:
        if self._transfer:
            self._transfer.cancel()

    def _run_again(self, files: Files | None, how: _How = "again") -> None:
        self._how = how
        self._which_files.dismiss()
        if self.job:
            self._submit_again(partial(self._resubmit, async_job(self.job), files))

    async def _resubmit(
        self, job: AsyncJob, files: Files | None, feedback: Feedback
    ) -> AsyncJob | None:
        """Runs the job again, or returns None after asking the user which files to run."""
        rerun = AsyncRerun(job)
        find_changes = rerun.changed_files if self._how == "retry" else rerun.changes_to_ask_about
        if files is None and (changed := await find_changes(feedback)):
            self._changed = changed
            has_original = await rerun.has_original_files(resume=self._how == "resume")
            self._which_files.ask(changed, has_original=has_original)
            return None
        try:
            if self._how == "retry":
                return await AsyncSweep(job).retry_failed(files, feedback)
            return await rerun.resubmit(files, feedback, resume=self._how == "resume")
        except UploadGoneError:
            if files != "original":
                raise
            self._which_files.ask(self._changed, has_original=False)
            return None

    def _submit_again(self, submit: Callable[[Feedback], Awaitable[AsyncJob | None]]) -> None:
        async def run() -> None:
            warnings: list[str] = []
            if job := await submit(Feedback(self._show_progress, warnings.append)):
                await self._set_off_loop("job", Job(job))
            self._feedback.value = "".join(map(parts.warning_html, warnings))

        if not self._again.disabled:
            self._again.disabled = True
            self._act(run).add_done_callback(lambda _: setattr(self._again, "disabled", False))


class PanelInView(StatusPanel, JobPart):
    def __init__(self, job: Job | None, console: ConsoleParts | None) -> None:
        self._console = console
        super().__init__(job)
