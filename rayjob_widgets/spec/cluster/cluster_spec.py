"""The description of a Ray cluster that KubeRay makes for a job."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec import values
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.default_image import IMAGE_VARIABLE, default_image
from rayjob_widgets.spec.quantities import parse_bytes, parse_count, parse_seconds, parse_whole

# One amount, or a request and a limit.
Amount = float | str | tuple[float | str, float | str]

# Ray's name for each Kubernetes resource that is not a plain GPU.
RAY_NAMES = {
    "aws.amazon.com/neuroncore": "neuron_cores",
    "google.com/tpu": "TPU",
    "habana.ai/gaudi": "HPU",
    "huawei.com/Ascend310": "NPU",
    "huawei.com/Ascend910": "NPU",
}
MAIN_GROUP = "workers"
USUAL_AMOUNTS = {"cpu": 1, "memory": "4Gi", "head_cpu": 2, "head_memory": "8Gi"}
# A warm cluster ends this long after the last submit, whatever runs on it.
WARM_LIMIT_SECONDS = 12 * 3600
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_TOLERATION_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
# An additional worker group does not inherit these settings from the cluster.
_GROUP_DEFAULTS: dict[str, Any] = {
    "workers": 1,
    "min_workers": None,
    "max_workers": None,
    "accelerators": {},
}
_GROUP_FIELDS = [
    *_GROUP_DEFAULTS,
    *("cpu", "memory", "tolerations", "node_selector", "image", "env", "labels"),
]


@dataclass(frozen=True, kw_only=True, repr=False)
class ClusterSpec:
    """A Ray cluster that KubeRay makes for a job: a head, and workers.

    An amount is one value, or a pair of a request and a limit.

    Args:
        profile: The name of one of OpenShift AI's hardware profiles. It gives the workers, or a
            head alone, the amounts that are left out here, and their queue and nodes.
        idle_minutes: Keeps the cluster warm. Your later jobs with an equal spec and queue go to
            it, and it ends itself after this long with no job. It also takes text, as ``"2h"``.
        image: By default ``RAYJOB_WIDGETS_IMAGE``, else OpenShift AI's Ray image for this Python.
        workers: How many workers there are at first.
        min_workers: The fewest that autoscaling leaves. By default ``workers``.
        max_workers: The most that autoscaling adds up to. By default ``workers``.
        cpu: Each worker's CPUs, such as ``2`` or ``"500m"``. By default 1.
        memory: Each worker's memory. By default ``"4Gi"``.
        accelerators: Each worker's, such as ``{"nvidia.com/gpu": 1}``.
        tolerations: The workers', as dicts or Kubernetes objects.
        node_selector: Labels that the workers' nodes must have.
        worker_groups: Further kinds of worker. Each is a dict with a ``name``, and any of the
            arguments above, ``env`` and ``labels``.
        head_cpu: The head's CPUs. By default 2.
        head_memory: The head's memory. By default ``"8Gi"``.
        head_accelerators: The head's accelerators.
        head_tolerations: The head's tolerations.
        head_node_selector: Labels that the head's node must have.
        accelerator_names: Ray's name for a Kubernetes resource that it does not know.
        volumes: For every pod, as dicts or Kubernetes objects.
        volume_mounts: Where those volumes appear.
        pull_secrets: Names of Secrets with which to pull the image.
        service_account: The one that the pods run as.
        restricted: Whether the pods meet Kubernetes' restricted pod security. By default they
            do if the namespace is seen to enforce it.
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

    profile: str | None = None
    idle_minutes: float | str | None = None
    image: str | None = None
    workers: int = 1
    min_workers: int | None = None
    max_workers: int | None = None
    cpu: Amount | None = None
    memory: Amount | None = None
    accelerators: Mapping[str, int] = field(default_factory=dict, hash=False)
    tolerations: Sequence[Any] = field(default=(), hash=False)
    node_selector: Mapping[str, str] = field(default_factory=dict, hash=False)
    worker_groups: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    head_cpu: Amount | None = None
    head_memory: Amount | None = None
    head_accelerators: Mapping[str, int] = field(default_factory=dict, hash=False)
    head_tolerations: Sequence[Any] = field(default=(), hash=False)
    head_node_selector: Mapping[str, str] = field(default_factory=dict, hash=False)
    accelerator_names: Mapping[str, str] = field(default_factory=dict, hash=False)
    volumes: Sequence[Any] = field(default=(), hash=False)
    volume_mounts: Sequence[Any] = field(default=(), hash=False)
    pull_secrets: Sequence[str] = ()
    service_account: str | None = None
    restricted: bool | None = None
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    env_from_secrets: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in (spec_field.name for spec_field in fields(self)):
            if (value := getattr(self, name)) is None and not self.profile:
                value = USUAL_AMOUNTS.get(name)
            object.__setattr__(self, name, clean_cluster_field(name, value))
        _check_mounts(self)
        _check_workers(self)
        groups_of(self)

    def __repr__(self) -> str:
        given = {
            f.name: value for f in fields(self) if (value := getattr(self, f.name)) or value == 0
        }
        for name, value in given.items():
            if isinstance(value, dict) or name == "worker_groups":
                given[name] = mask_data(value)
        shown = [f"{name}={value!r}" for name, value in given.items()]
        return f"ClusterSpec({', '.join(shown)})"


