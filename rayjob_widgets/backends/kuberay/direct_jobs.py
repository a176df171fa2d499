"""Jobs that went straight to a RayCluster's dashboard, and have no RayJob.

Kubernetes knows nothing of them, so they are found by asking each cluster.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from rayjob_widgets.backends.base import (
    PendingStop,
    Progress,
    Submission,
    ignore_progress,
    stop_effect,
)
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.http.retrying import RETRY_SECONDS, retry
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, name_of
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.status import cluster_health
from rayjob_widgets.backends.kuberay.status.rayjob_status import deadline_passed
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.job_info import DIRECT_KEY, JobInfo
from rayjob_widgets.model.errors import (
    DuplicateJobError,
    JobLostError,
    JobNotFoundError,
    NoListenerError,
    RayJobError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.model.state import JobState, SubmissionMode
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import command_of
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.wrappers import with_time_limit
from rayjob_widgets.tracing import ignoring

_ANSWER_SECONDS = 6
# Most clusters have no such jobs, and many dashboards are out of reach. Those are asked seldom.
_EMPTY_SECONDS = 10
_FAILING_SECONDS = 30
_TIME_LIMIT_CODES = {124, 137, -9}


@dataclass
class _ClusterListing:
    """The last job list from one cluster."""

    statuses: list[JobState] = field(default_factory=list)
    error: str | None = None
    due_at: float = -float("inf")
    task: asyncio.Task[None] | None = None


def as_direct(spec: JobSpec, deadline: int | None) -> JobSpec:
    command = command_of(spec)
    return replace(
        spec,
        entrypoint=with_time_limit(command, deadline) if deadline else command,
        metadata={**spec.metadata, DIRECT_KEY: str(deadline or 0)},
    )


class DirectJobs:
    def __init__(self, api: KubeApi, dashboards: Dashboards, address: str) -> None:
        self._api, self._dashboards, self._address = api, dashboards, address
        self._listings: dict[str, _ClusterListing] = {}

    async def submit(self, submission: Submission) -> JobState:
        placement = submission.placement or Placement()
        name, deadline = placement.existing_cluster or "", placement.deadline_seconds
        spec = as_direct(submission.spec, deadline)
        await self.require_dashboard(name, submission.progress)
        async with self._dashboards.using(name) as ray:
            try:
                status = await ray.submit(replace(submission, spec=spec))
            except DuplicateJobError:
                raise DuplicateJobError(
                    f"The cluster {name} already has a job {spec.submission_id!r}. "
                    "Delete it, or choose another name."
                ) from None
        self._listings.pop(name, None)
        return self._in_namespace(status, name, deadline)

    async def require_dashboard(self, name: str, progress: Progress) -> RayBackend:
        try:
            return await self._dashboards.await_start(name, progress)
        except UnreachableError as error:
            trouble = cluster_health.trouble(
                await cluster_health.find_cluster(self._api, name), name
            )
            raise UnreachableError(
                f"Kueue blocks RayJobs for existing clusters in {self._api.namespace}, as it does "
                f"wherever a queue is named default, so this job needs the dashboard of {name}. "
                "Run it on a new cluster, or from a workbench in that namespace. "
                f"{trouble or error}"
            ) from None

    async def named(self, job_id: str, cluster: str) -> JobState | None:
        with ignoring(NoSuchClusterError, JobNotFoundError):
            await self._dashboards.find(cluster, afresh=True)
            async with self._dashboards.using(cluster) as ray:
                info = await ray.api.info(job_id)
            if DIRECT_KEY in (info.get("metadata") or {}):
                return await self.explain(self.status_of(info, cluster))
        return None

    async def statuses(self, clusters: list[Json], *, is_urgent: bool = False) -> list[JobState]:
        """Lists the jobs. Those on a cluster that does not answer are as they were last seen."""
        by_name = {name_of(cluster): cluster for cluster in clusters}
        self._listings = {name: self._listings.get(name) or _ClusterListing() for name in by_name}
        awaited = []
        for name, listing in (listings := self._listings).items():
            if (is_urgent or loop_time() >= listing.due_at) and not listing.task:
                listing.task = asyncio.create_task(self._list(by_name[name], listing))
            # A dashboard that has failed must not hold up each list.
            if listing.task and (is_urgent or not listing.error):
                awaited.append(asyncio.shield(listing.task))
        listed = list(listings.values())
        await asyncio.gather(*awaited)
        return [
            status if status.has_ended else replace(status, connection_error=listing.error)
            for listing in listed
            for status in listing.statuses
        ]

    def forget_listings(self) -> None:
        """Ask every cluster at the next listing, however lately it was asked."""
        for listing in self._listings.values():
            listing.due_at = -float("inf")

    def is_listed(self, status: JobState) -> bool:
        listing = self._listings.get(status.cluster or "")
        return bool(listing and listing.statuses and not listing.error)

    def unanswered(self) -> list[str]:
        return [name for name, listing in self._listings.items() if listing.error]

    async def explain(self, status: JobState) -> JobState:
        async with self._reaching(status) as ray:
            found = await ray.status(status.job_id)
        return self._in_namespace(found, status.cluster or "", status.rayjob.deadline_seconds)

    async def spec_of(self, status: JobState) -> JobSpec:
        async with self._reaching(status) as ray:
            return await ray.spec_of(status)

    def stop_warning(self, status: JobState) -> str:
        return f"{stop_effect(status)} The cluster {status.cluster} stays."

    async def stop(self, status: JobState) -> PendingStop | None:
        async def attempt() -> PendingStop | None:
            async with self._reaching(status) as ray:
                return await ray.stop(status)

        return await retry(attempt, ignore_progress, give_up_on=NoListenerError)

    async def delete(self, status: JobState, *, even_if_active: bool = False) -> None:
        give_up_at = loop_time() + RETRY_SECONDS
        while even_if_active and not status.has_ended and loop_time() < give_up_at:
            await self.stop(status)
            await asyncio.sleep(0.5)
            status = await self.explain(status)
        async with self._reaching(status) as ray:
            await ray.delete(status)
        self._listings.pop(status.cluster or "", None)

    @asynccontextmanager
    async def _reaching(self, status: JobState) -> AsyncIterator[RayBackend]:
        name = status.cluster or ""
        try:
            async with self._dashboards.using(name) as ray:
                yield ray
        except (UnreachableError, NoSuchClusterError, UnauthorizedError, JobNotFoundError):
            cluster = await cluster_health.find_cluster(self._api, name)
            with ignoring(UnauthorizedError):  # Pods may be closed to us.
                if cause := await cluster_health.loss(self._api, cluster, name, status.started_at):
                    raise JobLostError(cause) from None
            raise

    async def _list(self, cluster: Json, listing: _ClusterListing) -> None:
        name = name_of(cluster)
        try:
            if trouble := cluster_health.trouble(cluster, name):
                raise UnreachableError(trouble)
            async with asyncio.timeout(_ANSWER_SECONDS), self._dashboards.using(name) as ray:
                infos = await ray.api.infos()
            ours = [info for info in infos if DIRECT_KEY in (info.get("metadata") or {})]
            listing.statuses = await asyncio.to_thread(
                lambda: [self.status_of(info, name) for info in ours]
            )
            listing.error, pause = None, 0 if ours else _EMPTY_SECONDS
        except (RayJobError, TimeoutError) as error:
            listing.error = str(error) or f"The dashboard of {name} is slow to answer."
            pause = 0 if listing.statuses else _FAILING_SECONDS
        finally:
            listing.task = None
        listing.due_at = loop_time() + pause

    def status_of(self, info: JobInfo, cluster: str) -> JobState:
        status = job_info.status_of(info, self._address, self._api.clock.now())
        mark = str(info["metadata"][DIRECT_KEY])
        return self._in_namespace(status, cluster, int(mark) if mark.isdecimal() else None)

    def _in_namespace(self, status: JobState, cluster: str, deadline: int | None) -> JobState:
        facts = replace(
            status.rayjob,
            mode=SubmissionMode.DIRECT,
            existing_cluster=cluster,
            deadline_seconds=deadline or None,
        )
        status = replace(
            status,
            address=self._address,
            namespace=self._api.namespace,
            cluster=cluster,
            rayjob=facts,
            raw={**status.raw, "submissionMode": "the cluster's dashboard"},
        )
        began = facts.reached_ray_at or status.started_at
        lasted = ((status.ended_at or status.seen_at) - began).total_seconds() if began else 0
        was_cut = status.phase is Phase.FAILED and status.exit_code in _TIME_LIMIT_CODES
        if was_cut and deadline and lasted >= deadline:
            return replace(status, reason=deadline_passed(deadline), message="", exit_code=None)
        return status
