"""What a Ray cluster has, and what is asked of it. Each answer is shared for a few seconds."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from urllib.parse import quote, urlencode

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.ray import roster
from rayjob_widgets.backends.ray.autoscaler_report import AutoscalerReport, parse_report
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.stack_jobs import StackJobs
from rayjob_widgets.backends.ray.work_meter import TaskMeter, dataset_progress
from rayjob_widgets.errors import RayJobError, UnreachableError
from rayjob_widgets.remote.rayjob_runner.usage import Reading, node_readings, nodes_of_job
from rayjob_widgets.spec.capacity import Resources, Usage, WaitingGroup, WorkDone
from rayjob_widgets.workers import Roster, Stack, Worker

_FRESH_SECONDS = 4.0
_RETRY_SECONDS = 20.0
_TIMEOUT_SECONDS = 3.0
_NODES, _NODE_SUMMARY = "/api/v0/nodes?limit=10000", "/nodes?view=summary"
_REPORT = "/api/cluster_status?format=1"
_LISTED = 100
_ODD_ANSWER = (LookupError, TypeError, ValueError, AttributeError)


@dataclass
class _Answer:
    value: Any = None
    error: RayJobError | None = None
    received_at: float = -float("inf")
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class ClusterState:
    """What only adds to a status returns nothing if its route fails or is closed to us."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._answers: defaultdict[str, _Answer] = defaultdict(_Answer)
        self._meters: defaultdict[str, TaskMeter] = defaultdict(TaskMeter)
        self._stack_jobs = StackJobs(dashboard)

    async def usage(self) -> Usage:
        report = _report(await self._require(_REPORT))
        return report.usage if report else {}

    async def nodes(self) -> list[Resources]:
        nodes = _rows(await self._ask(_NODES))
        return [node.get("resources_total") or {} for node in nodes if node.get("state") == "ALIVE"]

    async def python_version(self) -> str | None:
        return await self._metadata("pythonVersion")

    async def ray_version(self) -> str | None:
        return await self._metadata("rayVersion")

    async def _metadata(self, key: str) -> str | None:
        try:
            return str((await self._ask("/api/v0/cluster_metadata"))["data"][key])
        except (LookupError, TypeError):
            return None

    async def waiting_tasks(self, ray_job_id: str) -> list[Resources]:
        """What each of a job's tasks and actors needs that has no node yet."""
        report = _report(await self._ask(_REPORT))
        if report and not report.has_waiting_tasks:
            return []
        query = _filters(job_id=ray_job_id, state="PENDING_NODE_ASSIGNMENT")
        tasks = _rows(await self._ask(f"/api/v0/tasks?detail=1&limit={_LISTED}&{query}"))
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

    async def readings(self, ray_job_id: str | None, driver_node: str | None) -> list[Reading]:
        with suppress(*_ODD_ANSWER):
            nodes = nodes_of_job(await self._ask(_NODE_SUMMARY), ray_job_id, driver_node)
            return [each for node in nodes for each in node_readings(node, ray_job_id, None)]
        return []

    async def actors(self, ray_job_id: str) -> Roster:
        return await self._roster("actors", roster.actor, job_id=ray_job_id)

    async def tasks(self, ray_job_id: str, state: Literal["RUNNING", "FAILED"]) -> Roster:
        read = partial(roster.task, now=self._dashboard.clock.now().timestamp())
        return await self._roster("tasks", read, job_id=ray_job_id, state=state)

    async def worker_log(self, worker: Worker, stream: Literal["out", "err"], lines: int) -> bytes:
        return await roster.log_of(self._dashboard, worker, stream, lines)

    async def stacks(self, run: str) -> tuple[list[Stack], list[str]]:
        rows = _rows(await self._ask(_NODES))
        nodes = [node["node_id"] for node in rows if node.get("state") == "ALIVE"]
        return await self._stack_jobs.collect(run, nodes if nodes[1:] else [])

    async def work_done(self, ray_job_id: str) -> WorkDone | None:
        answer = await self._ask(f"/api/data/datasets/{quote(ray_job_id, safe='')}")
        try:
            if datasets := answer and answer["datasets"]:
                return dataset_progress(datasets)  # Ray Data adds tasks as it goes.
            answer = await self._ask(f"/api/v0/tasks/summarize?{_filters(job_id=ray_job_id)}")
            return self._meters[ray_job_id].read(answer["data"]["result"])
        except (LookupError, TypeError):
            return None

    async def _roster(self, kind: str, read: Callable[[Any], Worker], **wanted: str) -> Roster:
        answer = await self._require(
            f"/api/v0/{kind}?detail=1&limit={_LISTED}&{_filters(**wanted)}"
        )
        try:
            result, rows = answer["data"]["result"], _rows(answer)
            return Roster(list(map(read, rows)), result["num_filtered"] > len(rows))
        except _ODD_ANSWER:
            raise RayJobError(f"Ray's list of {kind} is not as this release knows it.") from None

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
    try:
        return parse_report(answer["data"]["clusterStatus"])
    except (LookupError, TypeError):
        return None


def _rows(answer: Any) -> list[dict[str, Any]]:
    try:
        return list(answer["data"]["result"]["result"])
    except (LookupError, TypeError):
        return []