def given_settings(cluster: ClusterSpec) -> dict[str, Any]:
    """Returns the arguments that make ``cluster``, without those that could be left out."""
    bare = ClusterSpec(profile=cluster.profile)
    return {
        spec_field.name: value
        for spec_field in fields(cluster)
        if (value := getattr(cluster, spec_field.name)) != getattr(bare, spec_field.name)
        or (value and spec_field.name == "profile")
    }


def idle_seconds(cluster: ClusterSpec) -> int:
    return round(float(cluster.idle_minutes or 0) * 60)


def image_of(cluster: ClusterSpec) -> str:
    return cluster.image or _image(default_image(), IMAGE_VARIABLE)


def worker_bounds(cluster: ClusterSpec) -> tuple[int, int]:
    least, most = cluster.min_workers, cluster.max_workers
    return cluster.workers if least is None else least, cluster.workers if most is None else most


def groups_of(cluster: ClusterSpec) -> dict[str, ClusterSpec]:
    """Each group of workers by its name, as a cluster that has only those."""
    groups = {MAIN_GROUP: cluster}
    for group in cluster.worker_groups:
        own = {key: value for key, value in group.items() if key != "name"}
        merged: dict[str, Any] = {
            key: {**getattr(cluster, key), **own.get(key, {})} for key in ("env", "labels")
        }
        if group["name"] in {*groups, "head"}:
            raise InvalidInputError(
                f"The name {group['name']!r} is taken. Give that worker group another.",
                "worker_groups",
            )
        try:
            settings = _GROUP_DEFAULTS | own | merged
            groups[group["name"]] = replace(cluster, worker_groups=(), **settings)
        except InvalidInputError as error:
            message = f"In the worker group {group['name']}: {error}"
            raise InvalidInputError(message, "worker_groups") from None
    return {name: group for name, group in groups.items() if worker_bounds(group)[1]}


