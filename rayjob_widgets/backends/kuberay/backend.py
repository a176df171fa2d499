"""Jobs as RayJob resources in one namespace."""

import asyncio
from collections.abc import AsyncGenerator, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from rayjob_widgets.backends.base import (
    Backend,
    ClusterView,
    OnSending,
    PendingStop,
    Progress,
    Submission,
)
from rayjob_widgets.backends.kuberay import rayjob_status, stopping
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.job_secrets import JobSecrets, owned_secret
from rayjob_widgets.backends.kuberay.log_routes import KubeRayLogRoutes
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.backends.kuberay.stored_spec import request_in
from rayjob_widgets.backends.kuberay.submission import Submitter
from rayjob_widgets.backends.kuberay.wait_reason import with_wait_reason
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.wait_reason import setup_reason
from rayjob_widgets.errors import (
    JobActiveError,
    JobNotFoundError,
    RayJobError,
    SignInExpiredError,
    UnauthorizedError,
)
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.state import Deployment, JobState, RayState
from rayjob_widgets.status import Phase

# Stands between the server and the namespace in an address.
NAMESPACE_PATH = "/namespaces/"
_DASHBOARD_TIMEOUT_SECONDS = 2


@dataclass(unsafe_hash=True)
class KubeRayEndpoint:
    api: KubeApi = field(compare=False)
    is_ephemeral: bool = field(default=False, init=False)
    address: str = field(init=False)
    _identity: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        login = self.api.login
        self.address, self._identity = (
            login.server + NAMESPACE_PATH + login.namespace,
            login.identity,
        )

    def open(self, sibling: Backend | None) -> "KubeRayBackend":
        memory = sibling.memory if isinstance(sibling, KubeRayBackend) else NamespaceMemory()
        return KubeRayBackend(self, memory)

    def client_code(self) -> str:
        server = f", server={self.api.login.server!r}" * self.api.has_own_sign_in
        return f"rayjob_widgets.KubeRayClient(namespace={self.api.namespace!r}{server})"


