"""A cluster's nodes, and the loss of one, as plain data."""

import enum
from dataclasses import dataclass
from datetime import datetime


class Fate(enum.StrEnum):
    """How a node was lost."""

    DIED = "died"
    PREEMPTED = "preempted"
    # The autoscaler removed the node.
    REMOVED = "removed"
    SHUT_DOWN = "shut down"
    # Ray takes half a minute or more to declare such a node dead.
    UNRESPONSIVE = "unresponsive"
    UNKNOWN = "unknown"


class Role(enum.StrEnum):
    """What a job had on a node. The first that applies is the one to name."""

    DRIVER = "driver"
    RANK = "rank"
    TRAIN_WORKER = "train worker"
    ACTOR = "actor"
    TASK = "task"
    # The result of a task that had finished.
    OBJECT = "object"


@dataclass(frozen=True)
class Node:
    id: str
    ip: str
    # Its host name, or else its address.
    name: str
    is_head: bool = False
    # Both are None while Ray considers the node alive.
    fate: Fate | None = None
    ended_at: datetime | None = None


@dataclass(frozen=True)
class NodeLoss:
    """A lost node that caused a job's failure."""

    fate: Fate
    role: Role
    # Either is None if the cluster was gone, and the log did not tell.
    node_name: str | None = None
    node_id: str | None = None
    ranks: tuple[int, ...] = ()
    # The names of the job's actors or tasks on the node.
    names: tuple[str, ...] = ()
    # How many more of the job's nodes were lost with it.
    other_nodes: int = 0
