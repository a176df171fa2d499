"""Arranges a job's stacks for reading, for the widget and as plain text."""

import re
from collections import defaultdict
from dataclasses import dataclass

from rayjob_widgets.diagnosis.tracebacks import is_users_file
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.workers import Stack

NO_ANSWER, ANOTHER_THREAD = "It did not answer.", "Another thread:"

_FRAME = re.compile(r'  File "(.+)", line (\d+) in (.*)(?:\n    (.*))?')
_FOLDERS = re.compile(r".*(?:-packages|/lib/python[\d.]+|/rayjob_widgets/\w+/work|/_ray_pkg_\w+)/")
_OUR_ACTOR = "ray::RankSupervisor"
_HOUSEKEEPING = re.compile(r"-packages/ray/|/threading\.py$")


@dataclass(frozen=True)
class Frame:
    path: str
    line: str
    function: str
    source: str

    @property
    def is_users(self) -> bool:
        return is_users_file(self.path)

    @property
    def place(self) -> str:
        return f"{_FOLDERS.sub('', self.path, count=1)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place} in {self.function}"


@dataclass(frozen=True)
class StackGroup:
    """Processes that are at the same place."""

    names: list[str]
    # The main thread comes first, and in each thread the innermost call.
    threads: list[list[Frame]]

    @property
    def whereabouts(self) -> str:
        """The innermost call in the user's own code, to follow the names. It may be empty."""
        own = (frame for thread in self.threads for frame in thread if frame.is_users)
        return next((f" in {frame.function}, {frame.place}" for frame in own), "")


def group_stacks(stacks: list[Stack]) -> list[StackGroup]:
    """Groups the processes with equal stacks, those in the user's code first."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    has_nodes = len({stack.node for stack in stacks}) > 1
    for stack in (stack for stack in stacks if not stack.command.startswith(_OUR_ACTOR)):
        text = re.sub(r"(?:Current t|T)hread 0x.*", "Thread", stack.text)
        alike[text].append(_name(stack, has_nodes=has_nodes))
    groups = [StackGroup(names, _threads(text)) for text, names in alike.items()]
    return sorted(groups, key=lambda group: not group.whereabouts)


def stacks_text(stacks: list[Stack], notes: list[str]) -> str:
    return "\n\n".join([*map(_group_text, group_stacks(stacks)), *notes])


def _group_text(group: StackGroup) -> str:
    lines = [", ".join(group.names) + group.whereabouts]
    for number, thread in enumerate(group.threads):
        if number:
            lines.append(f"  {ANOTHER_THREAD}")
        for frame in thread:
            lines.append(f"    {frame}")
            if frame.is_users and frame.source:
                lines.append(f"      {frame.source}")
    if not group.threads:
        lines.append(f"    {NO_ANSWER}")
    return "\n".join(lines)


def _threads(text: str) -> list[list[Frame]]:
    """Parses a process's threads, and leaves out those that run only Ray's code."""
    dumps = map(_FRAME.findall, reversed(text.strip("\n").split("\n\n")))
    threads = [[Frame(*frame) for frame in frames] for frames in dumps if frames]
    return threads[:1] + [
        thread
        for thread in threads[1:]
        if not all(_HOUSEKEEPING.search(frame.path) for frame in thread)
    ]


def _name(stack: Stack, *, has_nodes: bool) -> str:
    if stack.command.startswith("ray::"):
        name = stack.command.removeprefix("ray::").replace("IDLE", "Idle worker")
    elif stack.rank is not None:
        name = f"Rank {stack.rank}"
    elif "rayjob_ranks" in stack.command:
        name = "Launcher"
    else:
        name = re.sub(r"^\S*/", "", stack.command)
    node = f" on {stack.node}" if has_nodes else ""
    return f"{shorten(name, 50)} (pid {stack.pid}{node})"
