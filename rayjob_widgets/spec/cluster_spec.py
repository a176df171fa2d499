"""The description of a Ray cluster that KubeRay makes for one job."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec import kube_names, values
from rayjob_widgets.spec.masking import mask_data
from rayjob_widgets.spec.quantities import parse_bytes, parse_count, parse_whole

# One amount, or a request and a limit.
Amount = float | str | tuple[float | str, float | str]

# Ray's name for each Kubernetes resource that is not a plain GPU.
_RAY_NAMES = {
    "aws.amazon.com/neuroncore": "neuron_cores",
    "google.com/tpu": "TPU",
    "habana.ai/gaudi": "HPU",
    "huawei.com/Ascend310": "NPU",
    "huawei.com/Ascend910": "NPU",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class ClusterSpec:
    """A Ray cluster that KubeRay makes for one job: a head, and equal workers.

    An amount is one value, or a pair of a request and a limit.

    Args:
        image: By default the Ray image that OpenShift AI publishes for this Python.
        workers: How many workers there are.
        cpu: Each worker's CPUs, such as ``2`` or ``"500m"``.
        memory: Each worker's memory, such as ``"4Gi"``.
        accelerators: Each worker's, such as ``{"nvidia.com/gpu": 1}``.
        tolerations: The workers', as dicts or Kubernetes objects.
        head_cpu: The head's CPUs.
        head_memory: The head's memory.
        head_accelerators: The head's accelerators.
        head_tolerations: The head's tolerations.
        accelerator_names: Ray's name for a Kubernetes resource that it does not know.
        volumes: For every pod, as dicts or Kubernetes objects.
        volume_mounts: Where those volumes appear.
        pull_secrets: Names of Secrets with which to pull the image.
        env: Variables for every pod.
        env_from_secrets: Names of Secrets whose keys become variables.
        labels: For every pod.
        annotations: For every pod.

    Raises:
        InvalidInputError: A value cannot be used. Its ``field`` names the argument.

    Example:
        >>> cluster = ClusterSpec(workers=2, memory="16Gi", accelerators={"nvidia.com/gpu": 1})
        >>> job = KubeRayClient().submit(spec, cluster=cluster)
    """

    image: str | None = None
    workers: int = 1
    cpu: Amount = 1
    memory: Amount = "4Gi"
    accelerators: Mapping[str, int] = field(default_factory=dict, hash=False)
    tolerations: Sequence[Any] = field(default=(), hash=False)
    head_cpu: Amount = 2
    head_memory: Amount = "8Gi"
    head_accelerators: Mapping[str, int] = field(default_factory=dict, hash=False)
    head_tolerations: Sequence[Any] = field(default=(), hash=False)
    accelerator_names: Mapping[str, str] = field(default_factory=dict, hash=False)
    volumes: Sequence[Any] = field(default=(), hash=False)
    volume_mounts: Sequence[Any] = field(default=(), hash=False)
    pull_secrets: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    env_from_secrets: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            object.__setattr__(self, name, clean_cluster_field(name, getattr(self, name)))
        declared = {volume.get("name") for volume in self.volumes}
        for mount in self.volume_mounts:
            if mount.get("name") not in declared:
                raise InvalidInputError(
                    f"The mount {mount.get('name')!r} has no volume of that name. "
                    "Add it to volumes.",
                    "volume_mounts",
                )

    def __repr__(self) -> str:
        given = {
            f.name: value for f in fields(self) if (value := getattr(self, f.name)) or value == 0
        }
        shown = [
            f"{name}={mask_data(value) if isinstance(value, dict) else value!r}"
            for name, value in given.items()
        ]
        return f"ClusterSpec({', '.join(shown)})"


def image_of(cluster: ClusterSpec) -> str:
    """By default, the image that OpenShift AI publishes for this Python."""
    tag = "2.52.1-py311-cu121" if sys.version_info < (3, 12) else "2.55.1-py312-cu128"
    return cluster.image or f"quay.io/modh/ray:{tag}"


def request_and_limit(amount: Amount) -> tuple[float, float]:
    request, limit = amount if isinstance(amount, tuple) else (amount, amount)
    return float(request), float(limit)


def ray_resources(cluster: ClusterSpec, accelerators: Mapping[str, int]) -> dict[str, int]:
    """``accelerators`` under the names that Ray's tasks ask for."""
    names = {**_RAY_NAMES, **cluster.accelerator_names}
    totals: dict[str, int] = {}
    for resource, count in accelerators.items():
        is_gpu = resource.endswith("gpu") or resource.startswith("nvidia.com/mig-")
        name = names.get(resource, "GPU" if is_gpu else resource.rpartition("/")[2])
        totals[name] = totals.get(name, 0) + count
    return totals


def clean_cluster_field(name: str, value: Any) -> Any:
    """Check one field of a ``ClusterSpec``, and return its value in normal form."""
    match name.removeprefix("head_"):
        case "image":
            image = values.text(value or "", name).strip()
            if re.search(r"\s|://", image):
                raise InvalidInputError(
                    "An image is named as registry.example.com/team/ray:tag, with no spaces.", name
                )
            return image or None
        case "workers":
            return parse_whole(value, name)
        case "cpu" | "memory":
            return _amount(value, name)
        case "accelerators":
            counts = values.mapping(value, name).items()
            return {kube_names.resource(key, name): parse_whole(n, name) for key, n in counts}
        case "accelerator_names":
            pairs = values.mapping(value, name).items()
            return {key: kube_names.label_value(ray_name, name) for key, ray_name in pairs}
        case "tolerations" | "volumes" | "volume_mounts":
            return tuple(_kubernetes_object(item, name) for item in values.items(value, name))
        case "pull_secrets" | "env_from_secrets":
            return tuple(kube_names.object_name(item, name) for item in values.items(value, name))
        case "env":
            given = values.variables(value, name).items()
            return {kube_names.variable(key, name): text for key, text in given}
        case _:
            check = kube_names.label_value if name == "labels" else values.text
            pairs = values.mapping(value, name).items()
            return {kube_names.label_key(key, name): check(text, name) for key, text in pairs}


def _amount(value: object, name: str) -> Amount:
    parse = parse_count if name.endswith("cpu") else parse_bytes
    pair = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    request, limit = (parse(each, name) for each in pair)
    if not 0 < request <= limit:
        raise InvalidInputError(
            f"{name} needs a request above 0, and no higher than its limit.", name
        )
    return request if request == limit else (request, limit)


def _kubernetes_object(item: object, name: str) -> dict[str, Any]:
    if type(item).__module__.startswith("kubernetes."):
        from kubernetes.client import ApiClient

        item = ApiClient().sanitize_for_serialization(item)
    return values.mapping(item, name)
