"""A job's status as HTML."""

from html import escape

from rayjob_widgets.formatting import format_count, format_duration, format_time
from rayjob_widgets.model.state import Cause, JobState
from rayjob_widgets.model.status import JobStatus, Phase
from rayjob_widgets.model.sweep_facts import SweepFacts
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.advice import for_a_form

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


def phase_html(phase: Phase, attributes: str = "") -> str:
    return (
        f'<span class="rjw-phase rjw-{phase.lower()}"><span aria-hidden="true">{_SYMBOLS[phase]}'
        f"</span> <span {attributes}>{phase.capitalize()}</span></span>"
    )


def title_html(status: JobStatus, subject: str) -> str:
    name = "" if status.job_id.startswith(status.name) else f"<span>{escape(status.name)}</span> "
    job_id = f"<code>{escape(status.job_id)}</code>"
    hint = escape(status.entrypoint)
    return f'<span data-subject="{subject}" title="{hint}">{name}{job_id}</span>'


def figures(status: JobState) -> str:
    figures = [
        None if status.duration is None else format_duration(status.duration),
        None if status.exit_code is None else f"exit code {status.exit_code}",
        _trials(status.sweep) if status.sweep else None,
        f"attempt {status.attempts}" if status.attempts > 1 else None,
        status.cluster and f"on {status.cluster}",
        "saved copy" if status.is_saved_copy else None,
    ]
    return " · ".join(filter(None, figures))


def _trials(sweep: SweepFacts) -> str:
    again = f", {len(sweep.retry.numbers):,} run again" if sweep.retry else ""
    return format_count(sweep.count, "trial") + again


def reason_html(status: JobStatus) -> str:
    jump = ""
    if status.phase is Phase.FAILED:
        jump = '<button type="button" class="rjw-jump">Show in log</button>'
    html = f'<div class="rjw-reason">{escape(for_a_form(status.reason))}{jump}</div>'
    if status.connection_error:
        html += parts.warning_html(
            f"Last seen {format_time(status.seen_at)}; still trying. {status.connection_error}"
        )
    return html


def details_html(status: JobState) -> str:
    is_waiting = status.cause is Cause.HELD_UP and status.phase in {Phase.QUEUED, Phase.STARTING}
    if not (status.message and (is_waiting or status.phase is Phase.FAILED)):
        return ""
    return (
        '<details><summary>Full message</summary><pre tabindex="0">'
        f"{escape(status.message)}</pre></details>"
    )
