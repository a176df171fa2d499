"""Turns CodeFlare's descriptions of a cluster, ours or codeflare-sdk's, into a ``ClusterSpec``."""

from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.quantities import parse_whole

# RayJob reads the first three. The rest mean nothing for a job's own cluster, to CodeFlare either.
_NOT_ABOUT_PODS = (
    "namespace",
    "local_queue",
    "verify_tls",
    "name",
    "overwrite_default_resource_mapping",
)


class _Reader:
    """Tracks which fields were read, so that unsupported ones are refused and not dropped."""

    def __init__(self, config: object, kind: str) -> None:
        if not is_dataclass(config) or isinstance(config, type):
            raise InvalidInputError(
                f"A {kind} was expected, not {type(config).__name__}.", "cluster_config"
            )
        self._config = config
        self._unread = {field.name: field for field in fields(config)}

    def take(self, *names: str) -> Any:
        """Returns the value of the first of these fields that the config has."""
        for name in names:
            self._unread.pop(name, None)
        return next((getattr(self._config, n) for n in names if hasattr(self._config, n)), None)

    def amounts(self, prefix: str) -> dict[str, Any]:
        cpu, memory = (
            tuple(self.take(f"{prefix}{kind}_{bound}") for bound in ("requests", "limits"))
            for kind in ("cpu", "memory")
        )
        return {"cpu": cpu, "memory": tuple(map(with_unit, memory))}

    def refuse_the_rest(self) -> None:
        given = [
            n for n, field in self._unread.items() if getattr(self._config, n) != _default(field)
        ]
        if given:
            raise InvalidInputError(
                f"A job's own cluster cannot have {', '.join(given)}. Leave that out, or make the "
                "cluster with codeflare-sdk's Cluster, and give it as cluster_name.",
                given[0],
            )


def cluster_spec_of(config: object) -> ClusterSpec:
    reader = _Reader(config, "ClusterConfiguration or a ManagedClusterConfig")
    take = reader.take
    take(*_NOT_ABOUT_PODS)
    head = reader.amounts("head_") | {
        "accelerators": _counts(take("head_extended_resource_requests", "head_accelerators")),
        "tolerations": take("head_tolerations") or (),
    }
    env = dict(take("envs") or {})
    if take("enable_usage_stats"):
        env["RAY_USAGE_STATS_ENABLED"] = "1"
    settings = {
        **{f"head_{name}": value for name, value in head.items()},
        **reader.amounts("worker_"),
        **_size(reader),
        "accelerators": _counts(take("worker_extended_resource_requests", "worker_accelerators")),
        "tolerations": take("worker_tolerations") or (),
        "worker_groups": [_group(group) for group in take("additional_worker_groups") or ()],
        "pull_secrets": take("image_pull_secrets"),
        "env": env,
        **{n: take(n) for n in ("image", "volumes", "volume_mounts", "labels", "annotations")},
    }
    requests = [head, settings, *settings["worker_groups"]]
    used = {resource for request in requests for resource in request["accelerators"]}
    names = take("extended_resource_mapping", "accelerator_configs") or {}
    reader.refuse_the_rest()
    # For a resource that it does not know, get_cluster() repeats the name, which Ray cannot use.
    known = {key: name for key, name in names.items() if key in used and name != key}
    return ClusterSpec(**settings, accelerator_names=known)


def with_unit(memory: object) -> object:
    is_number = isinstance(memory, int | float) or (isinstance(memory, str) and memory.isdecimal())
    return f"{memory}G" if is_number else memory


def _size(reader: _Reader) -> dict[str, Any]:
    workers, least, most = map(reader.take, ("num_workers", "min_workers", "max_workers"))
    if not reader.take("enable_autoscaling"):
        return {"workers": workers}
    if least is None or most is None:
        raise InvalidInputError(
            "enable_autoscaling needs min_workers and max_workers.", "max_workers"
        )
    return {"workers": least, "min_workers": least, "max_workers": most}


def _group(group: object) -> dict[str, Any]:
    reader = _Reader(group, "WorkerGroup")
    take = reader.take
    kind, count = take("gpu_type"), take("gpu_count")
    requests = {**(take("extended_resource_requests") or {}), **({kind: count} if kind else {})}
    settings = {
        "name": take("group_name"),
        "workers": take("replicas"),
        "min_workers": take("min_replicas"),
        "max_workers": take("max_replicas"),
        **reader.amounts(""),
        "accelerators": _counts(requests),
        "image": take("image") or None,
        "tolerations": take("tolerations"),
        "env": take("envs"),
        "labels": take("labels"),
    }
    reader.refuse_the_rest()
    return {name: value for name, value in settings.items() if value is not None}


def _counts(requests: Any) -> dict[str, int]:
    """Drops counts of zero, since CodeFlare's demos ask for 0 GPUs."""
    counts = {name: parse_whole(n, "accelerators") for name, n in dict(requests or {}).items()}
    return {name: count for name, count in counts.items() if count}


def _default(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()
