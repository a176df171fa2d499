"""The live status panel."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from html import escape

import ipywidgets
import traitlets

from rayjob_widgets.client.job import Job
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.formatting import format_duration, format_time
from rayjob_widgets.spec.editing import as_fields, with_package
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import JobStatus, Phase
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.base import JobWidget, require_job
from rayjob_widgets.widgets.confirmation import Confirmation

_SYMBOLS = {
    Phase.QUEUED: "◌",
    Phase.STARTING: "◐",
    Phase.RUNNING: "●",
    Phase.STOPPING: "◑",
    Phase.SUSPENDED: "‖",
    Phase.SUCCEEDED: "✓",
    Phase.FAILED: "✕",
    Phase.STOPPED: "■",
    Phase.LOST: "?",
    Phase.UNKNOWN: "?",
}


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
        with watcher.polling(), watcher.changed.listening(wakeup.set):
            while True:
                self._render(watcher)
                await wakeup.wait(None if watcher.status.phase.is_final else 0.5)

    def _render(self, watcher: Watcher) -> None:
        status = watcher.status
        self._phase.value = phase_html(status.phase, 'role="status"')
        self._title.value = _title_html(status)
        self._figures.value = _figures(status)
        self._reason.value = _reason_html(status)
        self._details.value = _details_html(status)
        self._offer_package(watcher.diagnosis.missing_package if watcher.diagnosis else None)
        is_on_cluster = not (
            watcher.is_deleted or status.is_saved_copy or status.phase is Phase.LOST
        )
        url = watcher.backend.job_url(status) if is_on_cluster else None
        self._link.value = _link_html(url, watcher.is_ephemeral) if url else ""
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
            # Off the loop, since a user's observer may make blocking calls.
            await asyncio.to_thread(setattr, self, "job", new_job)
        finally:
            self._again.disabled = False


def phase_html(phase: Phase, attributes: str = "") -> str:
    return (
        f'<span class="rjw-phase rjw-{phase.lower()}"><span aria-hidden="true">{_SYMBOLS[phase]}'
        f"</span> <span {attributes}>{phase.capitalize()}</span></span>"
    )


def _title_html(status: JobStatus) -> str:
    name = "" if status.job_id.startswith(status.name) else f"{escape(status.name)} "
    job_id = f"<code>{escape(status.job_id)}</code>"
    return f'<span title="{escape(status.entrypoint)}">{name}{job_id}</span>'


def _figures(status: JobStatus) -> str:
    if not (status.phase.is_final or status.connection_error):
        status = replace(status, seen_at=datetime.now(UTC))
    figures = [
        None if status.duration is None else format_duration(status.duration),
        None if status.exit_code is None else f"exit code {status.exit_code}",
        f"attempt {status.attempts}" if status.attempts > 1 else None,
        status.cluster and f"on {escape(status.cluster)}",
        "saved copy" if status.is_saved_copy else None,
    ]
    return " · ".join(filter(None, figures))


def _reason_html(status: JobStatus) -> str:
    jump = '<button type="button" class="rjw-jump">Show in log</button>'
    jump *= status.phase is Phase.FAILED
    html = f'<div class="rjw-reason">{escape(status.reason)}{jump}</div>'
    if status.connection_error:
        html += (
            f'<div class="rjw-warning">Last seen {format_time(status.seen_at)}; still trying. '
            f"{escape(status.connection_error)}</div>"
        )
    return html


def _details_html(status: JobStatus) -> str:
    if status.phase is not Phase.FAILED or not status.message:
        return ""
    return (
        '<details><summary>Full message</summary><pre tabindex="0">'
        f"{escape(status.message)}</pre></details>"
    )


def _link_html(url: str, is_local: bool) -> str:
    hint = ' title="To sign in, give it LocalCluster.shared().token"' if is_local else ""
    return (
        f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer"{hint}>Dashboard ↗</a>'
    )
