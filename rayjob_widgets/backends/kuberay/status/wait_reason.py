"""Finds out from pods, events and Kueue why a RayJob waits, or why its submitter failed."""

import logging
from collections.abc import Awaitable
from dataclasses import replace
from datetime import timedelta
from itertools import filterfalse

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import (
    CLUSTER_LABEL,
    Json,
    conditions,
    created_at,
    dig,
    message_of,
    name_of,
    newest,
)
from rayjob_widgets.backends.kuberay.queues.local_queues import ASK_FOR_THE_ROLE
from rayjob_widgets.backends.kuberay.queues.workloads import list_workloads
from rayjob_widgets.backends.kuberay.status import (
    cluster_health,
    pod_reasons,
    rayjob_status,
    scheduling,
)
from rayjob_widgets.backends.kuberay.status.queue_reason import with_queue_reason
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.model.state import Deployment, JobState
from rayjob_widgets.model.status import Phase

_logger = logging.getLogger(__name__)

_KUEUE_TIMEOUT = timedelta(seconds=30)
_LASTING_COUNT = 3


async def with_wait_reason(api: KubeApi, status: JobState) -> JobState:
    """Returns ``status`` with a more exact reason, if there is one that we may read."""
    search = _ReasonSearch(api, status)
    reason = None
    if status.phase is Phase.QUEUED:
        workload = await search.workload()
        if (end := conditions(workload).get("Finished")) and end["status"] == "True":
            reason = f"Kueue has given up on this job: {message_of(end)} Delete it."
            return replace(status, phase=Phase.FAILED, reason=reason)
        if workload:
            return await with_queue_reason(api, status, workload)
        reason = await search.in_queue()
    elif status.phase is Phase.STARTING and status.rayjob.deployment is Deployment.NEW:
        event = await search.warning(f"involvedObject.uid={status.rayjob.uid}")
        if event and str(event.get("reason")).startswith("InvalidRayJob"):
            # KubeRay 1.4 says so only here, and leaves the status empty for ever.
            return replace(
                status, phase=Phase.FAILED, reason=rayjob_status.rejection(message_of(event))
            )
    elif status.phase is Phase.STARTING and status.ray_state is None:
        pods = await search.pods()
        if waiting := next(filter(scheduling.is_unscheduled, pods), None):
            return await scheduling.with_scheduling_reason(api, status, waiting)
        reason = await search.in_cluster(pods)
    elif status.rayjob.has_submitter_failed:
        reason = await search.in_submitter()
    if not reason and search.closed:
        reason = f"{status.reason} You may not read {' or '.join(search.closed)}, which say more."
        reason += f" {ASK_FOR_THE_ROLE}" if "workloads" in search.closed else ""
    return replace(status, reason=reason) if reason else status


def submitter_pods(api: KubeApi, status: JobState) -> Awaitable[list[Json]]:
    return api.list("pods", labelSelector=f"batch.kubernetes.io/job-name={status.job_id}")


