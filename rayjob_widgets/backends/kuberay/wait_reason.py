"""Finds out from pods, events and Kueue why a RayJob waits, or why its submitter failed."""

from collections.abc import Awaitable
from dataclasses import replace
from datetime import timedelta

from rayjob_widgets.backends.kuberay import rayjob_status
from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.objects import CLUSTER_LABEL, Json, dig, name_of, newest
from rayjob_widgets.errors import RayJobError, UnauthorizedError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.state import Deployment, JobState
from rayjob_widgets.status import Phase

_KUEUE_TIMEOUT = timedelta(seconds=30)
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}


async def with_wait_reason(api: KubeApi, status: JobState) -> JobState:
    """``status`` with a better reason, if there is one that we may read."""
    search = _Search(api, status)
    reason = None
    if status.phase is Phase.QUEUED:
        workload = await search.workload()
        if (end := _conditions(workload).get("Finished")) and end["status"] == "True":
            reason = f"Kueue has given up on this job: {_said(end)} Delete it."
            return replace(status, phase=Phase.FAILED, reason=reason)
        reason = await search.in_queue(workload)
    elif status.phase is Phase.STARTING and status.rayjob.deployment is Deployment.NEW:
        event = await search.warning(f"involvedObject.uid={status.rayjob.uid}")
        if event and str(event.get("reason")).startswith("InvalidRayJob"):
            # KubeRay 1.4 says so only here, and leaves the status empty for ever.
            return replace(status, phase=Phase.FAILED, reason=rayjob_status.rejection(_said(event)))
    elif status.phase is Phase.STARTING and status.ray_state is None:
        reason = await search.in_cluster()
    elif status.rayjob.has_submitter_failed:
        reason = await search.in_submitter()
    if not reason and search.closed:
        reason = f"{status.reason} You may not read {' or '.join(search.closed)}, which say more."
    return replace(status, reason=reason) if reason else status


def submitter_pods(api: KubeApi, status: JobState) -> Awaitable[list[Json]]:
    return api.list("pods", labelSelector=f"batch.kubernetes.io/job-name={status.job_id}")


def workloads(api: KubeApi, status: JobState) -> Awaitable[list[Json]]:
    return api.list("workloads", labelSelector=f"kueue.x-k8s.io/job-uid={status.rayjob.uid}")


class _Search:
    def __init__(self, api: KubeApi, status: JobState) -> None:
        self._api, self._status = api, status
        self.closed: dict[str, None] = {}

    async def workload(self) -> Json | None:
        return newest(await self._read("workloads", workloads(self._api, self._status)))

    async def in_queue(self, workload: Json | None) -> str | None:
        cause = None
        if workload:
            cause = _queue_reason(workload)
        elif event := await self.warning(f"involvedObject.uid={self._status.rayjob.uid}"):
            cause = _said(event)
        elif not self.closed and (self._status.duration or timedelta()) > _KUEUE_TIMEOUT:
            cause = "Kueue has made no Workload for it: check the queue's and the priority's names."
        return f"{self._status.reason} {cause}" if cause else None

    async def in_cluster(self) -> str | None:
        cluster, pods = self._status.cluster, []
        if self._status.rayjob.deployment is Deployment.RUNNING:
            pods = await self._read("pods", submitter_pods(self._api, self._status))
        elif cluster:
            listing = self._api.list("pods", labelSelector=f"{CLUSTER_LABEL}={cluster}")
            pods = await self._read("pods", listing)
        if reason := next(filter(None, map(_pod_reason, pods)), None):
            return reason
        pending = [name_of(pod) for pod in pods if dig(pod, "status", "phase") == "Pending"]
        for name in filter(None, [*pending[:1], cluster, self._status.job_id]):
            if event := await self.warning(f"involvedObject.name={name}"):
                return f"{self._status.reason} {_said(event)}"
        return None

    async def in_submitter(self) -> str | None:
        pod = newest(await self._read("pods", submitter_pods(self._api, self._status)))
        end = dig(pod, "status", "containerStatuses", 0, "state", "terminated") or {}
        words = _said(end) or end.get("reason")
        return f"{self._status.reason} {words}" if words else None

    async def warning(self, subject: str) -> Json | None:
        listing = self._api.list("events", fieldSelector=f"{subject},type=Warning")
        return newest(await self._read("events", listing))

    async def _read(self, kind: str, listing: Awaitable[list[Json]]) -> list[Json]:
        try:
            return await listing
        except UnauthorizedError:
            self.closed[kind] = None
        except RayJobError:
            pass
        return []


def _conditions(workload: Json | None) -> dict[str, Json]:
    return {each["type"]: each for each in dig(workload, "status", "conditions") or []}


def _queue_reason(workload: Json) -> str | None:
    conditions = _conditions(workload)
    causes = []
    if dig(workload, "spec", "active") is False:
        causes.append("Its Workload is deactivated, so it will not start.")
    if dig(conditions, "Evicted", "status") == "True":
        causes.append(f"It was evicted: {_said(conditions['Evicted'])}")
    if dig(conditions, "QuotaReserved", "status") == "False":
        causes.append(_said(conditions["QuotaReserved"]))
    elif not causes:
        causes += [
            f"The admission check {check['name']} is {check['state']}. {_said(check)}".strip()
            for check in dig(workload, "status", "admissionChecks") or []
            if check["state"] != "Ready"
        ]
    return " ".join(causes)


def _pod_reason(pod: Json) -> str | None:
    who = f"The {dig(pod, 'metadata', 'labels', 'ray.io/node-type') or 'submitter'} pod"
    state = pod.get("status") or {}
    for condition in state.get("conditions") or []:
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"{who} cannot be scheduled: {_said(condition) or condition.get('reason')}"
    for container in [*state.get("initContainerStatuses", []), *state.get("containerStatuses", [])]:
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") in _PULL_FAILURES:
            return (
                f"{who} cannot pull the image {container.get('image')}. "
                f"Check its name and pull secret. {_said(waiting)}"
            ).strip()
        if waiting.get("reason") == "CrashLoopBackOff":
            end = dig(container, "lastState", "terminated") or {}
            return (
                f"{who} keeps crashing ({end.get('reason', 'Error')}, exit code "
                f"{end.get('exitCode', 'unknown')}). See `oc logs --previous {name_of(pod)}`."
            )
        if str(waiting.get("reason")).endswith("Error"):
            return f"{who} cannot start: {_said(waiting)}"
    return None


def _said(source: Json) -> str:
    text = shorten(mask_text(source.get("message") or ""), 300).rstrip(".")
    return f"{text}." if text else ""
