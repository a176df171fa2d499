"""What a Ray cluster has, and what is asked of it. Each answer is shared for a few seconds."""

import asyncio
import time
from typing import Any
from urllib.parse import urlencode

from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.spec.capacity import Resources

_FRESH_SECONDS = 4.0
_TIMEOUT_SECONDS = 3.0


class ClusterState:
    """Except for ``usage``, a route that fails or is closed to us gives nothing."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._answers: dict[str, tuple[float, Any]] = {}

    async def usage(self) -> dict[str, tuple[float, float]]:
        """The used and the total amount of each resource."""
        answer = await self._dashboard.call("GET", "/api/cluster_status")
        return {name: (used, total) for name, (used, total) in _load(answer, "usage", {}).items()}

    async def nodes(self) -> list[Resources]:
        nodes = _rows(await self.ask("/api/v0/nodes?limit=10000"))
        return [node.get("resources_total") or {} for node in nodes if node.get("state") == "ALIVE"]

    async def waiting_tasks(self, ray_job_id: str) -> list[Resources]:
        """What each of a job's tasks and actors needs that has no node yet."""
        if not _load(await self.ask("/api/cluster_status"), "resourceDemand", []):
            return []
        query = filters(job_id=ray_job_id, state="PENDING_NODE_ASSIGNMENT")
        tasks = _rows(await self.ask(f"/api/v0/tasks?detail=1&limit=50&{query}"))
        return [task.get("required_resources") or {} for task in tasks]

    async def ask(self, route: str) -> Any:
        now = time.monotonic()
        self._answers = {key: held for key, held in self._answers.items() if held[0] > now}
        if route in self._answers:
            return self._answers[route][1]
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer, fresh_for = await self._dashboard.call("GET", route), _FRESH_SECONDS
        except (RayJobError, TimeoutError):
            answer, fresh_for = None, 5 * _FRESH_SECONDS
        self._answers[route] = time.monotonic() + fresh_for, answer
        return answer


def filters(**wanted: str) -> str:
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
