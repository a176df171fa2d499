"""Reads a Ray cluster's resources and demands. Each answer is cached for a few seconds."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal
from urllib.parse import quote, urlencode

from rayjob_widgets.backends.base import ActorState, TaskState
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.ray.cluster import node_records, roster
from rayjob_widgets.backends.ray.cluster.autoscaler_report import AutoscalerReport, parse_report
from rayjob_widgets.backends.ray.cluster.work_meter import TaskMeter, dataset_progress
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.jobs_api import job_route
from rayjob_widgets.backends.ray.stack_jobs import StackJobs
from rayjob_widgets.model.errors import RayJobError, UnreachableError
from rayjob_widgets.model.nodes import Node
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.workers import Driver, Roster, StackAnswers, Worker
from rayjob_widgets.remote.rayjob_runner.vitals.usage import Reading, node_readings, nodes_of_job
from rayjob_widgets.spec.cluster.capacity import Resources, Usage, WaitingGroup, WorkDone
from rayjob_widgets.tracing import ignoring

_FRESH_SECONDS = 4.0
_RETRY_SECONDS = 20.0
_TIMEOUT_SECONDS = 3.0
_NODES, _NODE_SUMMARY = "/api/v0/nodes?detail=1&limit=10000", "/nodes?view=summary"
_REPORT = "/api/cluster_status?format=1"
_LISTED, _WAITING_TASKS = 500, 50
_ODD_ANSWER = (LookupError, TypeError, ValueError, AttributeError, OverflowError)

_logger = logging.getLogger(__name__)


@dataclass
class _Answer:
    value: Any = None
    error: RayJobError | None = None
    received_at: float = -float("inf")
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class ClusterState:
    """A cluster's state. Methods that only add to a status return nothing if their route fails."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._answers: defaultdict[str, _Answer] = defaultdict(_Answer)
        self._meters: defaultdict[str, TaskMeter] = defaultdict(TaskMeter)
        self._stack_jobs = StackJobs(dashboard)
        self._host_names: dict[str, str] = {}

    async def usage(self) -> Usage:
        report = _report(await self._require(_REPORT))
        return report.usage if report else {}

    async def nodes(self) -> list[Resources]:
        nodes = _rows(await self._ask(_NODES))
        return [node.get("resources_total") or {} for node in nodes if node.get("state") == "ALIVE"]

    async def node_records(self) -> dict[str, Node]:
        try:
            rows = _rows(await self._require(_NODES))
            if rows[1:] and any(row["node_id"] not in self._host_names for row in rows):
                await self._learn_host_names(rows)
            nodes = [node_records.node(row, self._host_names) for row in rows]
        except _ODD_ANSWER:
            raise RayJobError("Ray's list of nodes is not as this release knows it.") from None
        return {node.id: node for node in nodes}

    async def node_names(self) -> dict[str, str]:
        try:
            nodes = await self.node_records()
        except RayJobError as error:
            _logger.debug("The nodes cannot be named: %s", error)
            return {}
        return {node.id: node.name for node in nodes.values()} if len(nodes) > 1 else {}

    async def _learn_host_names(self, rows: list[dict[str, Any]]) -> None:
        try:
            names = node_records.host_names(await self._ask(_NODE_SUMMARY))
        except _ODD_ANSWER as error:
            _logger.debug("Nodes go by their addresses, for want of their names: %r", error)
            return
        # The summary forgets old nodes, and would else be asked for them again and again.
        dead = {row["node_id"]: "" for row in rows if row["state"] == "DEAD"}
        self._host_names = dead | self._host_names | names

    async def is_responsive(self, node_id: str) -> bool:
        query = urlencode({"node_id": node_id, "glob": "none", "timeout": int(_TIMEOUT_SECONDS)})
        return (await self._request(f"/api/v0/logs?{query}"))[1] is None

    async def driver(self, status: JobState) -> Driver:
        if status.attempt_node_id:
            return Driver(status.ray_job_id, status.attempt_node_id)
        if status.driver_node_id or not (status.is_rayjob and status.submission_id):
            return Driver(status.ray_job_id, status.driver_node_id)
        info = await self._require(job_route(status.submission_id))
        return Driver(info.get("job_id") or status.ray_job_id, info.get("driver_node_id"))

    async def python_version(self) -> str | None:
        return await self._metadata("pythonVersion")

    async def ray_version(self) -> str | None:
        return await self._metadata("rayVersion")

    async def _metadata(self, key: str) -> str | None:
        with ignoring(LookupError, TypeError):
            return str((await self._ask("/api/v0/cluster_metadata"))["data"][key])
        return None

    async def waiting_tasks(self, ray_job_id: str) -> list[Resources]:
        """Returns the resources needed by each of a job's tasks and actors that has no node."""
        report = _report(await self._ask(_REPORT))
        if report and not report.has_waiting_tasks:
            return []
        query = _filters(job_id=ray_job_id, state="PENDING_NODE_ASSIGNMENT")
        tasks = _rows(await self._ask(f"/api/v0/tasks?detail=1&limit={_WAITING_TASKS}&{query}"))
        return [task.get("required_resources") or {} for task in tasks]

    async def waiting_groups(self, ray_job_id: str) -> list[WaitingGroup]:
        """A job's placement groups that have no nodes yet, or have lost one."""
        report = _report(await self._ask(_REPORT))
        if report and not report.waiting_groups:
            return []
        query = f"{_filters(creator_job_id=ray_job_id)}&{_filters('!=', state='REMOVED')}"
        groups = _rows(await self._ask(f"/api/v0/placement_groups?detail=1&limit=1000&{query}"))
        waiting = [
            [bundle["unit_resources"] for bundle in group.get("bundles") or ()]
            for group in groups
            if group.get("state") in {"PENDING", "RESCHEDULING"}
        ]
        return [
            WaitingGroup(bundles, report.strategies_of(bundles) if report else [])
            for bundles in waiting
        ]

    async def readings(self, driver: Driver) -> list[Reading]:
        job = driver.ray_job_id
        try:
            nodes = nodes_of_job(await self._ask(_NODE_SUMMARY), job, driver.node_id)
            return [reading for node in nodes for reading in node_readings(node, job, None)]
        except _ODD_ANSWER as error:
            _logger.debug("The dashboard gave no figures of its nodes: %r", error)
            return []

    async def actors(self, ray_job_id: str, state: ActorState) -> Roster:
        by_state = _filters("=" if state == "DEAD" else "!=", state="DEAD")
        query = f"{_filters(job_id=ray_job_id)}&{by_state}"
        return await self._roster("actors", roster.actor, query)

    async def tasks(self, ray_job_id: str, state: TaskState) -> Roster:
        read = partial(roster.task, now=self._dashboard.clock.now().timestamp())
        return await self._roster("tasks", read, _filters(job_id=ray_job_id, state=state))

    async def worker_log(self, worker: Worker, stream: Literal["out", "err"], lines: int) -> bytes:
        return await roster.log_of(self._dashboard, worker, stream, lines)

    async def stacks(self, run: str) -> StackAnswers:
        rows = _rows(await self._ask(_NODES))
        nodes = [node["node_id"] for node in rows if node.get("state") == "ALIVE"]
        return await self._stack_jobs.collect(run, nodes if nodes[1:] else [])

    async def await_cleanup(self) -> None:
        await self._stack_jobs.await_removals()

    async def work_done(self, ray_job_id: str) -> WorkDone | None:
        answer = await self._ask(f"/api/data/datasets/{quote(ray_job_id, safe='')}")
        with ignoring(LookupError, TypeError):
            if datasets := answer and answer["datasets"]:
                return dataset_progress(datasets)  # Ray Data adds tasks as it goes.
            answer = await self._ask(f"/api/v0/tasks/summarize?{_filters(job_id=ray_job_id)}")
            return self._meters[ray_job_id].read(answer["data"]["result"])
        return None

    async def _roster(self, kind: str, read: Callable[[Any], Worker], query: str) -> Roster:
        answer = await self._require(f"/api/v0/{kind}?detail=1&limit={_LISTED}&{query}")
        try:
            workers = list(map(read, _rows(answer)))
            unlisted = max(answer["data"]["result"]["num_filtered"] - len(workers), 0)
        except _ODD_ANSWER:
            raise RayJobError(f"Ray's list of {kind} is not as this release knows it.") from None
        names = await self.node_names() if workers else {}
        named = [replace(worker, node_name=names.get(worker.node_id or "")) for worker in workers]
        return Roster(named, unlisted)

    async def _require(self, route: str) -> Any:
        answer = await self._answer(route, retry_seconds=_FRESH_SECONDS)
        if answer.error:
            raise answer.error.with_traceback(None)
        return answer.value

    async def _ask(self, route: str) -> Any:
        return (await self._answer(route, retry_seconds=_RETRY_SECONDS)).value

    async def _answer(self, route: str, *, retry_seconds: float) -> _Answer:
        for key, held in list(self._answers.items()):
            if loop_time() > held.received_at + _RETRY_SECONDS and not held.asking.locked():
                del self._answers[key]
        answer = self._answers[route]
        async with answer.asking:
            if loop_time() > answer.received_at + (
                retry_seconds if answer.error else _FRESH_SECONDS
            ):
                answer.value, answer.error = await self._request(route)
                answer.received_at = loop_time()
        return answer

    async def _request(self, route: str) -> tuple[Any, RayJobError | None]:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._dashboard.call("GET", route), None
        except TimeoutError:
            _logger.debug("%s gave no answer in %s s", route, _TIMEOUT_SECONDS)
            return None, UnreachableError(f"{self._dashboard.address} is slow to answer.")
        except RayJobError as error:
            return None, error


def _filters(predicate: str = "=", /, **wanted: str) -> str:
    """The query by which Ray's state API selects rows."""
    return "&".join(
        urlencode({"filter_keys": key, "filter_predicates": predicate, "filter_values": value})
        for key, value in wanted.items()
    )


def _report(answer: Any) -> AutoscalerReport | None:
    with ignoring(LookupError, TypeError):
        return parse_report(answer["data"]["clusterStatus"])
    return None


def _rows(answer: Any) -> list[dict[str, Any]]:
    with ignoring(LookupError, TypeError):
        return list(answer["data"]["result"]["result"])
    return []
