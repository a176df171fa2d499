"""Finds what a failed job's output says of a lost node, and puts a loss into words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rayjob_widgets.diagnosis.drawn_tracebacks import HEADER
from rayjob_widgets.diagnosis.tracebacks import Chain, own_lines
from rayjob_widgets.formatting import format_count, shorten
from rayjob_widgets.model.nodes import Fate, NodeLoss, Role
from rayjob_widgets.remote.rayjob_runner.attempts.signs import (
    LAST_LINES,
    LOST_OBJECT,
    LOST_OWNER,
    LOST_RANK,
    SUPERVISOR_DIED,
    TRAIN_FAILED,
    suggests_loss,
)

_NAMED = 4
_DEAD_NODE = re.compile(
    r"its node has died\. Node Id: (\w+)|is dead or unavailable\. Node IP: \S+, node ID: (\w+)"
)
_ADDRESS = re.compile(r"(?:\tip|Node IP): ([\w.:]{1,45})")
_ACTOR_ID = re.compile(r"(?:\tactor_id: |The actor |Actor\(\w{1,100}, )([0-9a-f]{32})\b")
_CLASS = re.compile(r"\tclass_name: (.+)")
# Ray Train describes a worker that has failed, and lists all workers as they start.
_FAILED_TRAIN_WORKER = re.compile(r"node_ip='([\w.:]{1,45})',[\s\S]{0,600}?world_rank=(\d{1,9})")
_TRAIN_WORKER = re.compile(r"- \(ip=([\w.:]{1,45}), pid=\d+\) world_rank=(\d{1,9})")
_FATES_IN_TEXT = {
    "node was terminated unexpectedly": Fate.DIED,
    "node was preempted": Fate.PREEMPTED,
    "node was terminated expectedly": Fate.SHUT_DOWN,
}

_HAPPENED = {
    Fate.DIED: "died",
    Fate.PREEMPTED: "was preempted",
    Fate.REMOVED: "was removed by the autoscaler",
    Fate.SHUT_DOWN: "was shut down",
    Fate.UNRESPONSIVE: "stopped answering",
    Fate.UNKNOWN: "was lost",
}
_CHECK_THE_NODE = "Run the job again. If this recurs, check the node's memory and its pod's events."
_NEXT_STEPS = {
    Fate.PREEMPTED: "Run the job again, from a checkpoint or on nodes that are not preemptible.",
    Fate.REMOVED: "Reserve a CPU for that work, so that its node counts as busy, and run it again.",
    Fate.SHUT_DOWN: "Its pod may have been deleted or evicted. Run the job again.",
}
_SAFEGUARDS = {
    Role.TRAIN_WORKER: "With FailureConfig(max_failures=...), Ray Train goes on by itself.",
    Role.ACTOR: "With max_restarts and max_task_retries, Ray starts an actor again by itself.",
    Role.TASK: "With max_retries, Ray runs a task again by itself.",
}


@dataclass(frozen=True)
class LossSigns:
    """A failure that a lost node could explain. ``account`` is the error that ended the job."""

    account: str
    # What the launcher of a distributed job has reported.
    lost_rank: NodeLoss | None = None
    # Each Ray Train worker's address, by its rank.
    train_workers: tuple[tuple[int, str], ...] = ()

    @property
    def node_ids(self) -> list[str]:
        return [actors or tasks for actors, tasks in _DEAD_NODE.findall(self.account)]

    @property
    def actor_ids(self) -> list[str]:
        """The ids of the lost actors. An actor that died with its owner does not count."""
        return [] if LOST_OWNER.search(self.account) else _ACTOR_ID.findall(self.account)

    @property
    def has_lost_an_object(self) -> bool:
        return bool(LOST_OBJECT.search(self.account))

    @property
    def stated_loss(self) -> NodeLoss | None:
        """The loss that the output itself states, without a request to the cluster."""
        if self.lost_rank:
            return self.lost_rank
        if not self.node_ids:
            return None
        fates = (fate for words, fate in _FATES_IN_TEXT.items() if words in self.account)
        found, actor = _ADDRESS.search(self.account), _CLASS.search(self.account)
        address = found[1] if found else None
        ranks = tuple(rank for rank, ip in self.train_workers if ip == address)
        if self.account.startswith(SUPERVISOR_DIED):
            role = Role.DRIVER
        elif ranks:
            role = Role.TRAIN_WORKER
        else:
            role = Role.ACTOR if actor else Role.TASK
        names = (actor[1],) if actor and role is Role.ACTOR else ()
        return NodeLoss(next(fates, Fate.UNKNOWN), role, address, self.node_ids[0], ranks, names)


def find_signs(output: str, exit_code: int | None, chain: Chain | None) -> LossSigns | None:
    """``output`` is the log's end, or Ray's message for a job with no exit code."""
    if exit_code is None:
        return LossSigns(output) if output.startswith(SUPERVISOR_DIED) else None
    if reported := LOST_RANK.search(output):
        rank, node_name, happened = reported.groups()
        fate = next((fate for fate in Fate if _HAPPENED[fate] == happened), Fate.UNKNOWN)
        return LossSigns("", NodeLoss(fate, Role.RANK, node_name, ranks=(int(rank),)))
    account = _last_error(output, chain)
    if not suggests_loss(account, exit_code):
        return None
    workers = [*_TRAIN_WORKER.findall(output), *_FAILED_TRAIN_WORKER.findall(account)]
    latest = {int(rank): ip for ip, rank in workers if TRAIN_FAILED in account}
    return LossSigns(account, train_workers=tuple(sorted(latest.items())))


def _last_error(output: str, chain: Chain | None) -> str:
    """Returns the text of the last error, since an earlier one may have been handled."""
    lines = own_lines(output)
    text = "\n".join(lines)
    starts = [text.rfind(TRAIN_FAILED)]
    if chain and chain.is_near_the_end:
        starts += [text.rfind(HEADER), text.rfind(chain.root.line)]
    if found := [start for start in starts if start >= 0]:
        return text[min(found) :]
    return "\n".join(lines[-(chain.lines_after if chain else LAST_LINES) :][-LAST_LINES:])


def describe_loss(loss: NodeLoss) -> str:
    sentences = [f"{what_happened(loss.node_name, loss.fate)}. It {_what_it_had(loss)}."]
    if loss.other_nodes:
        sentences.append(f"The job also lost {format_count(loss.other_nodes, 'other node')}.")
    sentences.append(_NEXT_STEPS.get(loss.fate, _CHECK_THE_NODE))
    return " ".join(filter(None, [*sentences, _SAFEGUARDS.get(loss.role)]))


def what_happened(node_name: str | None, fate: Fate) -> str:
    node = f"Node {shorten(node_name, 100)}" if node_name else "A node"
    return f"{node} {_HAPPENED[fate]}"


def _what_it_had(loss: NodeLoss) -> str:
    match loss.role:
        case Role.DRIVER:
            return "ran the job's driver"
        case Role.RANK:
            return f"ran {_listed('rank', loss.ranks)}"
        case Role.TRAIN_WORKER if loss.ranks:
            return f"ran Ray Train's {_listed('rank', loss.ranks)}"
        case Role.OBJECT:
            return "ran tasks whose results are probably those that were lost"
        case _ if loss.names:
            return f"ran the {_listed(loss.role, loss.names)}"
        case _:
            return f"ran one of the job's {loss.role.replace('train', 'Ray Train')}s"


def _listed(noun: str, members: Sequence[object]) -> str:
    words = [shorten(str(member), 60) for member in members[:_NAMED]]
    if len(members) > _NAMED:
        words.append(f"{len(members) - _NAMED} more")
    *others, last = words or ["?"]
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
