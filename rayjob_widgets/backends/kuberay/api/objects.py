"""Kubernetes objects as plain JSON, and the labels and annotations that we use."""

from datetime import datetime
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.secrets.masking import mask_text

Json = dict[str, Any]

# Where OpenShift AI, or else Open Data Hub, keeps what all projects share.
PLATFORM_NAMESPACES = ("redhat-ods-applications", "opendatahub")

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
CLUSTER_LABEL = "ray.io/cluster"
NAME_ANNOTATION = "rayjob-widgets/name"
# Distinguishes the RayJob that our request made from another of the same name.
SUBMIT_ANNOTATION = "rayjob-widgets/submit-id"
SECRET_ANNOTATION = "rayjob-widgets/has-secret"
# Marks a job with checkpoints. It holds the volume that has them, or is empty.
CHECKPOINTS_ANNOTATION = "rayjob-widgets/checkpoints"
# Distinguishes a stop from a suspension, since both leave a RayJob Suspended.
STOPPED_ANNOTATION = "rayjob-widgets/stopped"
# Why a job that KubeRay still took for running was ended.
LOST_ANNOTATION = "rayjob-widgets/lost"
# How Ray ended the job, which a suspension would erase from the status.
OUTCOME_ANNOTATION = "rayjob-widgets/outcome"
# The submitted values of the fields that we or Kueue may change later.
SUBMITTED_ANNOTATION = "rayjob-widgets/as-submitted"
# Marks a warm cluster's RayJob, and holds its settings.
WARM_ANNOTATION = "rayjob-widgets/warm"


def dig(data: Any, *path: str | int) -> Any:
    """The value at ``path``, or None if any part of it is missing."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def name_of(kube_object: Json) -> str:
    return str(kube_object["metadata"]["name"])


def ray_containers(cluster: Json) -> list[Json]:
    """Returns the Ray container of each group in a RayCluster's spec, with the head's first."""
    groups = [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]
    return [dig(group, "template", "spec", "containers", 0) for group in groups]


def annotation(kube_object: Json, key: str) -> str | None:
    text: str | None = dig(kube_object, "metadata", "annotations", key)
    return text


def conditions(kube_object: Json | None) -> dict[str, Json]:
    return {
        condition["type"]: condition for condition in dig(kube_object, "status", "conditions") or []
    }


def parse_time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def quantity(amount: str | float) -> float:
    """Reads an amount such as 500m or 4Gi. Raises ``ValueError``."""
    from kubernetes.utils import parse_quantity  # This is slow to import.

    return float(parse_quantity(amount))


def created_at(kube_object: Json) -> str:
    """Returns the creation time as text, which sorts by time."""
    return dig(kube_object, "metadata", "creationTimestamp") or ""


def newest(kube_objects: list[Json]) -> Json | None:
    return max(kube_objects, key=created_at, default=None)


def message_of(source: Json, limit: int = 400) -> str:
    """The message of a condition, an event or a container's state, as a sentence."""
    text = shorten(mask_text(source.get("message") or ""), limit).rstrip(".:; ")
    return f"{text}." if text else ""
