"""The Workload by which Kueue follows a RayJob."""

import logging
from collections.abc import Awaitable
from urllib.parse import quote

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchKindError
from rayjob_widgets.backends.kuberay.api.objects import Json, conditions, dig, name_of
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.tracing import ignoring

_EVICTIONS = {
    "PodsReadyTimeout": "Its pods were not ready in time, so Kueue took its quota back.",
    "ClusterQueueStopped": "An administrator has stopped its queue.",
    "LocalQueueStopped": "An administrator has stopped its queue.",
    "NodeFailures": "One of its nodes failed.",
    "AdmissionCheck": "One of its queue's admission checks has failed.",
    "Deactivated": "Its Workload was deactivated.",
}

_logger = logging.getLogger(__name__)


def list_workloads(api: KubeApi, uid: str) -> Awaitable[list[Json]]:
    return api.list("workloads", labelSelector=f"kueue.x-k8s.io/job-uid={uid}")


async def deactivate(api: KubeApi, uid: str) -> bool:
    """Take a RayJob out of its queue. Returns whether that could be done."""
    try:
        found = await list_workloads(api, uid)
        for workload in found:
            await api.patch("workloads", name_of(workload), {"spec": {"active": False}})
    except (UnauthorizedError, NoSuchKindError) as error:
        _logger.debug("No Workload was deactivated. %s", error)
        return False
    return bool(found)


async def may_deactivate(api: KubeApi) -> bool:
    return await api.may("list", "workloads") and await api.may("patch", "workloads")


def eviction_cause(workload: Json | None) -> str | None:
    """Says why Kueue has taken the Workload's quota away, if it has."""
    found = conditions(workload)
    if dig(found, "Evicted", "status") != "True":
        return None
    if (reason := found["Evicted"].get("reason")) != "Preempted":
        return _EVICTIONS.get(str(reason), "Kueue has evicted it.")
    if str(dig(found, "Preempted", "reason")).startswith("InCohort"):
        return "Another queue took back the quota that it had borrowed."
    return "A job of higher priority took its place."


async def place_in_line(api: KubeApi, queue: str, workload: Json) -> int | None:
    """Counts from 1, among all the projects that share the quota. It may be closed to us."""
    for version in ("v1beta2", "v1beta1"):
        with ignoring(RayJobError):
            waiting = await api.read(
                f"/apis/visibility.kueue.x-k8s.io/{version}/namespaces/{api.namespace}"
                f"/localqueues/{quote(queue, safe='')}/pendingworkloads"
            )
            places = {
                dig(item, "metadata", "name"): (item.get("positionInClusterQueue") or 0) + 1
                for item in waiting.get("items") or []
            }
            return places.get(name_of(workload))
    return None
