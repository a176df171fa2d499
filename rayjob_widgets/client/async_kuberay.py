"""What only a client of a Kubernetes namespace can do."""

import asyncio
import logging
from pathlib import Path
from typing import Any, cast

from rayjob_widgets.backends.base import ignore_progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api import profiles
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.backends.kuberay.backend import NAMESPACE_PATH, KubeRayBackend, KubeRayEndpoint
from rayjob_widgets.backends.kuberay.queues.local_queues import list_queues
from rayjob_widgets.backends.kuberay.submit import admission, offers
from rayjob_widgets.backends.packing import scan_files
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.client.async_client import AsyncClient, require_spec
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.clusters.saved_targets import SavedTarget
from rayjob_widgets.client.clusters.sign_ins import sign_ins_at
from rayjob_widgets.client.clusters.target import FixedTarget
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.client.warm_handle import WarmHandle
from rayjob_widgets.model.errors import InvalidInputError, RayJobError, UnreachableError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.calls.package import packages_in_use
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Offers, Placement, Queues
from rayjob_widgets.spec.cluster.profile import Profile
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.lowering import as_command
from rayjob_widgets.spec.problem import Problem, as_problem

_DELETION_SECONDS = 120

_logger = logging.getLogger(__name__)


class AsyncKubeRayClient(AsyncClient[KubeRayBackend]):
    def __init__(self, source: LoginSource) -> None:
        shared = sign_ins_at(f"{source.server}{NAMESPACE_PATH}{source.namespace}").shared
        is_usual = source.verify is None and source.checks_dashboards
        is_bare = is_usual and not (source.token or source.api_client)
        if is_bare and isinstance(shared, KubeRayEndpoint):
            endpoint = shared
        else:
            endpoint = KubeRayEndpoint(KubeApi(source))
        api = endpoint.api
        self._api, self._server = api, api.login.server
        self.namespace = api.namespace
        super().__init__(FixedTarget(endpoint, f"namespace {api.namespace}"))

    @property
    def saved_target(self) -> SavedTarget:
        return SavedTarget(self._server, self.namespace)

    @property
    def source(self) -> LoginSource:
        return self._api.source

    async def capacity_problems(
        self, spec: JobSpec, placement: Placement | None = None
    ) -> list[Problem]:
        placement, found = placement or Placement(), list[Problem]()
        try:
            placement, found = await self._backend.review(placement)
        except InvalidInputError as error:
            return [as_problem(error)]
        except RayJobError as error:
            _logger.debug("The job's place was not checked: %s", error)
            if isinstance(placement.cluster, ClusterSpec) and placement.cluster.profile:
                return [Problem(f"The profile was not checked. {error}", "profile")]
        return [*await super().capacity_problems(spec, placement), *found]

    async def manifest(self, spec: JobSpec, base: Path, placement: Placement) -> dict[str, Any]:
        with packages_in_use():
            spec = await asyncio.to_thread(as_command, require_spec(spec), base)
            if spec.inputs:
                raise InvalidInputError(
                    "A manifest cannot hold inputs, which only submit() sends. Leave them out.",
                    "inputs",
                )
            files = await scan_files(spec, base, ignore_progress)
            return await self._backend.manifest(spec, files, placement)

    async def clusters(self) -> dict[str, str | None]:
        """Each with what keeps it from taking a job now."""
        return await admission.list_clusters(self._backend.api)

    async def warm_clusters(self) -> list[WarmCluster]:
        """This user's own."""
        return await self._backend.warm_clusters.mine()

    def warm_cluster(self, name: str) -> WarmHandle:
        return WarmHandle(self._connection, name)

    async def end_warm_cluster(self, name: str) -> None:
        if not await self._backend.warm_clusters.nodes(name):
            names = ", ".join(warm.name for warm in await self.warm_clusters()) or "none"
            raise InvalidInputError(
                f"That is no warm cluster, and no job of one. You have: {names}.", "cluster"
            )
        await self.warm_cluster(name).end()

    async def queues(self) -> Queues:
        return await list_queues(self._backend.api)

    async def profiles(self) -> list[Profile]:
        return await profiles.list_profiles(self._backend.api)

    async def offers(self) -> Offers:
        return await offers.list_offers(self._backend.api)

    async def claims(self) -> dict[str, str]:
        return await offers.list_claims(self._backend.api)

    async def dashboard(self, cluster: str) -> AsyncClient[RayBackend]:
        return AsyncClient(FixedTarget((await self._backend.dashboard(cluster)).endpoint))

    async def find(self, name: str, cluster: str | None) -> AsyncJob | None:
        """The RayJob that has this name now, or else such a job on that existing ``cluster``."""
        asked_at = loop_time()
        if (status := await self._named(name, cluster)) is None:
            return None
        return self.job_of(self._connection, self._connection.watcher_for(status, asked_at))

    async def remove(self, name: str, cluster: str | None) -> bool:
        """Delete a job even if it runs, and wait until it is gone. Its record stays."""
        if (status := await self._named(name, cluster)) is None:
            return False
        await self._backend.delete(status, even_if_active=True)
        deadline = loop_time() + _DELETION_SECONDS
        while (left := await self._backend.rayjob_named(name)) and left.run == status.run:
            if loop_time() > deadline:
                raise RayJobError(f"The RayJob {name} is still being deleted. Does KubeRay run?")
            await asyncio.sleep(0.5)
        return True

    async def _named(self, name: str, cluster: str | None) -> JobState | None:
        if (status := await self._backend.rayjob_named(name)) or not cluster:
            return status
        try:
            return await self._backend.direct_job_named(name, cluster)
        except UnreachableError:
            # Many dashboards are always out of reach. That matters only if we have sent it there.
            runs = await asyncio.to_thread(RunStore().named, name, self._backend.endpoint.address)
            if any(run.status.is_direct and run.status.cluster == cluster for run in runs):
                raise
            return None

    @property
    def _connection(self) -> Connection[KubeRayBackend]:
        return cast(Connection[KubeRayBackend], self.connection())

    @property
    def _backend(self) -> KubeRayBackend:
        return self._connection.backend
