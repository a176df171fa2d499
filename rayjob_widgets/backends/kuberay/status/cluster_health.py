"""What a RayCluster and its head pod say of the jobs on it. Its `status.state` is never read:
that stays `ready` when the head has died."""

import re
from datetime import datetime

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import (
    CLUSTER_LABEL,
    QUEUE_LABEL,
    Json,
    annotation,
    conditions,
    created_at,
    dig,
    message_of,
    name_of,
    parse_time,
)

_STEPS_OF_A_START = {
    "HeadPodNotFound",
    "ContainersNotReady",
    "ContainerCreating",
    "PodInitializing",
}
_UNREADY_CONTAINERS = re.compile(r"^containers with unready status: \[.*?\](?:; [\w-]+: *)?")


async def find_cluster(api: KubeApi, name: str) -> Json | None:
    try:
        return await api.get("rayclusters", name)
    except NoSuchObjectError:
        return None


def is_shared(cluster: Json) -> bool:
    """Whether the cluster outlives jobs. One that a RayJob owns is removed with that job."""
    owners = dig(cluster, "metadata", "ownerReferences") or []
    return all(owner["kind"] != "RayJob" for owner in owners)


def is_up(cluster: Json | None) -> bool:
    """Whether the cluster exists and is not suspended, which would remove its pods and files."""
    is_going = dig(cluster, "metadata", "deletionTimestamp") or dig(cluster, "spec", "suspend")
    return cluster is not None and not is_going


def is_starting(cluster: Json | None) -> bool:
    """Whether the cluster waits in its queue, or has never had all its pods ready."""
    if cluster is None or dig(cluster, "metadata", "deletionTimestamp"):
        return False
    if dig(cluster, "spec", "suspend"):
        return bool(dig(cluster, "metadata", "labels", QUEUE_LABEL))
    found = conditions(cluster)
    steps = (dig(found, kind, "status") for kind in ("HeadPodReady", "RayClusterProvisioned"))
    return "True" not in steps


def trouble(cluster: Json | None, name: str) -> str | None:
    """Why the cluster cannot take a job now."""
    if cluster is None or dig(cluster, "metadata", "deletionTimestamp"):
        return f"The cluster {name} no longer exists."
    if dig(cluster, "spec", "suspend"):
        return f"The cluster {name} is {'in its queue' if is_starting(cluster) else 'suspended'}."
    if (head := conditions(cluster).get("HeadPodReady")) and head["status"] != "True":
        return f"The head of the cluster {name} is not ready. {head_trouble(head)}".strip()
    return None


def head_trouble(condition: Json) -> str:
    """What ``HeadPodReady`` says, unless that is only a step of every start."""
    if condition.get("status") != "False" or condition.get("reason") in _STEPS_OF_A_START:
        return ""
    # KubeRay lists the containers, and then each one's message, which is often empty.
    return message_of({"message": _UNREADY_CONTAINERS.sub("", condition.get("message") or "")})


def is_in_doubt(cluster: Json | None, since: datetime | None) -> bool:
    """Whether anything has happened that a job which began at ``since`` may not have survived."""
    if cluster is None or trouble(cluster, "") or _is_after(created_at(cluster), since):
        return True
    return _is_after(dig(conditions(cluster), "HeadPodReady", "lastTransitionTime"), since)


async def loss(api: KubeApi, cluster: Json | None, name: str, since: datetime | None) -> str | None:
    """Says what has surely ended a job that began at ``since``. A slow head is no such cause."""
    is_going = cluster is None or dig(cluster, "metadata", "deletionTimestamp")
    if cluster is None or is_going or _is_after(created_at(cluster), since):
        return f"Its cluster {name} was deleted."
    if dig(cluster, "spec", "suspend"):
        return f"Its cluster {name} was suspended or preempted."
    if not since or not is_in_doubt(cluster, since) or _has_fault_tolerance(cluster):
        return None
    if all(_has_restarted(pod, since) for pod in await head_pods(api, name_of(cluster))):
        return f"The head of its cluster {name} died or restarted."
    return None


async def head_pods(api: KubeApi, cluster: str | None) -> list[Json]:
    return await api.list("pods", labelSelector=f"{CLUSTER_LABEL}={cluster},ray.io/node-type=head")


def holdings(cluster: Json) -> str:
    """Returns the resources that a cluster holds, such as "3 CPU, 12Gi of memory"."""
    units = {"desiredCPU": "CPU", "desiredMemory": "of memory", "desiredGPU": "GPU"}
    amounts = {unit: str(dig(cluster, "status", key) or 0) for key, unit in units.items()}
    return ", ".join(f"{amount} {unit}" for unit, amount in amounts.items() if amount != "0")


def _has_fault_tolerance(cluster: Json) -> bool:
    options = dig(cluster, "spec", "gcsFaultToleranceOptions")
    return bool(options) or annotation(cluster, "ray.io/ft-enabled") == "true"


def _has_restarted(pod: Json, since: datetime) -> bool:
    name = dig(pod, "spec", "containers", 0, "name")
    statuses = dig(pod, "status", "containerStatuses") or []
    ray: Json = next((container for container in statuses if container["name"] == name), {})
    return bool(
        _is_after(created_at(pod), since)
        or dig(pod, "status", "phase") in {"Failed", "Succeeded"}
        or dig(ray, "state", "terminated")
        or _is_after(dig(ray, "lastState", "terminated", "finishedAt"), since)
    )


def _is_after(text: str | None, since: datetime | None) -> bool:
    return bool(since and (then := parse_time(text)) and then > since)
