"""The jobs of one namespace: its RayJobs, and those that went to a dashboard instead."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from typing import Self
from urllib.parse import quote

from rayjob_widgets.backends.base import (
    Backend,
    ClusterView,
    OnSending,
    PendingStop,
    Progress,
    Submission,
)
from rayjob_widgets.backends.kuberay.api import profiles
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, dig, name_of, ray_containers
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.direct_jobs import DirectJobs
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.logs.log_routes import KubeRayLogRoutes
from rayjob_widgets.backends.kuberay.manifest import cluster_hold
from rayjob_widgets.backends.kuberay.manifest.job_secrets import JobSecrets
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.queues import known_limits, local_queues
from rayjob_widgets.backends.kuberay.rayjobs import RayJobs
from rayjob_widgets.backends.kuberay.status.cluster_health import is_shared
from rayjob_widgets.backends.kuberay.submit import offers, references
from rayjob_widgets.backends.kuberay.submit.submission import RayJobSubmitter
from rayjob_widgets.backends.kuberay.warm import manifest
from rayjob_widgets.backends.kuberay.warm.clusters import WarmClusters
from rayjob_widgets.backends.kuberay.warm.jobs import WarmJobs
from rayjob_widgets.backends.kuberay.warm.submission import WarmSubmitter, is_for_a_warm_cluster
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import is_warm
from rayjob_widgets.backends.packing import resubmission
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    SignInExpiredError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.model.state import JobState, SubmissionMode
from rayjob_widgets.spec.cluster.placement import Placement, placement_of
from rayjob_widgets.spec.job_files import JobFiles
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring

# Separates the server from the namespace in an address.
NAMESPACE_PATH = "/namespaces/"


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
        server = f", server={self.api.login.server!r}" if self.api.has_own_sign_in else ""
        return f"rw.KubeRayClient(namespace={self.api.namespace!r}{server})"


class KubeRayBackend:
    poll_seconds = 3.0

    def __init__(self, endpoint: KubeRayEndpoint, memory: NamespaceMemory) -> None:
        self.endpoint, self.memory = endpoint, memory
        self.api = api = endpoint.api
        self.clock = api.clock
        self.dashboards = dashboards = Dashboards(api, api.dashboard_verify)
        secrets, address = JobSecrets(api, memory.secrets), endpoint.address
        self._rayjobs = RayJobs(api, dashboards, secrets, memory, address)
        self._direct = DirectJobs(api, dashboards, address)
        self._warm = WarmJobs(api, dashboards, secrets, memory, address)
        self.warm_clusters = WarmClusters(api, dashboards)
        self._submitter = RayJobSubmitter(api, dashboards, secrets, memory, self._direct, address)
        self._warm_submitter = WarmSubmitter(api, dashboards, memory, self._warm)
        self.logs = KubeRayLogRoutes(api, dashboards, secrets, memory, self._warm.cluster_secrets)

    @property
    def kuberay(self) -> Self:
        return self

    async def check(self) -> None:
        await self.api.list("rayjobs", limit="1")

    def is_lack_of_a_right(self, error: UnauthorizedError) -> bool:
        return not isinstance(error, SignInExpiredError)

    async def sign_in(self, token: str) -> None:
        await asyncio.to_thread(self.api.sign_in, token)

    async def submit(self, submission: Submission) -> JobState:
        await known_limits.forget_if_passed(self.api, submission.placement or Placement())
        if is_for_a_warm_cluster(submission.placement):
            return await self._warm_submitter.submit(submission)
        return await self._submitter.submit(submission)

    async def manifest(self, spec: JobSpec, files: JobFiles, placement: Placement) -> Json:
        placement = await profiles.resolved(self.api, placement)
        if is_for_a_warm_cluster(placement):
            return await self._warm_submitter.manifest(spec, placement)
        return await self._submitter.manifest(spec, files, placement)

    async def has_files(self, status: JobState) -> bool:
        await self.spec_of(status)  # It raises if the job has gone.
        return status.rayjob.mode is not SubmissionMode.INTERACTIVE

    async def rerun(self, status: JobState, progress: Progress, on_sending: OnSending) -> JobState:
        if status.is_direct:
            spec, placement = await self.spec_of(status), placement_of(status)
            return await self.submit(await resubmission(spec, placement, progress, on_sending))
        rayjob, _ = await self._rayjobs.read(status)
        return await self._submitter.submit_copy(rayjob, progress, on_sending)

    async def status(self, job_id: str, known: JobState | None = None) -> JobState:
        if known and known.is_direct:
            return await self.explain(known)
        try:
            return await self._rayjobs.status(job_id)
        except JobNotFoundError as error:
            if known and known.is_rayjob:
                raise
            if status := await self._find_direct(job_id):
                return await self.explain(status)
            if unasked := ", ".join([*self._direct.unanswered(), *self._warm.unanswered()]):
                hint = f"It could be on a dashboard that does not answer: that of {unasked}."
                raise JobNotFoundError(f"{error} {hint}") from None
            raise

    async def rayjob_named(self, name: str) -> JobState | None:
        try:
            return await self._rayjobs.status(name)
        except JobNotFoundError:
            return None

    async def direct_job_named(self, name: str, cluster: str) -> JobState | None:
        return await self._direct.named(name, cluster)

    def is_listed(self, status: JobState) -> bool:
        if not status.is_direct:
            return status.is_confirmed
        return (self._warm if status.rayjob.is_warm else self._direct).is_listed(status)

    async def statuses(self) -> list[JobState]:
        # In this order, a cluster that a listed RayJob runs on is listed too.
        rayjobs, clusters = await self.api.list("rayjobs"), await self._clusters()
        kinds = await asyncio.gather(
            self._rayjobs.statuses(list(filterfalse(is_warm, rayjobs)), clusters),
            self._direct_statuses(rayjobs, clusters or []),
        )
        return _newest_first(chain(*kinds))

    async def explain(self, status: JobState) -> JobState:
        return await self._kind_of(status).explain(status)

    def changes(self) -> AsyncGenerator[str | None, None]:
        return self.api.watch("rayjobs", on_deletion=self._rayjobs.note_deletion)

    def ending_of(self, status: JobState) -> JobState | None:
        return self.memory.endings.get(status.rayjob.uid)

    async def spec_of(self, status: JobState) -> JobSpec:
        return await self._kind_of(status).spec_of(status)

    def stop_warning(self, status: JobState) -> str:
        return self._kind_of(status).stop_warning(status)

    async def stop(self, status: JobState) -> PendingStop | None:
        return await self._kind_of(status).stop(status)

    async def carried_files(self, status: JobState) -> dict[str, bytes]:
        return await self.logs.carried_files(status)

    async def held_cluster(self, status: JobState) -> str | None:
        return await self._rayjobs.held_cluster(status)

    @asynccontextmanager
    async def holding_cluster(self, status: JobState) -> AsyncIterator[None]:
        if status.rayjob.is_warm and (warm := await self.warm_clusters.live(status.cluster or "")):
            async with (await self.warm_clusters.timer(warm)).holding():
                yield
            return
        if not status.rayjob.has_own_cluster:
            yield
            return
        # Holding a cluster that we cannot reach is useless.
        await self.dashboards.find(status.cluster)
        rayjob, _ = await self._rayjobs.read(status)
        async with cluster_hold.holding(self.api, rayjob):
            yield

    async def release_cluster(self, status: JobState) -> None:
        if status.rayjob.has_own_cluster:
            rayjob, _ = await self._rayjobs.read(status)
            await cluster_hold.release(self.api, rayjob)

    async def review(self, placement: Placement) -> tuple[Placement, list[Problem]]:
        resolved = await profiles.resolved(self.api, placement)
        if resolved.queue and resolved.queue != placement.queue:
            await local_queues.require_profiles_queue(self.api, resolved.queue)
        found = await known_limits.warnings(self.api, resolved)
        if not isinstance(resolved.cluster, str):
            found += await references.problems(self.api, resolved.cluster)
        return resolved, found

    async def claims(self) -> list[str]:
        return list(await offers.list_claims(self.api))

    async def mounts(self, cluster: str) -> list[Json]:
        containers = ray_containers((await self.api.get("rayclusters", cluster))["spec"])
        return [mount for container in containers for mount in dig(container, "volumeMounts") or []]

    def can_suspend(self, status: JobState) -> bool:
        return stopping.can_suspend(status)

    async def set_suspended(self, status: JobState, is_suspended: bool) -> None:
        await self.api.patch("rayjobs", status.job_id, {"spec": {"suspend": is_suspended}})

    async def delete(self, status: JobState, *, even_if_active: bool = False) -> None:
        await self._kind_of(status).delete(status, even_if_active=even_if_active)

    async def cluster_view(self, cluster: str | None) -> ClusterView:
        return await (await self.dashboard(cluster)).cluster_view(None)

    async def dashboard(self, cluster: str | None) -> RayBackend:
        """``cluster`` is a RayCluster's name, or a warm cluster's."""
        if cluster and cluster == manifest.name_in(cluster):
            warm = await self.warm_clusters.live(cluster)
            if not (warm and warm.is_ready):
                raise UnreachableError(f"The warm cluster {cluster} is not running.")
            cluster = warm.cluster
        return await self.dashboards.find(cluster)

    def job_url(self, status: JobState) -> str | None:
        link = self.dashboards.links.get(status.cluster or "")
        if not link or (status.phase.is_final and status.rayjob.has_own_cluster):
            return None
        return f"{link}/#/jobs/{quote(status.submission_id or '', safe='')}"

    def _kind_of(self, status: JobState) -> RayJobs | DirectJobs | WarmJobs:
        if status.rayjob.is_warm:
            return self._warm
        return self._direct if status.is_direct else self._rayjobs

    async def _find_direct(self, job_id: str) -> JobState | None:
        rayjobs = []
        with ignoring(UnauthorizedError):
            rayjobs = await self.api.list("rayjobs", labelSelector=manifest.NAME_LABEL)
        listed = await self._direct_statuses(rayjobs, await self._clusters() or [], is_urgent=True)
        return next((status for status in _newest_first(listed) if status.job_id == job_id), None)

    async def _direct_statuses(
        self, rayjobs: list[Json], clusters: list[Json], *, is_urgent: bool = False
    ) -> list[JobState]:
        shared, warm = await asyncio.gather(
            self._direct.statuses(list(filter(is_shared, clusters)), is_urgent=is_urgent),
            self._warm.statuses(list(filter(is_warm, rayjobs)), clusters, is_urgent=is_urgent),
        )
        return shared + warm

    async def _clusters(self) -> list[Json] | None:
        linked = set(self.dashboards.links)
        try:
            clusters = await self.api.list("rayclusters")
        except UnauthorizedError as error:
            if self.is_lack_of_a_right(error):
                return None
            raise
        for name in linked.difference(map(name_of, clusters)):
            self.dashboards.note_removal(name)
        return clusters


def _newest_first(statuses: Iterable[JobState]) -> list[JobState]:
    return sorted(statuses, key=lambda status: status.run[0], reverse=True)
