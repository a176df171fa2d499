"""Jobs on a Ray cluster that is reached through its dashboard."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self
from urllib.parse import quote

from rayjob_widgets.backends.base import FallbackLog, PendingStop, Progress
from rayjob_widgets.backends.ray import job_info, log_routes
from rayjob_widgets.backends.ray.cluster_state import ClusterState
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.submission import Submitter
from rayjob_widgets.backends.ray.wait_reason import with_wait_reason
from rayjob_widgets.errors import JobNotFoundError, LogGoneError, RayJobError
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.masking import mask_data
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.status import JobStatus

STOP_TIMEOUT_SECONDS = 10.0
_SETTLING_SECONDS = 3.0


class RayBackend:
    poll_seconds = 1.0
    stop_may_remove_log = False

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
        self.state = ClusterState(dashboard)
        self._dashboard = dashboard
        self._default_env = default_env or {}
        self._ended: dict[tuple[str, int], JobStatus] = {}
        self._secrets: dict[str, list[str]] = {}
        self.submitter = Submitter(self.api, self._default_env)

    async def submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement | None = None
    ) -> JobStatus:
        return await self._explained(await self.submitter.submit(spec, base, progress))

    async def rerun(self, job_id: str, progress: Progress) -> JobStatus:
        return await self.submit(await self.spec_of(job_id), Path.cwd(), progress)

    async def status(self, job_id: str) -> JobStatus:
        return await self._explained(await self.api.info(job_id))

    async def secrets(self, status: JobStatus) -> list[str]:
        if status.job_id not in self._secrets:
            try:
                await self.status(status.job_id)
            except JobNotFoundError:
                raise LogGoneError("The cluster no longer knows this job.") from None
        return self._secrets[status.job_id]

    async def statuses(self) -> list[JobStatus]:
        infos = [info for info in await self.api.infos() if info.get("submission_id")]
        infos.sort(key=lambda info: info.get("start_time") or 0, reverse=True)
        return await asyncio.to_thread(self._listed, infos)

    async def changes(self, job_id: str) -> AsyncGenerator[None, None]:
        yield  # Ray cannot be watched, so this is the only one.

    async def spec_of(self, job_id: str) -> JobSpec:
        info = await self.api.info(job_id)
        variables = (info.get("runtime_env") or {}).get("env_vars") or {}
        for name, value in self._default_env.items():  # These are ours, not the user's.
            if variables.get(name) == value:
                del variables[name]
        return job_info.spec_of(info)

    def stop_warning(self, status: JobStatus) -> str:
        return "Its work in progress is lost."

    async def stop(self, job_id: str) -> PendingStop | None:
        if not await self.api.stop(job_id):
            return None
        return PendingStop(
            "Waiting for Ray to confirm the stop.",
            "Ray accepted the stop but has not acted on it. A job that has not "
            "started stops only once it starts, or fails at Ray's start time limit.",
            STOP_TIMEOUT_SECONDS,
        )

    def can_suspend(self, status: JobStatus) -> bool:
        return False

    async def set_suspended(self, job_id: str, is_suspended: bool) -> None:
        raise RayJobError("Ray cannot suspend a job. Stop it, and submit it again later.")

    async def delete(self, job_id: str) -> None:
        # Ray watches a job for a moment after its end, and would bring it back as FAILED.
        if ended := (await self.api.info(job_id)).get("end_time"):
            await asyncio.sleep(
                min(ended / 1000 + _SETTLING_SECONDS - time.time(), _SETTLING_SECONDS)
            )
        await self.api.delete(job_id)

    async def ray(self, cluster: str | None) -> Self:
        return self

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

    def fallback_log(
        self, status: JobStatus, *, follow: bool
    ) -> AbstractAsyncContextManager[FallbackLog]:
        raise LogGoneError("Ray keeps no second copy of a log.")

    def job_url(self, status: JobStatus) -> str | None:
        return f"{self.address}/#/jobs/{quote(status.job_id, safe='')}"

    def client_code(self) -> str:
        return f"rayjob_widgets.RayJobClient({self.address!r})"

    def _listed(self, infos: list[job_info.JobInfo]) -> list[JobStatus]:
        """Most jobs in a long list have ended, and need not be read again."""
        listed = {}
        for info in infos:
            key = (info["submission_id"], info.get("start_time") or 0)
            listed[key] = self._ended.get(key) or job_info.status_of(info, self.address)
        self._ended = {key: status for key, status in listed.items() if status.phase.is_final}
        return list(listed.values())

    async def _explained(self, info: job_info.JobInfo) -> JobStatus:
        status = job_info.status_of(info, self.address)
        secrets = self._secrets[status.job_id] = job_info.secrets_of(info)
        runtime_env = mask_data(info.get("runtime_env") or {}, secrets)
        return await with_wait_reason(
            status, runtime_env, job_info.reservations_of(info), self.state
        )
