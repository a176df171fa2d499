"""Jobs as RayJob resources in one namespace."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from rayjob_widgets.backends.base import PendingStop, Progress, SpareLog, ignore_progress
from rayjob_widgets.backends.kuberay import (
    admission,
    creation,
    job_state,
    manifest,
    obstacles,
    pod_log,
    secret_book,
    stopping,
)
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.handover import KEEP_RUNNING, Handover
from rayjob_widgets.backends.kuberay.manifest import Delivery, Plan
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.backends.kuberay.stored_spec import request_in
from rayjob_widgets.backends.packing import pack_files
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.network import Verify
from rayjob_widgets.backends.ray.waiting import setup_reason
from rayjob_widgets.errors import (
    InvalidInputError,
    JobActiveError,
    JobNotFoundError,
    LogBlockedError,
    LogGoneError,
    RayJobError,
)
from rayjob_widgets.spec import kube_names
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.runtime_env import Prepared, scratch_folder
from rayjob_widgets.status import JobStatus, Phase, attempt_of

_DASHBOARD_PATIENCE_SECONDS = 2

_logger = logging.getLogger(__name__)
# Held here, since a job's files must be delivered even if its client is dropped.
_handovers: dict[str, tuple[Handover, "asyncio.Task[None]"]] = {}
# How the RayJobs that we had to delete ended, by address and name.
_deleted: dict[tuple[str, str], JobStatus] = {}


class KubeRayBackend:
    is_ephemeral = False
    poll_seconds = 3.0
    stop_may_remove_log = True

    def __init__(self, api: KubeApi, verify: Verify) -> None:
        self.api = api
        self.address = f"{api.login.server}/namespaces/{api.namespace}"
        self.dashboards = Dashboards(api, verify)
        self._asked_ray_to_stop: set[str] = set()
        self._ray_statuses: dict[tuple[str, str], JobStatus] = {}

    async def submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement | None = None
    ) -> JobStatus:
        placement = placement or Placement()
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(scratch_folder()))
            plan, prepared = await self._plan(spec, base, scratch, progress, placement)
            await creation.try_out(self.api, plan.rayjob, plan.secret)
            if plan.delivery is Delivery.UPLOAD_FIRST:
                ray = await self.ray(placement.existing_cluster)
                await ray.submitter.upload(prepared, progress)
            rayjob = await creation.create(self.api, plan.rayjob, plan.secret, progress)
            secret_book.remember(rayjob, plan.request, plan.secret)
            status = self._status_of(rayjob)
            if plan.delivery is Delivery.UPLOAD_LATER:
                handover = Handover(
                    self.api, self.dashboards, plan, prepared, placement.deadline_seconds
                )
                self._start_handover(handover, status, stack.pop_all())
        return _with_handover(status)

    async def manifest(self, spec: JobSpec, base: Path, placement: Placement) -> Json:
        with scratch_folder() as scratch:
            plan, _ = await self._plan(spec, base, Path(scratch), ignore_progress, placement)
        return plan.rayjob

    async def rerun(self, job_id: str, progress: Progress) -> JobStatus:
        rayjob, secret = await creation.copy_of(self.api, await self._rayjob(job_id))
        await creation.try_out(self.api, rayjob, secret)
        return self._status_of(await creation.create(self.api, rayjob, secret, progress))

    async def status(self, job_id: str) -> JobStatus:
        try:
            rayjob = await self._rayjob(job_id)
        except JobNotFoundError:
            if ending := _deleted.get((self.address, job_id)):
                return ending
            raise
        await secret_book.look_up(self.api, rayjob)
        status = self._status_of(rayjob)
        if status.raw.get("jobStatus") in {"PENDING", "RUNNING"} and not status.phase.is_final:
            return await self._with_rays_reason(status, rayjob)
        return _with_handover(await obstacles.with_obstacle(self.api, status))

    async def secrets(self, status: JobStatus) -> list[str]:
        if (known := secret_book.recall(status.raw["uid"])) is not None:
            return known
        with self._dashboard_failures(status):
            return await secret_book.look_up(self.api, await self._rayjob(status.job_id))

    async def statuses(self) -> list[JobStatus]:
        rayjobs = await self.api.list("rayjobs")
        rayjobs.sort(key=lambda rayjob: rayjob["metadata"]["creationTimestamp"], reverse=True)
        return await asyncio.to_thread(lambda: [self._status_of(each) for each in rayjobs])

    def changes(self, job_id: str) -> AsyncGenerator[None, None]:
        return self.api.watch("rayjobs", job_id)

    async def spec_of(self, job_id: str) -> JobSpec:
        rayjob = await self._rayjob(job_id)
        secret = await secret_book.owned_secret(self.api, rayjob)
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
            self._remember_end(status, Phase.STOPPED, "Stopped on request, by deleting the RayJob.")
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
        _deleted.pop((self.address, job_id), None)

    async def ray(self, cluster: str | None) -> RayBackend:
        if cluster is None:
            raise NoSuchClusterError("This job has no cluster now.")
        return await self.dashboards.find(kube_names.object_name(cluster, "cluster"))

    def has_log(self, status: JobStatus) -> bool:
        is_running = status.raw.get("jobDeploymentStatus") == "Running"
        has_reached_ray = attempt_of(status) is not None and "jobStatus" in status.raw
        return has_reached_ray and (is_running or status.phase.is_final)

    @asynccontextmanager
    async def read_log(
        self, status: JobStatus, lines: int | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        with self._dashboard_failures(status):
            ray, ray_status = await self._ray_job(status)
            if not ray.has_log(ray_status):
                yield _nothing()
                return
            async with ray.read_log(ray_status, lines) as chunks:
                yield chunks

    async def replay_log(self, status: JobStatus, *, follow: bool) -> AsyncGenerator[bytes, None]:
        with self._dashboard_failures(status):
            ray, ray_status = await self._ray_job(status)
            ray_status = replace(ray_status, phase=status.phase)
            async with aclosing(ray.replay_log(ray_status, follow=follow)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def spare_log(
        self, status: JobStatus, *, follow: bool
    ) -> AbstractAsyncContextManager[SpareLog]:
        return pod_log.open_log(self.api, status, follow=follow)

    def job_url(self, status: JobStatus) -> str | None:
        link = self.dashboards.links.get(status.cluster or "")
        if not link or (status.phase.is_final and job_state.has_own_cluster(status)):
            return None
        return f"{link}/#/jobs/{quote(status.submission_id or '', safe='')}"

    def client_code(self) -> str:
        return f"rayjob_widgets.KubeRayClient(namespace={self.api.namespace!r})"

    async def _plan(
        self, spec: JobSpec, base: Path, scratch: Path, progress: Progress, placement: Placement
    ) -> tuple[Plan, Prepared]:
        if spec.submission_id:
            kube_names.rayjob(spec.submission_id, "submission_id")
        placement, existing = await admission.admit(self.api, spec, placement)
        prepared = await pack_files(spec, base, scratch, progress)
        if not existing and prepared.uploaded_earlier:
            raise InvalidInputError(
                "These files were uploaded to another cluster. Give their folder.", "working_dir"
            )
        return manifest.plan(spec, prepared, placement, self.api.namespace, existing), prepared

    def _start_handover(self, handover: Handover, status: JobStatus, files: ExitStack) -> None:
        uid = status.raw["uid"]

        def give_up(error: RayJobError) -> None:
            reason = f"The files could not be uploaded, so the RayJob was deleted. {error}"
            self._remember_end(status, Phase.FAILED, reason)

        async def run() -> None:
            with files:
                try:
                    await handover.run(uid, give_up)
                finally:
                    del _handovers[uid]

        _handovers[uid] = handover, asyncio.create_task(run())
        _logger.warning("%s has over 1 MB of files. %s", status.job_id, KEEP_RUNNING)

    def _remember_end(self, status: JobStatus, phase: Phase, reason: str) -> None:
        ending = replace(status, phase=phase, reason=reason, ended_at=datetime.now(UTC))
        _deleted[self.address, status.job_id] = ending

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
            return await obstacles.with_obstacle(self.api, status)
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(_DASHBOARD_PATIENCE_SECONDS):
                ray = await self.ray(status.cluster)
                inner = await ray.status(status.submission_id or "")
            if inner.phase is status.phase:
                ray_id = {key: inner.raw[key] for key in inner.raw.keys() & {"job_id"}}
                return replace(status, reason=inner.reason, raw={**status.raw, **ray_id})
        if status.phase is Phase.STARTING and status.raw["jobDeploymentStatus"] == "Running":
            shown = job_info.masked(request_in(rayjob, None))
            return replace(status, reason=setup_reason(shown["runtime_env"], None))
        return status

    async def _ray_job(self, status: JobStatus) -> tuple[RayBackend, JobStatus]:
        """Ray's own view of this attempt, which names the node that has the log."""
        ray = await self.ray(status.cluster)
        key = (status.raw["uid"], attempt_of(status) or "")
        ray_status = self._ray_statuses.get(key) or await ray.status(status.submission_id or "")
        if ray.has_log(ray_status):
            self._ray_statuses[key] = ray_status
        return ray, ray_status

    @contextmanager
    def _dashboard_failures(self, status: JobStatus) -> Iterator[None]:
        try:
            yield
        except (NoSuchClusterError, JobNotFoundError):
            raise LogGoneError("The job's cluster is gone, or has forgotten it.") from None
        except RayJobError as error:
            if not isinstance(error, LogBlockedError):
                self.dashboards.forget(status.cluster or "")
            raise

    def _status_of(self, rayjob: Json) -> JobStatus:
        return job_state.status_of(
            rayjob, self.address, secret_book.recall(rayjob["metadata"]["uid"])
        )


def _with_handover(status: JobStatus) -> JobStatus:
    handover, _ = _handovers.get(status.raw["uid"], (None, None))
    if handover is None or status.phase not in {Phase.QUEUED, Phase.STARTING}:
        return status
    if handover.is_pending:
        is_ready = status.raw.get("jobDeploymentStatus") in {"Waiting", "Running"}
        step = handover.step or ("The cluster is ready." if is_ready else status.reason)
        return replace(status, reason=f"{step} {KEEP_RUNNING}")
    return replace(status, reason="Ray is setting up the job.")


async def _nothing() -> AsyncIterator[bytes]:
    yield b""
