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
    # Whether Ray says that it ended with its node.
    was_lost: bool = False
    # The node is named only on a cluster of several nodes, where a pid alone is ambiguous.
    node_name: str | None = None

    @property
    def label(self) -> str:
        return process_label(self.name, self.pid, self.node_name)


def process_label(name: str, pid: int | None, node_name: str | None) -> str:
    parts = [f"pid {pid}" if pid else "", f"on {node_name}" if node_name else ""]
    place = " ".join(parts).strip()
    return f"{name} ({place})" if place else name


@dataclass(frozen=True)
class Driver:
    """Ray's ids for a job's driver. A RayJob's status has neither."""

    ray_job_id: str | None
    node_id: str | None


@dataclass(frozen=True)
class Roster:
    workers: list[Worker]
    # How many more workers match. Ray lists only those with the lowest ids.
    unlisted: int = 0


@dataclass(frozen=True)
class Stack:
    pid: int
    node: str
    command: str
    rank: int | None
    # Each thread's frames, as faulthandler writes them. It is empty if the process did not answer.
    text: str
    # None on a cluster of one node.
    node_id: str | None = None


@dataclass(frozen=True)
class StackAnswers:
    stacks: list[Stack]
    # The ids of the nodes that did not answer, and of those with too many processes to ask all.
    silent_nodes: list[str | None]
    crowded_nodes: list[str | None]
