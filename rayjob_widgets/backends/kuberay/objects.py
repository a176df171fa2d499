"""Kubernetes objects as plain JSON, and the labels and annotations that we use."""

from typing import Any

Json = dict[str, Any]

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
CLUSTER_LABEL = "ray.io/cluster"
NAME_ANNOTATION = "rayjob-widgets/name"
# Tells a RayJob that our own request made from another of the same name.
SUBMIT_ANNOTATION = "rayjob-widgets/submit-id"
SECRET_ANNOTATION = "rayjob-widgets/has-secret"
# Tells a stop from a pause, since both leave a RayJob Suspended.
STOPPED_ANNOTATION = "rayjob-widgets/stopped"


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


def newest(kube_objects: list[Json]) -> Json | None:
    return max(kube_objects, key=lambda o: o["metadata"]["creationTimestamp"], default=None)
