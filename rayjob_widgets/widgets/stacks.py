"""Shows where each Python process of a running job is."""

import re
from collections import defaultdict
from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.formatting import format_time, shorten
from rayjob_widgets.logs.analysis.tracebacks import is_users_file
from rayjob_widgets.widgets import parts
from rayjob_widgets.workers import Stack

_FRAME = re.compile(
    r'  File "(?P<path>.+)", line (?P<line>\d+) in (?P<name>.*)(?:\n    (?P<code>.*))?'
)
_FOLDERS = re.compile(r".*(?:-packages|/lib/python[\d.]+|/rayjob_widgets/\w+/work|/_ray_pkg_\w+)/")
_HOUSEKEEPING = re.compile(r"-packages/ray/|/threading\.py$")
_OPEN_AT_FIRST = 4


class StacksView(parts.Box):
    def __init__(self) -> None:
        self._title, self._stacks = parts.markup("rjw-grow"), parts.markup()
        heading = parts.box("rjw-row", self._title, parts.button("Hide stacks", self.hide))
        super().__init__([heading, self._stacks], _dom_classes=["rjw-stacks"])
        self.hide()

    def hide(self) -> None:
        parts.set_visible(self, False)

    async def show(self, job: AsyncJob) -> None:
        self._title.value, self._stacks.value = parts.progress_html("Reading the stacks…"), ""
        parts.set_visible(self, True)
        try:
            stacks, notes = await job.inspection.stacks()
        except BaseException:
            self.hide()
            raise
        self._title.value = f"Stacks at {format_time(job.now())}, with the innermost call first."
        self._stacks.value = _stacks_html(stacks) + "".join(map(parts.warning_html, notes))


def _stacks_html(stacks: list[Stack]) -> str:
    """Processes that are at the same place share an entry, and those in the user's code lead."""
    alike: defaultdict[str, list[Stack]] = defaultdict(list)
    for stack in stacks:
        alike[re.sub(r"(?:Current t|T)hread 0x.*", "Thread", stack.text)].append(stack)
    has_nodes = len({each.node for each in stacks}) > 1
    html = ""
    for number, text in enumerate(sorted(alike, key=lambda text: not _own_frame(text))):
        names = shorten(", ".join(_name(each, has_nodes) for each in alike[text]), 300)
        frame = _own_frame(text)
        place = f" in {frame['name']}, {_short(frame)}" if frame else ""
        body = (
            "\n\nAnother thread:\n".join(map(_thread_html, _threads(text))) or "It did not answer."
        )
        html += (
            f"<details{' open' * bool(frame and number < _OPEN_AT_FIRST)}><summary><strong>"
            f"{escape(names)}</strong>{escape(place)}</summary>"
            f'<pre tabindex="0">{body}</pre></details>'
        )
    return html


def _threads(text: str) -> list[str]:
    """The main thread comes first, and those that only Ray runs are left out."""
    threads = [each for each in reversed(text.strip().split("\n\n")) if _FRAME.search(each)]
    return threads[:1] + [
        thread
        for thread in threads[1:]
        if not all(_HOUSEKEEPING.search(frame["path"]) for frame in _FRAME.finditer(thread))
    ]


def _own_frame(text: str) -> re.Match[str] | None:
    frames = (frame for thread in _threads(text) for frame in _FRAME.finditer(thread))
    return next((each for each in frames if is_users_file(each["path"])), None)


def _thread_html(thread: str) -> str:
    rows = []
    for frame in _FRAME.finditer(thread):
        row = escape(f"{_short(frame)} in {frame['name']}")
        if is_users_file(frame["path"]):
            rows.append(f"<strong>{row}</strong>    {escape(frame['code'] or '')}")
        else:
            rows.append(f'<span class="rjw-muted">{row}</span>')
    return "\n".join(rows)


def _short(frame: re.Match[str]) -> str:
    return f"{_FOLDERS.sub('', frame['path'], count=1)}:{frame['line']}"


def _name(stack: Stack, has_nodes: bool) -> str:
    if stack.command.startswith("ray::"):
        name = stack.command.removeprefix("ray::").replace("IDLE", "Idle worker")
    elif stack.rank is not None:
        name = f"Rank {stack.rank}"
    else:
        name = (
            "Launcher" if "rayjob_ranks" in stack.command else re.sub(r"^\S*/", "", stack.command)
        )
    return f"{shorten(name, 50)} (pid {stack.pid}{f' on {stack.node}' * has_nodes})"