class _ReasonSearch:
    def __init__(self, api: KubeApi, status: JobState) -> None:
        self._api, self._status = api, status
        self.closed: dict[str, None] = {}

    async def workload(self) -> Json | None:
        return newest(
            await self._read("workloads", list_workloads(self._api, self._status.rayjob.uid))
        )

    async def in_queue(self) -> str | None:
        """Explains a job that has no Workload, or none that we may read."""
        cause = None
        if event := await self.warning(f"involvedObject.uid={self._status.rayjob.uid}"):
            cause = message_of(event)
        elif not self.closed and (self._status.duration or timedelta()) > _KUEUE_TIMEOUT:
            cause = "Kueue has made no Workload for it: check the queue's and the priority's names."
        return f"{self._status.reason} {cause}" if cause else None

    async def pods(self) -> list[Json]:
        cluster, pods = self._status.cluster, []
        if self._status.rayjob.deployment is Deployment.RUNNING:
            pods = await self._read("pods", submitter_pods(self._api, self._status))
        elif cluster:
            listing = self._api.list("pods", labelSelector=f"{CLUSTER_LABEL}={cluster}")
            pods = await self._read("pods", listing)
        # Pods of a shared cluster, or of an attempt that is over, may be on their way out.
        return [pod for pod in pods if not dig(pod, "metadata", "deletionTimestamp")]

    async def in_cluster(self, pods: list[Json]) -> str | None:
        if reason := next(filter(None, map(pod_reasons.from_status, pods)), None):
            return reason
        unready = sorted(filterfalse(pod_reasons.is_ready, pods), key=_is_worker)
        now = self._api.clock.now()
        event = await self._pod_warning(unready[0]) if unready else None
        if event and (reason := pod_reasons.from_event(unready[0], event, now)):
            return reason
        if cause := await self._in_conditions() or await self._since_last_pod(pods):
            return f"{self._status.reason} {cause}"
        return pod_reasons.while_starting(unready[0], now) if unready else None

    async def in_submitter(self) -> str | None:
        """Says why the first submitter pod failed. Later pods only ran into its failure."""
        pods = await self._read("pods", submitter_pods(self._api, self._status))
        words = next(
            filter(None, map(pod_reasons.termination_reason, sorted(pods, key=created_at))), None
        )
        if words is None and not pods and "pods" not in self.closed:
            words = "The pod is gone: it was deleted, or its node was drained."
        first, dot, rest = self._status.reason.partition(". ")
        return f"{first.rstrip('.')}. {words}{dot and ' '}{rest}" if words else None

    async def warning(self, subject: str, *, but: str = "") -> Json | None:
        listing = self._api.list("events", fieldSelector=f"{subject},type=Warning")
        events = [
            event for event in await self._read("events", listing) if event.get("reason") != but
        ]
        return max(filterfalse(_is_from_a_stale_cache, events), key=_last_seen, default=None)

    async def _pod_warning(self, pod: Json) -> Json | None:
        """Returns a pod's latest warning. Events stay for an hour, so past steps are left out."""
        has_node = dig(pod, "spec", "nodeName") or "PodScheduled" in conditions(pod)
        subject = f"involvedObject.name={name_of(pod)}"
        event = await self.warning(subject, but="FailedScheduling" if has_node else "")
        is_running = dig(pod, "status", "phase") == "Running"
        return None if is_running and dig(event, "reason") != "Unhealthy" else event

    async def _in_conditions(self) -> str | None:
        if (name := self._status.cluster) is None:
            return None
        try:
            cluster = await cluster_health.find_cluster(self._api, name)
        except RayJobError as error:
            _logger.debug("The RayCluster's conditions were not read: %s", error)
            return None
        found = conditions(cluster)
        for kind, bad in (("ReplicaFailure", "True"), ("AuthenticationReady", "False")):
            if dig(found, kind, "status") == bad and (cause := message_of(found[kind])):
                return cause
        if self._status.rayjob.existing_cluster:
            return cluster_health.trouble(cluster, name)
        return cluster_health.head_trouble(found.get("HeadPodReady") or {})

    async def _since_last_pod(self, pods: list[Json]) -> str | None:
        """A warning about the cluster or the job that no pod has been made since."""
        made_at = max(map(created_at, pods), default="")
        for name in filter(None, [self._status.cluster, self._status.job_id]):
            # The submitter's Job has the RayJob's name, and says this of an earlier attempt.
            event = await self.warning(f"involvedObject.name={name}", but="BackoffLimitExceeded")
            if event and _last_seen(event) >= made_at:
                return message_of(event)
        return None

    async def _read(self, kind: str, listing: Awaitable[list[Json]]) -> list[Json]:
        try:
            return await listing
        except UnauthorizedError as error:
            _logger.debug("The %s may not be read: %s", kind, error)
            self.closed[kind] = None
        except RayJobError as error:
            _logger.debug("The %s were not read: %s", kind, error)
        return []


def _is_worker(pod: Json) -> bool:
    return bool(dig(pod, "metadata", "labels", "ray.io/node-type") == "worker")


def _last_seen(event: Json) -> str:
    return (
        dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or created_at(event)
    )


def _is_from_a_stale_cache(event: Json) -> bool:
    """KubeRay often repeats a step that it has just taken, and warns when that is refused."""
    reason, message = event.get("reason") or "", event.get("message") or ""
    if reason.startswith("FailedToDelete"):
        return message.endswith("not found")
    # A name that something else has taken is refused again and again.
    is_rare = (event.get("count") or 1) < _LASTING_COUNT
    return reason.startswith("FailedToCreate") and message.endswith("already exists") and is_rare
