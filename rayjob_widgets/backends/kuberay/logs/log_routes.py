"""Reads a job's log from whichever cluster has its present attempt, or from its pod."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.logs import pod_log, pod_results
from rayjob_widgets.backends.kuberay.manifest.job_secrets import JobSecrets
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    LogBlockedError,
    LogGoneError,
    NoSuchFileError,
    RayJobError,
)
from rayjob_widgets.model.state import Deployment, JobState

_CLUSTER_GONE = "The job's cluster is gone, or has forgotten it."


class KubeRayLogRoutes:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        secrets: JobSecrets,
        memory: NamespaceMemory,
        warm_secrets: Callable[[JobState], Awaitable[list[str] | None]],
    ) -> None:
        self._api, self._dashboards, self._secrets = api, dashboards, secrets
        self._memory, self._warm_secrets = memory, warm_secrets
        self._ray_statuses: dict[str | None, JobState] = {}

    def exists(self, status: JobState) -> bool:
        if status.is_direct:
            return status.driver_node_id is not None
        has_reached_ray = status.attempt is not None and status.ray_state is not None
        is_running = status.rayjob.deployment is Deployment.RUNNING
        return has_reached_ray and (is_running or status.phase.is_final)

    async def secrets(self, status: JobState) -> list[str] | None:
        if status.is_direct:
            async with self._noting_failures(status):
                own = await (await self._dashboards.find(status.cluster)).logs.secrets(status)
            clusters = await self._warm_secrets(status) if status.rayjob.is_warm else []
            return None if own is None or clusters is None else own + clusters
        if self._secrets.is_worth_asking(status.rayjob.uid):
            try:
                rayjob = await self._api.get("rayjobs", status.job_id)
            except NoSuchObjectError:
                rayjob = None
            if rayjob is None or rayjob["metadata"]["uid"] != status.rayjob.uid:
                raise LogGoneError("The RayJob is gone.")
            await self._secrets.look_up(rayjob)
        return self._secrets.recall(status.rayjob.uid)

    @asynccontextmanager
    async def read(
        self, status: JobState, lines: int | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._noting_failures(status):
            ray, ray_status = await self._ray_job(status)
            if not ray.logs.exists(ray_status):
                yield _nothing()
                return
            async with ray.logs.read(ray_status, lines) as chunks:
                yield chunks

    @asynccontextmanager
    async def runner_file(
        self, status: JobState, name: str, lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._noting_failures(status):
            ray, ray_status = await self._ray_job(status)
            async with ray.logs.runner_file(ray_status, name, lines) as chunks:
                yield chunks

    async def carried_files(self, status: JobState) -> dict[str, bytes]:
        if end := self._memory.rescued.get(status.rayjob.uid):
            return pod_results.files_in(end.printed)
        return await pod_log.carried_files(self._api, status)

    async def replay(self, status: JobState, *, follow: bool) -> AsyncGenerator[bytes, None]:
        async with self._noting_failures(status):
            ray, ray_status = await self._ray_job(status)
            async with aclosing(ray.logs.replay(ray_status, follow=follow)) as chunks:
                async for chunk in chunks:
                    yield chunk

    @asynccontextmanager
    async def fallback(self, status: JobState, *, follow: bool) -> AsyncIterator[FallbackLog]:
        async with AsyncExitStack() as stack:
            try:
                opening = pod_log.open_log(self._api, status, follow=follow)
                log = await stack.enter_async_context(opening)
            except LogGoneError as no_pod:
                try:
                    ray, ray_status = await self._ray_job(status)
                    opening = ray.logs.fallback(ray_status, follow=follow)
                    log = await stack.enter_async_context(opening)
                except RayJobError:
                    if not (end := self._memory.rescued.get(status.rayjob.uid)):
                        raise no_pod from None
                    log = pod_log.log_in(end)
            yield log

    async def check_dashboard(self, status: JobState) -> None:
        ray = await self._dashboards.find(status.cluster)
        await ray.api.info(status.submission_id or "")

    async def _ray_job(self, status: JobState) -> tuple[RayBackend, JobState]:
        """Ray's own view of this attempt, which names the node that has the log."""
        ray = await self._dashboards.find(status.cluster)
        known = status if status.is_direct else self._ray_statuses.get(status.attempt)
        ray_status = known or await ray.status(status.submission_id or "")
        if ray.logs.exists(ray_status) and not known:
            self._ray_statuses[status.attempt] = ray_status
        return ray, replace(ray_status, phase=status.phase)

    @asynccontextmanager
    async def _noting_failures(self, status: JobState) -> AsyncIterator[None]:
        try:
            yield
        except (NoSuchClusterError, JobNotFoundError):
            raise LogGoneError(_CLUSTER_GONE) from None
        except RayJobError as error:
            if not isinstance(error, LogBlockedError | NoSuchFileError):
                self._dashboards.forget(status.cluster or "")
            if not isinstance(error, NoSuchFileError) and await self._dashboards.is_gone(
                status.cluster
            ):
                raise LogGoneError(_CLUSTER_GONE) from None
            raise


async def _nothing() -> AsyncIterator[bytes]:
    yield b""
