"""Jobs as RayJob resources in one namespace."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    suppress,
)
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from rayjob_widgets.backends.base import FallbackLog, PendingStop, Progress
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.kuberay import (
    endings,
    job_secrets,
    job_state,
    pod_log,
    stopping,
    wait_reason,
)
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.dashboard_log import DashboardLog
from rayjob_widgets.backends.kuberay.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.backends.kuberay.stored_spec import request_in
from rayjob_widgets.backends.kuberay.submission import Submitter, with_upload_step
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.wait_reason import setup_reason
from rayjob_widgets.errors import (
    JobActiveError,
    JobNotFoundError,
    LogGoneError,
    RayJobError,
)
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.status import JobStatus, Phase, attempt_of

_DASHBOARD_TIMEOUT_SECONDS = 2


class KubeRayBackend:
    is_ephemeral = False
    poll_seconds = 3.0
    stop_may_remove_log = True

    def __init__(self, api: KubeApi, verify: Verify) -> None:
        self.api = api
        self.address = f"{api.login.server}/namespaces/{api.namespace}"
        self.dashboards = Dashboards(api, verify)
        self._asked_ray_to_stop: set[str] = set()
        self.submitter = Submitter(api, self.dashboards, self.address)
        self._log = DashboardLog(self.dashboards)

    async def submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement | None = None
    ) -> JobStatus:
        return await self.submitter.submit(spec, base, progress, placement or Placement())

    async def rerun(self, job_id: str, progress: Progress) -> JobStatus:
        return await self.submitter.submit_copy(await self._rayjob(job_id), progress)

    async def status(self, job_id: str) -> JobStatus:
        try:
            rayjob = await self._rayjob(job_id)
        except JobNotFoundError:
            if ending := endings.recall(self.address, job_id):
                return ending
            raise
        await job_secrets.look_up(self.api, rayjob)
        status = self._status_of(rayjob)
        if status.raw.get("jobStatus") in {"PENDING", "RUNNING"} and not status.phase.is_final:
            return await self._with_rays_reason(status, rayjob)
        return with_upload_step(await wait_reason.with_wait_reason(self.api, status))

    async def secrets(self, status: JobStatus) -> list[str]:
        if (known := job_secrets.recall(status.raw["uid"])) is not None:
            return known
        try:
            return await job_secrets.look_up(self.api, await self._rayjob(status.job_id))
        except JobNotFoundError:
            raise LogGoneError("The RayJob is gone.") from None

    async def statuses(self) -> list[JobStatus]:
        rayjobs = await self.api.list("rayjobs")
        rayjobs.sort(key=lambda rayjob: rayjob["metadata"]["creationTimestamp"], reverse=True)
        return await asyncio.to_thread(lambda: [self._status_of(each) for each in rayjobs])

    def changes(self, job_id: str) -> AsyncGenerator[None, None]:
        return self.api.watch("rayjobs", job_id)

    async def spec_of(self, job_id: str) -> JobSpec:
        rayjob = await self._rayjob(job_id)
        secret = await job_secrets.owned_secret(self.api, rayjob)
        return job_info.spec_of(request_in(rayjob, secret))

    def stop_warning(self, status: JobStatus) -> str:
        return stopping.warning(status)

    async def stop(self, job_id: str) -> PendingStop | None:
        if (status := await self.status(job_id)).phase.is_final:
            return None
        uid = status.raw["uid"]
        may_ask_ray = uid not in self._asked_ray_to_stop
        pending = await stopping.stop(self.api, self.dashboards, status, may_ask_ray=may_ask_ray)
        self._asked_ray_to_stop.add(uid)
        if pending is stopping.BY_DELETION:
            endings.remember(status, Phase.STOPPED, "Stopped on request, by deleting the RayJob.")
        return pending

    def can_suspend(self, status: JobStatus) -> bool:
        return stopping.can_suspend(status)

    async def set_suspended(self, job_id: str, is_suspended: bool) -> None:
        await self.api.patch("rayjobs", job_id, {"spec": {"suspend": is_suspended}})

    async def delete(self, job_id: str, *, even_if_active: bool = False) -> None:
        status = await self.status(job_id)
        if not (even_if_active or status.phase.is_final or status.phase is Phase.SUSPENDED):
            raise JobActiveError(f"Job {job_id!r} has not ended. Stop it first.")
        with suppress(NoSuchObjectError):
            await self.api.delete("rayjobs", job_id, status.raw["uid"])
        endings.forget(self.address, job_id)

    async def ray(self, cluster: str | None) -> RayBackend:
        return await self.dashboards.find(cluster)

    def has_log(self, status: JobStatus) -> bool:
        is_running = status.raw.get("jobDeploymentStatus") == "Running"
        has_reached_ray = attempt_of(status) is not None and "jobStatus" in status.raw
        return has_reached_ray and (is_running or status.phase.is_final)

    def read_log(
        self, status: JobStatus, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self._log.read(status, lines)

    def replay_log(self, status: JobStatus, *, follow: bool) -> AsyncGenerator[bytes, None]:
        return self._log.replay(status, follow=follow)

    def fallback_log(
        self, status: JobStatus, *, follow: bool
    ) -> AbstractAsyncContextManager[FallbackLog]:
        return pod_log.open_log(self.api, status, follow=follow)

    def job_url(self, status: JobStatus) -> str | None:
        link = self.dashboards.links.get(status.cluster or "")
        if not link or (status.phase.is_final and job_state.has_own_cluster(status)):
            return None
        return f"{link}/#/jobs/{quote(status.submission_id or '', safe='')}"

    def client_code(self) -> str:
        return f"rayjob_widgets.KubeRayClient(namespace={self.api.namespace!r})"

    async def _rayjob(self, job_id: str) -> Json:
        try:
            return await self.api.get("rayjobs", job_id)
        except NoSuchObjectError:
            raise JobNotFoundError(
                f"The namespace {self.api.namespace} has no RayJob {job_id!r}. "
                "client.jobs() lists those it has."
            ) from None

    async def _with_rays_reason(self, status: JobStatus, rayjob: Json) -> JobStatus:
        if status.phase not in {Phase.STARTING, Phase.RUNNING}:
            return await wait_reason.with_wait_reason(self.api, status)
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(_DASHBOARD_TIMEOUT_SECONDS):
                ray = await self.ray(status.cluster)
                inner = await ray.status(status.submission_id or "")
            if inner.phase is status.phase:
                ray_id = {key: inner.raw[key] for key in inner.raw.keys() & {"job_id"}}
                return replace(status, reason=inner.reason, raw={**status.raw, **ray_id})
        if status.phase is Phase.STARTING and status.raw["jobDeploymentStatus"] == "Running":
            shown = job_info.masked(request_in(rayjob, None))
            return replace(status, reason=setup_reason(shown["runtime_env"], None))
        return status

    def _status_of(self, rayjob: Json) -> JobStatus:
        return job_state.status_of(
            rayjob, self.address, job_secrets.recall(rayjob["metadata"]["uid"])
        )
