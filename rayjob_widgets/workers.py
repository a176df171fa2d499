"""The processes of a job, as plain data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Worker:
    """An actor, a rank or a task."""

    kind: Literal["Actor", "Rank", "Task"]
    name: str
    state: str
    pid: int | None = None
    node_id: str | None = None
    actor_id: str | None = None
    # How long a task has run.
    seconds: float | None = None
    # What it is doing, or why it has ended.
    note: str = ""
    has_failed: bool = False
    # The resources of an actor that has no process yet.
    needs: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} (pid {self.pid})" if self.pid else self.name


@dataclass(frozen=True)
class Roster:
    workers: list[Worker]
    # Whether Ray has more than it was asked for, or than it gives.
    is_cut: bool = False


@dataclass(frozen=True)
class Stack:
    pid: int
    node: str
    command: str
    rank: int | None
    # Each thread's frames, as faulthandler writes them. It is empty if the process did not answer.
    text: str
