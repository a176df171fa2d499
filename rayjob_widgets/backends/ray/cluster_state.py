"""What a Ray cluster has, and what is asked of it. Each answer is shared for a few seconds."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.work_meter import TaskMeter, dataset_progress
from rayjob_widgets.errors import RayJobError, UnreachableError
from rayjob_widgets.spec.capacity import Resources, Usage, WorkDone

_FRESH_SECONDS = 4.0
_RETRY_SECONDS = 20.0
_TIMEOUT_SECONDS = 3.0


@dataclass
class _Answer:
    value: Any = None
    error: RayJobError | None = None
    received_at: float = -float("inf")
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class ClusterState:
    """Except for ``usage``, a route that fails or is closed to us returns nothing."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._answers: defaultdict[str, _Answer] = defaultdict(_Answer)
        self._meters: defaultdict[str, TaskMeter] = defaultdict(TaskMeter)

    async def usage(self) -> Usage:
        answer = await self._answer("/api/cluster_status", retry_seconds=_FRESH_SECONDS)
        if answer.error:
            raise answer.error.with_traceback(None)
        usage = _load(answer.value, "usage", {})
        return {name: (used, total) for name, (used, total) in usage.items()}

    async def nodes(self) -> list[Resources]:
        nodes = _rows(await self._ask("/api/v0/nodes?limit=10000"))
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
        if not _load(await self._ask("/api/cluster_status"), "resourceDemand", []):
            return []
        query = _filters(job_id=ray_job_id, state="PENDING_NODE_ASSIGNMENT")
        tasks = _rows(await self._ask(f"/api/v0/tasks?detail=1&limit=50&{query}"))
        return [task.get("required_resources") or {} for task in tasks]

    async def work_done(self, ray_job_id: str) -> WorkDone | None:
        answer = await self._ask(f"/api/data/datasets/{quote(ray_job_id, safe='')}")
        try:
            if datasets := answer and answer["datasets"]:
                return dataset_progress(datasets)  # Ray Data adds tasks as it goes.
            answer = await self._ask(f"/api/v0/tasks/summarize?{_filters(job_id=ray_job_id)}")
            return self._meters[ray_job_id].read(answer["data"]["result"])
        except (LookupError, TypeError):
            return None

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


def _filters(**wanted: str) -> str:
    """The query by which Ray's state API selects rows."""
    return "&".join(
        urlencode({"filter_keys": key, "filter_predicates": "=", "filter_values": value})
        for key, value in wanted.items()
    )


def _load(answer: Any, key: str, default: Any) -> Any:
    try:
        return answer["data"]["clusterStatus"]["loadMetricsReport"][key] or default
    except (LookupError, TypeError):  # Ray has no report in its first seconds.
        return default


def _rows(answer: Any) -> list[dict[str, Any]]:
    try:
        return list(answer["data"]["result"]["result"])
    except (LookupError, TypeError):
        return []