class KubeRayBackend:
    poll_seconds = 3.0
    stop_may_remove_log = True

    def __init__(self, endpoint: KubeRayEndpoint, memory: NamespaceMemory) -> None:
        self.endpoint, self.memory = endpoint, memory
        self.api = api = endpoint.api
        self.clock = api.clock
        self.dashboards = Dashboards(api, api.verify)
        self._secrets = JobSecrets(api, memory.secrets)
        self.submitter = Submitter(api, self.dashboards, self._secrets, memory, endpoint.address)
        self.logs = KubeRayLogRoutes(api, self.dashboards, self._secrets)
        self._asked_ray_to_stop: set[str] = set()

    async def check(self) -> None:
        await self.api.list("rayjobs", limit="1")

    def is_lack_of_a_right(self, error: UnauthorizedError) -> bool:
        return not isinstance(error, SignInExpiredError)

    async def sign_in(self, token: str) -> None:
        await asyncio.to_thread(self.api.sign_in, token)

    async def submit(self, submission: Submission) -> JobState:
        return await self.submitter.submit(submission)

    async def rerun(self, status: JobState, progress: Progress, on_sending: OnSending) -> JobState:
        return await self.submitter.submit_copy(await self._same_run(status), progress, on_sending)

    async def status(self, job_id: str) -> JobState:
        return await self._explained(await self._rayjob(job_id))

    async def statuses(self) -> list[JobState]:
        rayjobs = await self.api.list("rayjobs")
        rayjobs.sort(key=lambda rayjob: rayjob["metadata"]["creationTimestamp"], reverse=True)
        return await asyncio.to_thread(lambda: [self._status_of(each) for each in rayjobs])

    async def explain(self, status: JobState) -> JobState:
        return await self._explained(await self._same_run(status))

    def changes(self) -> AsyncGenerator[str | None, None]:
        return self.api.watch("rayjobs")

    def ending_of(self, status: JobState) -> JobState | None:
        return self.memory.endings.get(status.rayjob.uid)

    async def spec_of(self, status: JobState) -> JobSpec:
        rayjob = await self._same_run(status)
        return job_info.spec_of(request_in(rayjob, await owned_secret(self.api, rayjob)))

    def stop_warning(self, status: JobState) -> str:
        return stopping.warning(status)

    async def stop(self, status: JobState) -> PendingStop | None:
        if (status := self._status_of(await self._same_run(status))).phase.is_final:
            return None
        uid = status.rayjob.uid
        may_ask_ray = uid not in self._asked_ray_to_stop
        pending = await stopping.stop(self.api, self.dashboards, status, may_ask_ray=may_ask_ray)
        self._asked_ray_to_stop.add(uid)
        if pending is stopping.BY_DELETION:
            reason = "Stopped on request, by deleting the RayJob."
            ending = replace(status, phase=Phase.STOPPED, reason=reason, ended_at=self.clock.now())
            self.memory.endings[uid] = ending
        return pending

    def can_suspend(self, status: JobState) -> bool:
        return stopping.can_suspend(status)

    async def set_suspended(self, status: JobState, is_suspended: bool) -> None:
        await self.api.patch("rayjobs", status.job_id, {"spec": {"suspend": is_suspended}})

    async def delete(self, status: JobState, *, even_if_active: bool = False) -> None:
        if not (even_if_active or status.phase.is_final or status.phase is Phase.SUSPENDED):
            raise JobActiveError(f"Job {status.job_id!r} has not ended. Stop it first.")
        with suppress(NoSuchObjectError):
            await self.api.delete("rayjobs", status.job_id, status.rayjob.uid)

    async def cluster_view(self, cluster: str | None) -> ClusterView:
        return await (await self.dashboards.find(cluster)).cluster_view(None)

    def job_url(self, status: JobState) -> str | None:
        link = self.dashboards.links.get(status.cluster or "")
        if not link or (status.phase.is_final and status.rayjob.has_own_cluster):
            return None
        return f"{link}/#/jobs/{quote(status.submission_id or '', safe='')}"

    async def _rayjob(self, job_id: str) -> Json:
        try:
            return await self.api.get("rayjobs", job_id)
        except NoSuchObjectError:
            raise JobNotFoundError(
                f"The namespace {self.api.namespace} has no RayJob {job_id!r}. "
                "client.jobs() lists those it has."
            ) from None

    async def _same_run(self, status: JobState) -> Json:
        rayjob = await self._rayjob(status.job_id)
        if rayjob["metadata"]["uid"] != status.rayjob.uid:
            raise JobNotFoundError(f"Another RayJob has taken the name {status.job_id!r}.")
        return rayjob

    async def _explained(self, rayjob: Json) -> JobState:
        await self._secrets.look_up(rayjob)
        status = self._status_of(rayjob)
        is_on_ray = status.ray_state in {RayState.PENDING, RayState.RUNNING}
        if is_on_ray and status.phase in {Phase.STARTING, Phase.RUNNING}:
            return await self._with_rays_reason(status, rayjob)
        status = await with_wait_reason(self.api, status)
        upload = self.memory.uploads.get(status.rayjob.uid)
        return upload.explain(status) if upload else status

    async def _with_rays_reason(self, status: JobState, rayjob: Json) -> JobState:
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(_DASHBOARD_TIMEOUT_SECONDS):
                ray = await self.dashboards.find(status.cluster)
                inner = await ray.status(status.submission_id or "")
            if inner.phase is status.phase:
                raw = {**status.raw, **({"job_id": inner.ray_job_id} if inner.ray_job_id else {})}
                return replace(status, reason=inner.reason, ray_job_id=inner.ray_job_id, raw=raw)
        if status.phase is Phase.STARTING and status.rayjob.deployment is Deployment.RUNNING:
            shown = job_info.masked(request_in(rayjob, None))
            return replace(status, reason=setup_reason(shown["runtime_env"], None))
        return status

    def _status_of(self, rayjob: Json) -> JobState:
        secrets = self._secrets.recall(rayjob["metadata"]["uid"])
        return rayjob_status.status_of(rayjob, self.endpoint.address, self.clock.now(), secrets)
