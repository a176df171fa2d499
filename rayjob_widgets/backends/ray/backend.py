"""Jobs on a Ray cluster that is reached through its dashboard."""

import asyncio
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from rayjob_widgets.backends.base import (
    SAVING,
    Backend,
    OnSending,
    PendingStop,
    Progress,
    Submission,
    stop_effect,
)
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.packing import resubmission
from rayjob_widgets.backends.ray import attempts, job_info
from rayjob_widgets.backends.ray.cluster.cluster_state import ClusterState
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.known_jobs import KnownJobs
from rayjob_widgets.backends.ray.log_routes import RayLogRoutes
from rayjob_widgets.backends.ray.submission import DashboardSubmitter
from rayjob_widgets.backends.ray.wait_reason import with_wait_reason
from rayjob_widgets.model.errors import JobActiveError, JobNotFoundError
from rayjob_widgets.model.state import JobState, RayState
from rayjob_widgets.remote.rayjob_runner.protocol import PIP_CACHE
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec.job_files import uploads_in
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import cache_folder

STOP_TIMEOUT_SECONDS = 10.0
_SETTLING_SECONDS = 3.0


@dataclass(unsafe_hash=True)
class RayEndpoint:
    dashboard: Dashboard = field(compare=False)
    is_ephemeral: bool = False
    # Variables that each job gets unless it sets them.
    default_env: Mapping[str, str] = field(default_factory=dict, compare=False)
    address: str = field(init=False)
    _identity: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.address, self._identity = self.dashboard.address, self.dashboard.identity

    def open(self, sibling: Backend | None) -> "RayBackend":
        return RayBackend(self)

    def client_code(self) -> str:
        if self.is_ephemeral:
            return "rw.LocalCluster.shared().client()"
        return f"rw.RayJobClient({self.address!r})"


class RayBackend:
    poll_seconds = 1.0
    kuberay = None

    def __init__(self, endpoint: RayEndpoint) -> None:
        self.endpoint = endpoint
        self.clock = endpoint.dashboard.clock
        self.api = JobsApi(endpoint.dashboard)
        self._known_jobs = KnownJobs(self.api)
        self.logs = RayLogRoutes(endpoint.dashboard, self._known_jobs)
        # A local cluster's own folder goes with it.
        pip_cache = str(cache_folder().absolute() / "pip") if endpoint.is_ephemeral else PIP_CACHE
        self.submitter = DashboardSubmitter(self.api, self.logs, endpoint.default_env, pip_cache)
        self._state = ClusterState(endpoint.dashboard)
        self._ended: dict[tuple[str, int], JobState] = {}

    async def check(self) -> None:
        await self.api.version()

    async def sign_in(self, token: str) -> None:
        self.endpoint.dashboard.sign_in(token)
        self._state = ClusterState(self.endpoint.dashboard)

    async def submit(self, submission: Submission) -> JobState:
        asked_at = loop_time()
        info, is_new = await self.submitter.submit(submission)
        if is_new:
            self.clock.observe_creation(self._status_of(info).started_at, asked_at)
        return await self.explained(info)

    async def has_files(self, status: JobState) -> bool:
        packages = uploads_in((await self.api.info(status.job_id)).get("runtime_env") or {})
        return all([await self.api.has_package(name) for name in packages])

    async def rerun(self, status: JobState, progress: Progress, on_sending: OnSending) -> JobState:
        spec = await self.spec_of(status)
        return await self.submit(await resubmission(spec, None, progress, on_sending))

    async def status(self, job_id: str, known: JobState | None = None) -> JobState:
        return await self.explained(await self.api.info(job_id))

    def is_listed(self, status: JobState) -> bool:
        """Whether Ray lists the job. It does not list a driver that `ray.init()` started."""
        return bool(status.submission_id) or not status.is_confirmed

    async def statuses(self) -> list[JobState]:
        infos = [info for info in await self.api.infos() if info.get("submission_id")]
        tried, infos = attempts.by_job(infos), job_info.users_jobs(infos)
        infos.sort(key=lambda info: info.get("start_time") or 0, reverse=True)
        statuses = await asyncio.to_thread(self._listed, infos)
        statuses = [
            attempts.with_attempt(status, attempts.latest_of(status, tried))
            if attempts.has_attempts(info)
            else status
            for status, info in zip(statuses, infos, strict=True)
        ]
        self._known_jobs.remember_listed(list(zip(statuses, infos, strict=True)))
        return statuses

    async def explain(self, status: JobState) -> JobState:
        if status.phase.is_final:
            return status
        return await self.explained(await self._known_jobs.info(status))

    async def spec_of(self, status: JobState) -> JobSpec:
        info = await self._known_jobs.info(status)
        runtime_env = dict(info.get("runtime_env") or {})
        if variables := runtime_env.get("env_vars"):
            ours = self.endpoint.default_env.items()
            runtime_env["env_vars"] = dict(pair for pair in variables.items() if pair not in ours)
        return job_info.spec_of({**info, "runtime_env": runtime_env})

    def stop_warning(self, status: JobState) -> str:
        return stop_effect(status)

    async def stop(self, status: JobState) -> PendingStop | None:
        if not await self.api.stop(status.job_id):
            return None
        if status.checkpoints and status.ray_state is RayState.RUNNING:
            return SAVING
        return PendingStop(
            "Waiting for Ray to confirm the stop.",
            "Ray accepted the stop but has not acted on it. A job that has not "
            "started is stopped once it starts, or fails at Ray's start time limit.",
            STOP_TIMEOUT_SECONDS,
            is_early=status.ray_state is RayState.PENDING,
        )

    async def delete(self, status: JobState) -> None:
        # Ray watches a job for a moment after its end, and would bring it back as FAILED.
        if status.ended_at:
            since_end = (self.clock.now() - status.ended_at).total_seconds()
            await asyncio.sleep(_SETTLING_SECONDS - max(since_end, 0))
        is_coordinator = attempts.has_attempts(await self._known_jobs.info(status))
        await self.api.delete(status.job_id)
        if is_coordinator:
            for info in attempts.by_job(await self.api.infos()).get(attempts.folder_of(status), ()):
                with ignoring(JobActiveError, JobNotFoundError):
                    await self.api.delete(info["submission_id"])

    async def cluster_view(self, cluster: str | None) -> ClusterState:
        return self._state

    def job_url(self, status: JobState) -> str | None:
        return f"{self.endpoint.address}/#/jobs/{quote(status.job_id, safe='')}"

    def _status_of(self, info: JobInfo) -> JobState:
        return job_info.status_of(info, self.endpoint.address, self.clock.now())

    def _listed(self, infos: list[JobInfo]) -> list[JobState]:
        """Returns the statuses of a list, reusing those of ended jobs, which are most of them."""
        keys = [(info["submission_id"], info.get("start_time") or 0) for info in infos]
        listed = [
            self._ended.get(key) or self._status_of(info)
            for key, info in zip(keys, infos, strict=True)
        ]
        self._ended = {
            key: status for key, status in zip(keys, listed, strict=True) if status.has_ended
        }
        return listed

    async def explained(self, info: JobInfo) -> JobState:
        status = self._status_of(info)
        self._known_jobs.remember(status, info)
        if attempts.has_attempts(info):
            attempt = await attempts.present_attempt(status, self.api, self.logs)
            status = attempts.with_attempt(status, attempt)
        if status.phase.is_final:
            return status
        runtime_env = mask_data(info.get("runtime_env") or {}, job_info.secrets_of(info))
        status = await with_wait_reason(
            status, runtime_env, job_info.reservations_of(info), self._state
        )
        return attempts.with_restart_reason(status)