def with_each_env(settings: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A cluster's ``settings``, with its ``env`` and that of each worker group changed."""
    changed = dict(settings)
    if "env" in settings:
        changed["env"] = change(settings["env"])
    if groups := settings.get("worker_groups"):
        changed["worker_groups"] = [with_each_env(group, change) for group in groups]
    return changed


def request_and_limit(amount: Amount | None) -> tuple[float, float]:
    assert amount is not None, "The cluster's profile fills this in first."
    request, limit = amount if isinstance(amount, tuple) else (amount, amount)
    return float(request), float(limit)


def ray_resources(cluster: ClusterSpec, accelerators: Mapping[str, int]) -> dict[str, int]:
    """``accelerators`` under the names that Ray's tasks ask for."""
    names = {**RAY_NAMES, **cluster.accelerator_names}
    totals: dict[str, int] = {}
    for resource, count in accelerators.items():
        name = names.get(resource, "GPU" if _is_gpu(resource) else resource.rpartition("/")[2])
        totals[name] = totals.get(name, 0) + count
    return totals


def is_accelerator(resource: str) -> bool:
    return _is_gpu(resource) or resource in RAY_NAMES


def clean_cluster_field(name: str, value: Any) -> Any:
    """Check one field of a ``ClusterSpec``, and return its value in normal form."""
    match name.removeprefix("head_"):
        case "image":
            return _image(value or "", name) or None
        case "min_workers" | "max_workers" | "service_account" | "restricted" if value is None:
            return None
        case "profile" | "idle_minutes" | "cpu" | "memory" if value is None:
            return None
        case "profile":
            return values.text(value, name).strip() or None
        case "idle_minutes":
            return _idle_minutes(value, name)
        case "service_account":
            return kube_names.object_name(value, name)
        case "restricted":
            if not isinstance(value, bool):
                raise InvalidInputError("restricted takes True or False.", name)
            return value
        case "worker_groups":
            return tuple(map(_worker_group, values.items(value, name)))
        case "workers" | "min_workers" | "max_workers":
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
            items = [value] if isinstance(value, Mapping) else values.items(value, name)
            return tuple(_pod_setting(item, name) for item in items)
        case "pull_secrets" | "env_from_secrets":
            return tuple(kube_names.object_name(item, name) for item in values.items(value, name))
        case "env":
            given = values.variables(value, name).items()
            return {kube_names.variable(key, name): text for key, text in given}
        case _:
            check = values.text if name == "annotations" else kube_names.label_value
            pairs = values.mapping(value, name).items()
            return {kube_names.label_key(key, name): check(text, name) for key, text in pairs}


def _is_gpu(resource: str) -> bool:
    return resource.endswith("gpu") or resource.startswith("nvidia.com/mig-")


def _check_mounts(cluster: ClusterSpec) -> None:
    declared = {volume.get("name") for volume in cluster.volumes}
    for mount in cluster.volume_mounts:
        if mount.get("name") not in declared:
            raise InvalidInputError(
                f"The mount {mount.get('name')!r} has no volume of that name. Add it to volumes.",
                "volume_mounts",
            )


def _check_workers(cluster: ClusterSpec) -> None:
    least, most = worker_bounds(cluster)
    if not least <= cluster.workers <= most:
        raise InvalidInputError(
            f"workers, the number at the start, is {cluster.workers}. "
            "Set it between min_workers and max_workers.",
            "min_workers" if least > cluster.workers else "max_workers",
        )
    if not most and any(cluster.accelerators.values()):
        raise InvalidInputError(
            "These accelerators are for each worker, and there are no workers. "
            "Ask for a worker, or give head_accelerators.",
            "accelerators",
        )


def _image(value: object, name: str = "image") -> str:
    if re.search(r"\s|://", image := values.text(value, name).strip()):
        raise InvalidInputError(
            f"An image is named as example.com/team/ray:tag, with no spaces. Check {name}.",
            "image",
        )
    return image


def _idle_minutes(value: object, name: str) -> float:
    seconds = parse_seconds(value, name, least=1, bare_unit="m")
    if seconds > WARM_LIMIT_SECONDS:
        raise InvalidInputError(
            f"A cluster stays warm for at most {WARM_LIMIT_SECONDS // 3600} hours. For one that "
            "stays for good, use codeflare-sdk's Cluster.",
            name,
        )
    return seconds / 60 if seconds % 60 else seconds // 60


def _worker_group(value: object) -> dict[str, Any]:
    settings = values.mapping(value, "worker_groups")
    name = kube_names.group(settings.pop("name", ""), "worker_groups")
    for key in settings.keys() - set(_GROUP_FIELDS):
        raise InvalidInputError(
            f"A worker group has no {key!r}. It takes: name, {', '.join(_GROUP_FIELDS)}.",
            "worker_groups",
        )
    return {"name": name} | {key: clean_cluster_field(key, item) for key, item in settings.items()}


def _amount(value: object, name: str) -> Amount:
    parse = parse_count if name.endswith("cpu") else parse_bytes
    pair = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    request, limit = (parse(bound, name) for bound in pair)
    if not 0 < request <= limit:
        raise InvalidInputError(
            f"{name} needs a request above 0, and no higher than its limit.", name
        )
    return request if request == limit else (request, limit)


def _pod_setting(item: object, name: str) -> dict[str, Any]:
    """Checks a toleration or a volume, since a RayJob's schema accepts much that pods refuse."""
    if type(item).__module__.startswith("kubernetes."):
        from kubernetes.client import ApiClient

        item = ApiClient().sanitize_for_serialization(item)
    if not isinstance(item, Mapping):
        raise InvalidInputError(f"{name} takes a list of dicts, as in a pod's spec.", name)
    setting = values.mapping(item, name)
    if name.startswith("volume"):
        kube_names.volume(setting.get("name"), name)
    for key, choices in (("effect", TAINT_EFFECTS), ("operator", _TOLERATION_OPERATORS)):
        if setting.get(key) and setting[key] not in choices:
            raise InvalidInputError(f"A toleration's {key} is one of {', '.join(choices)}.", name)
    return setting
