"""Jobs on a Ray cluster that is reached through its dashboard."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from urllib.parse import quote

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.ray import job_info, log_routes
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.submission import Submitter
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import JobStatus


class RayBackend:
    def __init__(
        self,
        dashboard: Dashboard,
        *,
        default_env: Mapping[str, str] | None = None,
        is_ephemeral: bool = False,
    ) -> None:
        self.address = dashboard.address
        self.is_ephemeral = is_ephemeral
        self.api = JobsApi(dashboard)
        self._dashboard = dashboard
        self._submitter = Submitter(self.api, default_env or {})

    async def submit(self, spec: JobSpec, base: Path, progress: Progress) -> JobStatus:
        return job_info.status_of(await self._submitter.submit(spec, base, progress), self.address)

    async def status(self, job_id: str) -> JobStatus:
        return job_info.status_of(await self.api.info(job_id), self.address)

    async def statuses(self) -> list[JobStatus]:
        infos = [info for info in await self.api.infos() if info.get("submission_id")]
        infos.sort(key=lambda info: info.get("start_time") or 0, reverse=True)
        return [job_info.status_of(info, self.address) for info in infos]

    async def spec_of(self, job_id: str) -> JobSpec:
        return job_info.spec_of(await self.api.info(job_id))

    async def stop(self, job_id: str) -> bool:
        return await self.api.stop(job_id)

    async def delete(self, job_id: str) -> None:
        await self.api.delete(job_id)

    async def free_resources(self) -> dict[str, float]:
        answer = await self._dashboard.call("GET", "/api/cluster_status")
        try:
            usage = answer["data"]["clusterStatus"]["loadMetricsReport"]["usage"]
            return {name: total - used for name, (used, total) in usage.items()}
        except (LookupError, TypeError):  # Ray has no report in its first seconds.
            return {}

    async def has_live_node(self) -> bool:
        answer = await self._dashboard.call("GET", "/api/v0/nodes")
        return any(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"])

    def has_log(self, status: JobStatus) -> bool:
        return "driver_node_id" in status.raw

    def read_log(
        self, status: JobStatus, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return log_routes.read_file(self._dashboard, status, lines)

    def replay_log(self, status: JobStatus, *, follow: bool) -> AsyncGenerator[bytes, None]:
        return log_routes.replay(self._dashboard, status, follow=follow)

    def job_url(self, job_id: str) -> str | None:
        return f"{self.address}/#/jobs/{quote(job_id, safe='')}"

    def client_code(self) -> str:
        return f"rayjob_widgets.RayJobClient({self.address!r})"
