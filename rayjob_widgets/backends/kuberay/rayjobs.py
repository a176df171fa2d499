"""Reads, explains, stops and deletes the RayJobs of a namespace."""

import asyncio
import logging
from dataclasses import replace
from datetime import datetime, timedelta

from rayjob_widgets.backends.base import PendingStop
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import (
    STOPPED_ANNOTATION,
    Json,
    annotation,
    dig,
    name_of,
)
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.ends.losses import Losses, is_on_ray
from rayjob_widgets.backends.kuberay.ends.outcomes import Outcomes
from rayjob_widgets.backends.kuberay.manifest.job_secrets import JobSecrets, owned_secret
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import is_ours
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.queues.workloads import may_deactivate
from rayjob_widgets.backends.kuberay.status import cluster_health, rayjob_status
from rayjob_widgets.backends.kuberay.status.wait_reason import with_wait_reason
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.wait_reason import setup_reason
from rayjob_widgets.formatting import format_time
from rayjob_widgets.model.errors import JobActiveError, JobNotFoundError, RayJobError
from rayjob_widgets.model.state import Cause, Deployment, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)

_DASHBOARD_TIMEOUT_SECONDS = 2
_SECOND_ASK_SECONDS = 0.5


class RayJobs:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        secrets: JobSecrets,
        memory: NamespaceMemory,
        address: str,
    ) -> None:
        self._api, self._dashboards, self._address = api, dashboards, address
        self._secrets, self._memory = secrets, memory
        self._losses = Losses(api, memory.losses)
        self._outcomes = Outcomes(api, memory, self._ray_status)
        self._stopper = stopping.Stopper(api, dashboards, memory, self.read)
        # For each token that was asked about.
        self._may_deactivate: dict[str | None, bool] = {}

    async def status(self, job_id: str) -> JobState:
        return await self._explained(await self._rayjob(job_id))

    async def statuses(self, rayjobs: list[Json], clusters: list[Json] | None) -> list[JobState]:
        """Returns the statuses of ``rayjobs``. ``clusters`` is None if we may not list them."""
        statuses = await asyncio.to_thread(lambda: [self._status_of(rayjob) for rayjob in rayjobs])
        at_risk = [
            n for n, rayjob in enumerate(rayjobs) if self._outcomes.is_at_risk(rayjob, statuses[n])
        ]
        settled = await asyncio.gather(*(self._settled(rayjobs[index]) for index in at_risk))
        for index, (rayjob, status) in zip(at_risk, settled, strict=True):
            rayjobs[index], statuses[index] = rayjob, status
        for status in statuses:
            self._outcomes.note(status)
        if clusters is None:
            return statuses
        by_name = {name_of(cluster): cluster for cluster in clusters}

        async def checked(rayjob: Json, status: JobState) -> JobState:
            with ignoring(RayJobError):
                return await self._checked(rayjob, status)
            return status

        doubts = {}
        for index, (rayjob, status) in enumerate(zip(rayjobs, statuses, strict=True)):
            cluster = by_name.get(status.cluster or "")
            if _may_hold_cluster(status) and cluster_health.is_up(cluster):
                statuses[index] = replace(status, holds_cluster=True)
            elif self._is_in_doubt(rayjob, status, cluster):
                doubts[index] = checked(rayjob, status)
        for index, status in zip(doubts, await asyncio.gather(*doubts.values()), strict=True):
            statuses[index] = status
        return statuses

    async def read(self, status: JobState) -> tuple[Json, JobState]:
        """This run's RayJob as it is now, and its status without further requests."""
        rayjob = await self._rayjob(status.job_id)
        if rayjob["metadata"]["uid"] != status.rayjob.uid:
            raise JobNotFoundError(f"Another RayJob has taken the name {status.job_id!r}.")
        return rayjob, self._status_of(rayjob)

    async def explain(self, status: JobState) -> JobState:
        rayjob, _ = await self.read(status)
        return await self._explained(rayjob)

    def note_deletion(self, rayjob: Json) -> None:
        """Keep how a RayJob ended that another kernel has deleted, or it would seem lost."""
        status = self._status_of(rayjob)
        if annotation(rayjob, STOPPED_ANNOTATION) and not status.has_ended:
            status = stopping.stopped_by_deletion(status, self._api.clock.now())
        was_running = self._memory.attempts.pop(status.rayjob.uid, None)
        if status.phase is Phase.STOPPED or (status.has_ended and was_running):
            self._memory.endings.setdefault(status.rayjob.uid, status)

    async def spec_of(self, status: JobState) -> JobSpec:
        rayjob, _ = await self.read(status)
        return job_info.spec_of(request_in(rayjob, await owned_secret(self._api, rayjob)))

    def stop_warning(self, status: JobState) -> str:
        return stopping.warning(
            status, may_deactivate=self._may_deactivate.get(self._api.login.token)
        )

    async def stop(self, status: JobState) -> PendingStop | None:
        return await self._stopper.stop(status)

    async def delete(self, status: JobState, *, even_if_active: bool = False) -> None:
        if not (even_if_active or status.phase.is_final or status.phase is Phase.SUSPENDED):
            raise JobActiveError(f"Job {status.job_id!r} has not ended. Stop it first.")
        with ignoring(NoSuchObjectError):
            await self._api.delete("rayjobs", status.job_id, status.rayjob.uid)

    async def held_cluster(self, status: JobState) -> str | None:
        if not _may_hold_cluster(status):
            return None
        cluster = await cluster_health.find_cluster(self._api, status.cluster or "")
        if cluster is None or not cluster_health.is_up(cluster):
            return None
        facts, until = status.rayjob, ""
        if facts.shuts_down and status.phase is not Phase.LOST:
            removal = await self._removal_time(status)
            is_due = removal < self._api.clock.now()
            until = (
                ", and KubeRay is to remove it now" if is_due else f" until {format_time(removal)}"
            )
        holdings = cluster_health.holdings(cluster) or "its resources"
        note = f"Its cluster {status.cluster} still holds {holdings}{until}."
        if facts.is_queued and status.has_ended:
            return f"{note} That is outside the queue's quota, so Kueue may suspend it sooner."
        return note

    async def _removal_time(self, status: JobState) -> datetime:
        seconds = status.rayjob.ttl_seconds
        with ignoring(JobNotFoundError):  # A kernel that fetches outputs moves the time.
            rayjob, status = await self.read(status)
            seconds = rayjob["spec"].get("ttlSecondsAfterFinished") or 0
        return (status.ended_at or status.seen_at) + timedelta(seconds=seconds)

    def _is_in_doubt(self, rayjob: Json, status: JobState, cluster: Json | None) -> bool:
        is_open = self._losses.may_be_lost(rayjob, status) and not self._losses.recall(rayjob)
        return is_open and cluster_health.is_in_doubt(cluster, status.rayjob.reached_ray_at)

    async def _rayjob(self, job_id: str) -> Json:
        try:
            return await self._api.get("rayjobs", job_id)
        except NoSuchObjectError:
            raise JobNotFoundError(
                f"The namespace {self._api.namespace} has no job {job_id!r}. "
                "client.jobs() lists those it has."
            ) from None

    async def _settled(self, rayjob: Json) -> tuple[Json, JobState]:
        rayjob = await self._outcomes.settle(rayjob, self._status_of(rayjob))
        self._outcomes.note(status := self._status_of(rayjob))
        return rayjob, status

    async def _explained(self, rayjob: Json) -> JobState:
        await self._secrets.look_up(rayjob)
        rayjob, status = await self._settled(rayjob)
        if self._losses.may_be_lost(rayjob, status):
            status = await self._checked(rayjob, status)
            if is_on_ray(status) or status.phase.is_final:
                return status
        is_overdue = dig(rayjob, "status", "reason") == "DeadlineExceeded"
        if is_overdue and status.rayjob.may_still_run and is_ours(rayjob):
            with ignoring(RayJobError, TimeoutError):
                async with asyncio.timeout(_DASHBOARD_TIMEOUT_SECONDS):
                    await self._stopper.stop_leftovers(rayjob, status)
        if status.phase is Phase.QUEUED and self._api.login.token not in self._may_deactivate:
            with ignoring(RayJobError):
                self._may_deactivate[self._api.login.token] = await may_deactivate(self._api)
        status = await with_wait_reason(self._api, status)
        with_upload_step = self._memory.upload_steps.get(status.rayjob.uid)
        return with_upload_step(status, self._api, self._dashboards) if with_upload_step else status

    async def _checked(self, rayjob: Json, status: JobState) -> JobState:
        """Returns ``status``, updated after a check that its cluster still has the job."""
        name, cause, trouble = status.cluster or "", self._losses.recall(rayjob), None
        is_forgotten = False
        if is_on_ray(status) and not cause:
            try:
                return _with_rays_reason(status, await self._ray_status(status))
            except (RayJobError, TimeoutError) as error:
                _logger.debug("Ray gave no status of %s: %r", status.job_id, error)
                is_forgotten = isinstance(error, JobNotFoundError)
        with ignoring(RayJobError):
            cluster = await cluster_health.find_cluster(self._api, name)
            trouble = cluster_health.trouble(cluster, name)
            cause = cause or await self._losses.cause(status, cluster)
        if is_forgotten and not cause:
            cause = f"Its cluster {name} no longer knows the job, as after a restart of its head."
        if cause:
            return self._status_of(await self._losses.settle(rayjob, cause))
        if not is_on_ray(status):
            return status
        if trouble:
            return replace(status, reason=trouble, cause=Cause.HELD_UP)
        if status.phase is Phase.STARTING:
            shown = job_info.masked(request_in(rayjob, None))
            return replace(status, reason=setup_reason(shown["runtime_env"], None))
        return status

    async def _ray_status(self, status: JobState) -> JobState:
        async with asyncio.timeout(_DASHBOARD_TIMEOUT_SECONDS):
            async with self._dashboards.using(status.cluster) as ray:
                with ignoring(JobNotFoundError):  # A head may deny a job once.
                    return await ray.status(status.submission_id or "")
                await asyncio.sleep(_SECOND_ASK_SECONDS)
                return await ray.status(status.submission_id or "")

    def _status_of(self, rayjob: Json) -> JobState:
        secrets, loss = self._secrets.recall(rayjob["metadata"]["uid"]), self._losses.recall(rayjob)
        return rayjob_status.status_of(rayjob, self._address, self._api.clock.now(), secrets, loss)


def _may_hold_cluster(status: JobState) -> bool:
    is_made = status.rayjob.deployment is not Deployment.SUSPENDED and bool(status.cluster)
    return status.phase.is_final and is_made and not status.rayjob.existing_cluster


def _with_rays_reason(status: JobState, inner: JobState) -> JobState:
    status = replace(
        status, attempts=status.attempts + inner.attempts - 1, attempt_node_id=inner.attempt_node_id
    )
    if (inner.phase, status.phase) == (Phase.STARTING, Phase.RUNNING):  # It is between attempts.
        return replace(status, reason=inner.reason, cause=Cause.HELD_UP)
    if inner.phase is not status.phase:
        return status
    raw = {**status.raw, **({"job_id": inner.ray_job_id} if inner.ray_job_id else {})}
    return replace(
        status, reason=inner.reason, cause=inner.cause, ray_job_id=inner.ray_job_id, raw=raw
    )
