"""Remembers what a queue can never give, since only a waiting job's Workload tells a user that."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.queues.local_queues import list_queues
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.cluster.quota import Quota, format_number_of, format_resource, requests_of
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.stored_json import job_digest, read_json, write_json
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import cache_folder

FORMAT_VERSION = 1
# An administrator may raise a quota at any time.
_TRUSTED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class _Limits:
    most: dict[str, float]
    seen_at: float


@dataclass(frozen=True)
class _KnownLimits:
    queues: dict[str, _Limits] = field(default_factory=dict)


def recall(api: KubeApi) -> dict[str, Quota]:
    return {queue: limits.most for queue, limits in _read(api).items()}


def remember(api: KubeApi, queue: str, limits: Quota) -> None:
    known = _read(api)
    earlier = known[queue].most if queue in known else {}
    if (merged := {**earlier, **limits}) != earlier:
        _write(api, {**known, queue: _Limits(merged, time.time())})


async def forget_if_passed(api: KubeApi, placement: Placement) -> None:
    """Call this for a cluster that is submitted. Its wait tells of any limit that still holds."""
    queue, passed = await _passed_limits(api, placement)
    if passed:
        _write(api, {name: limits for name, limits in _read(api).items() if name != queue})


def excess(needs: Quota, limits: Quota) -> Quota:
    """Returns those of ``limits`` that ``needs`` passes."""
    return {resource: most for resource, most in limits.items() if needs.get(resource, 0) > most}


def describe_excess(needs: Quota, limits: Quota) -> str:
    wanted = " and ".join(format_resource(resource, needs.get(resource)) for resource in limits)
    allowed = " and ".join(
        format_number_of(resource, most) if most else "none" for resource, most in limits.items()
    )
    if limits.keys() & {"cpu", "memory"}:
        wanted += " with its head"
    return f"it needs {wanted}, and the queue allows {allowed}"


async def warnings(api: KubeApi, placement: Placement) -> list[Problem]:
    queue, passed = await _passed_limits(api, placement)
    if not (passed and isinstance(placement.cluster, ClusterSpec)):
        return []
    needs = requests_of(placement.cluster)
    text = (
        f"Unless its quota has grown since the last try, this cluster can never start in the "
        f"queue {queue}: {describe_excess(needs, passed)}. Ask for less, or choose another queue."
    )
    return [Problem(text, "cluster")]


async def _passed_limits(api: KubeApi, placement: Placement) -> tuple[str, Quota]:
    """Returns the cluster's queue, and those of its known limits that the cluster passes."""
    if not (isinstance(placement.cluster, ClusterSpec) and (known := recall(api))):
        return "", {}
    queue = placement.queue or (await list_queues(api)).default or ""
    return queue, excess(requests_of(placement.cluster), known.get(queue, {}))


def _write(api: KubeApi, queues: dict[str, _Limits]) -> None:
    with ignoring(OSError):
        (path := _path(api)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(path, _KnownLimits(queues), FORMAT_VERSION)


def _read(api: KubeApi) -> dict[str, _Limits]:
    stored = read_json(_path(api), _KnownLimits, FORMAT_VERSION) or _KnownLimits()
    oldest = time.time() - _TRUSTED_SECONDS
    return {queue: limits for queue, limits in stored.queues.items() if limits.seen_at > oldest}


def _path(api: KubeApi) -> Path:
    return cache_folder() / "queues" / f"{job_digest(api.login.server, api.namespace)}.json"
