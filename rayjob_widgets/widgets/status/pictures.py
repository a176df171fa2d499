"""The status panel's small pictures: the timeline, and the job's progress."""

from collections.abc import Callable
from datetime import timedelta
from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.formatting import format_duration
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.cluster.capacity import WorkDone
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.status.cluster_usage import usage_html

_ACTIVITY_SECONDS = 4.5
_MAX_STAGES = 12


def timeline_html(stages: list[tuple[str, float]]) -> str:
    stages = stages[-_MAX_STAGES:]
    total = sum(seconds for _, seconds in stages)
    if not total:
        return ""
    bar = labels = ""
    for name, seconds in stages:
        colour = f"rjw-stage-{name.split()[-1]}"
        time = f"{seconds:.1f}s" if seconds < 1 else format_duration(timedelta(seconds=seconds))
        bar += f'<span class="{colour}" style="flex-grow:{100 * seconds / total:.0f}"></span>'
        labels += f'<span><i class="{colour}"></i>{name} {time}</span> '
    return (
        f'<div class="rjw-timeline" role="group" aria-label="Timeline">'
        f'<span class="rjw-stages">{bar}</span>{labels}</div>'
    )


async def show_activity(
    job: AsyncJob, show: Callable[[str], None], visibility: PageVisibility
) -> None:
    """Until cancelled, show how far a running job has got, and how busy its cluster is."""
    try:
        while True:
            html, status = "", job.status
            if status.phase is Phase.RUNNING and not status.connection_error:
                with ignoring(RayJobError):
                    work, usage = await job.inspection.activity()
                    html = _progress_html(work) if work else ""
                    html += usage_html(usage, ("CPU", "GPU", "memory"))
            show(html)
            await visibility.pause(_ACTIVITY_SECONDS if status.phase is Phase.RUNNING else 0.5)
    finally:
        show("")


def _progress_html(work: WorkDone) -> str:
    count = f"{work.done:,} of {work.total:,}"
    text = f"cell {count}" if work.what == "cell" else f"{count} {escape(work.what)}"
    return (
        f'<span class="rjw-work"><progress value="{work.done}" max="{work.total}" '
        f'aria-label="Progress"></progress> {text}</span>'
    )
