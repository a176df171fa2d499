"""Decides from the cluster's records whether a job failed for the loss of a node."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayjob_widgets.backends.base import ClusterView
from rayjob_widgets.diagnosis.deaths import reports_a_death
from rayjob_widgets.diagnosis.node_loss import LossSigns
from rayjob_widgets.model.nodes import Fate, Node, NodeLoss, Role
from rayjob_widgets.model.vitals import Rank
from rayjob_widgets.model.workers import Driver, Worker

# A job can fail at once, and Ray declares its node dead only after missed heartbeats.
VERDICT_DELAY = timedelta(seconds=120)
# A node that is shut down or removed says so first.
_DELAYS = {Fate.SHUT_DOWN: timedelta(seconds=1), Fate.REMOVED: timedelta()}
# A loss that the error does not name counts only if it came this shortly before.
_RECENTLY = timedelta(seconds=120)
_MOST_PROBES = 32
_TRAIN_WORKER = "RayTrainWorker"


@dataclass(frozen=True)
class _Suspect:
    """A process or an object of the job that was on a node."""

    node_id: str | None
    role: Role
    rank: int | None = None
    name: str | None = None
    # Whether it can explain the failure however long before that its node was lost.
    is_certain: bool = True


@dataclass(frozen=True)
class LossInquiry:
    view: ClusterView
    driver: Driver
    # The ranks of a distributed job.
    ranks: Sequence[Rank]
    signs: LossSigns | None
    started_at: datetime
    ended_at: datetime

    async def find(self, nodes: Mapping[str, Node], *, probes: bool) -> NodeLoss | None:
        """Returns the loss that explains the failure. With ``probes``, live nodes are asked too."""
        suspects = [suspect for suspect in await self._suspects(nodes) if suspect.node_id in nodes]
        fates = {
            node.id: node.fate
            for suspect in suspects
            if (node := nodes[suspect.node_id or ""]).fate and self._is_in_time(node, suspect)
        }
        if not fates and probes and self.signs:
            silent = await self._unresponsive(suspects, nodes)
            fates = dict.fromkeys(silent, Fate.UNRESPONSIVE)
        if not (lost := [suspect for suspect in suspects if suspect.node_id in fates]):
            return None
        first = min(lost, key=lambda suspect: list(Role).index(suspect.role))
        alike = [
            other for other in lost if (other.node_id, other.role) == (first.node_id, first.role)
        ]
        node = nodes[first.node_id or ""]
        return NodeLoss(
            fates[node.id],
            first.role,
            node.name,
            node.id,
            ranks=tuple(sorted({other.rank for other in alike if other.rank is not None})),
            names=tuple(sorted({other.name for other in alike if other.name})),
            other_nodes=len(fates) - 1,
        )

    def _is_in_time(self, node: Node, suspect: _Suspect) -> bool:
        """Whether the node was lost in time to be the cause, and not just after the job's end."""
        if node.fate is None or node.ended_at is None:
            return False
        delay = _DELAYS.get(node.fate, VERDICT_DELAY) if self.signs else timedelta()
        earliest = self.started_at if suspect.is_certain else self.ended_at - _RECENTLY
        return earliest <= node.ended_at <= self.ended_at + delay

    async def _suspects(self, nodes: Mapping[str, Node]) -> list[_Suspect]:
        signs = self.signs
        stated = signs.stated_loss if signs else None
        # A job that was still being set up has no node on record.
        setting_up_on = stated.node_id if stated and stated.role is Role.DRIVER else None
        suspects = [_Suspect(self.driver.node_id or setting_up_on, Role.DRIVER)]
        reported = stated.ranks if stated else ()
        lost_first = sorted(self.ranks, key=lambda rank: rank.rank not in reported)
        suspects += [_Suspect(r.node_id, Role.RANK, r.rank) for r in lost_first if r.exit_code != 0]
        if signs and self.driver.ray_job_id and not (self.ranks or setting_up_on):
            suspects += await self._workers(signs, self.driver.ray_job_id, nodes)
        return suspects

    async def _workers(
        self, signs: LossSigns, job: str, nodes: Mapping[str, Node]
    ) -> list[_Suspect]:
        if signs.has_lost_an_object:
            finished = await self.view.tasks(job, "FINISHED")
            return [_Suspect(task.node_id, Role.OBJECT) for task in finished.workers]
        living, dead, failed = await asyncio.gather(
            self.view.actors(job, "LIVING"),
            self.view.actors(job, "DEAD"),
            self.view.tasks(job, "FAILED"),
        )
        actors = {actor.actor_id: actor for actor in [*living.workers, *dead.workers]}
        broken = [
            actors.get(worker.actor_id, worker) if worker.actor_id else worker
            for worker in [*dead.workers, *failed.workers]
            if worker.was_lost or reports_a_death(worker.note)
        ]
        actor_ids, node_ids = signs.actor_ids, signs.node_ids
        named = [worker for worker in [*actors.values(), *broken] if worker.actor_id in actor_ids]
        named += [worker for worker in broken if worker.node_id in node_ids]
        suspects = [
            suspect
            for worker in named or broken
            for suspect in _suspects_of(worker, signs, nodes, is_certain=bool(named))
        ]
        # Ray may not have a task's record yet.
        return suspects + [_Suspect(node_id, Role.TASK) for node_id in node_ids]

    async def _unresponsive(self, suspects: list[_Suspect], nodes: Mapping[str, Node]) -> list[str]:
        """Returns the nodes that do not answer. If the head does not either, the fault is ours."""
        heads = [node.id for node in nodes.values() if node.is_head and not node.fate]
        suspect_nodes = dict.fromkeys(nodes[suspect.node_id or ""] for suspect in suspects)
        asked = [node.id for node in suspect_nodes if not (node.fate or node.is_head)][
            :_MOST_PROBES
        ]
        if not (heads and asked):
            return []
        head, *answers = await asyncio.gather(*map(self.view.is_responsive, [heads[0], *asked]))
        return [node for node, answer in zip(asked, answers, strict=True) if head and not answer]


def _suspects_of(
    worker: Worker, signs: LossSigns, nodes: Mapping[str, Node], *, is_certain: bool
) -> list[_Suspect]:
    if not worker.name.startswith(_TRAIN_WORKER):
        role = Role.ACTOR if worker.kind == "Actor" else Role.TASK
        return [_Suspect(worker.node_id, role, name=worker.name, is_certain=is_certain)]
    node = nodes.get(worker.node_id or "")
    ranks: list[int | None] = [rank for rank, ip in signs.train_workers if node and ip == node.ip]
    return [
        _Suspect(worker.node_id, Role.TRAIN_WORKER, rank, is_certain=is_certain)
        for rank in ranks or [None]
    ]
