"""Shows where each Python process of a running job is."""

from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.health.stack_groups import ANOTHER_THREAD, NO_ANSWER, Frame, group_stacks
from rayjob_widgets.formatting import format_time, shorten
from rayjob_widgets.model.workers import Stack
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible

_OPEN_AT_FIRST = 4


class StacksView(Box):
    def __init__(self) -> None:
        self._title, self._stacks = parts.markup("rjw-grow"), parts.markup()
        heading = parts.box("rjw-row", self._title, parts.button("Hide stacks", self.hide))
        super().__init__([heading, self._stacks], _dom_classes=["rjw-stacks"])
        self.hide()

    def hide(self) -> None:
        set_visible(self, False)

    async def show(self, job: AsyncJob) -> None:
        self._title.value, self._stacks.value = parts.progress_html("Reading the stacks…"), ""
        set_visible(self, True)
        try:
            stacks, notes = await job.inspection.stacks()
        except BaseException:
            self.hide()
            raise
        self._title.value = f"Stacks at {format_time(job.now())}, with the innermost call first."
        self._stacks.value = _stacks_html(stacks) + "".join(map(parts.warning_html, notes))


def _stacks_html(stacks: list[Stack]) -> str:
    html = ""
    for number, group in enumerate(group_stacks(stacks)):
        opening = "<details open>" if group.whereabouts and number < _OPEN_AT_FIRST else "<details>"
        threads = ("\n".join(map(_frame_html, thread)) for thread in group.threads)
        body = f"\n\n{ANOTHER_THREAD}\n".join(threads) or NO_ANSWER
        html += (
            f"{opening}<summary><strong>{escape(shorten(', '.join(group.names), 300))}</strong>"
            f'{escape(group.whereabouts)}</summary><pre tabindex="0">{body}</pre></details>'
        )
    return html


def _frame_html(frame: Frame) -> str:
    if frame.is_users:
        return f"<strong>{escape(str(frame))}</strong>    {escape(frame.source)}"
    return f'<span class="rjw-muted">{escape(str(frame))}</span>'
