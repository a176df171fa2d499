"""Says why a pod has no node, and what would give it one."""

import re
from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json, conditions, dig, message_of
from rayjob_widgets.backends.kuberay.api.profiles import list_profiles
from rayjob_widgets.backends.kuberay.status import pod_reasons
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.model.state import Cause, JobState, Remedy
from rayjob_widgets.spec.cluster.quota import format_resource
from rayjob_widgets.tracing import ignoring

_OBSTACLES = {
    r"node\(s\) had untolerated taint": "with a taint that it does not tolerate",
    r"node\(s\) didn't match Pod's node affinity": "without the labels that it asks for",
    r"node\(s\) (?:had volume node affinity conflict|didn't match PersistentVolume)": (
        "out of reach of its volume"
    ),
    r"node\(s\) were unschedulable": "closed to new pods",
    r"Too many pods": "with too many pods",
}
_TAINTED = next(iter(_OBSTACLES.values()))
_INSUFFICIENT = re.compile(r"(\d+) Insufficient ([\w./-]*\w)")
_ABOUT_A_CLAIM = re.compile(r"unbound \w+ PersistentVolumeClaims|persistentvolumeclaim \"")


def is_unscheduled(pod: Json) -> bool:
    return bool(dig(conditions(pod), "PodScheduled", "status") == "False")


async def with_scheduling_reason(api: KubeApi, status: JobState, pod: Json) -> JobState:
    """The scheduler's own words become the status's ``message``."""
    condition = conditions(pod)["PodScheduled"]
    message = message_of(condition, pod_reasons.LONG_MESSAGE)
    status = replace(status, message=message, cause=Cause.HELD_UP)
    # The rest says why preempting other pods would not help.
    findings, who = message.partition(" preemption: ")[0], pod_reasons.who(pod)
    if _ABOUT_A_CLAIM.search(findings):
        return replace(status, reason=f"{who} {await _claim_trouble(api, pod)}")
    if not (obstacles := _count_obstacles(findings)):
        cause = findings or condition.get("reason")
        return replace(status, reason=f"{who} cannot be scheduled: {cause}")
    counts = ", ".join(f"{count} {obstacle}" for obstacle, count in obstacles.items())
    reason = f"{who} has no node. The cluster has {counts}."
    if _INSUFFICIENT.search(findings):
        reason += " It starts if one comes free."
    status = replace(status, reason=reason, taints=pod_reasons.taints_in(findings))
    if _TAINTED not in obstacles or "taint {" in findings:
        return status
    return await _with_taint_advice(api, status, pod)


def _count_obstacles(findings: str) -> dict[str, int]:
    counts = {
        obstacle: sum(map(int, re.findall(rf"(\d+) {pattern}", findings)))
        for pattern, obstacle in _OBSTACLES.items()
    }
    for count, resource in _INSUFFICIENT.findall(findings):
        counts[f"short of {format_resource(resource)}"] = int(count)
    return {obstacle: count for obstacle, count in counts.items() if count}


async def _with_taint_advice(api: KubeApi, status: JobState, pod: Json) -> JobState:
    """From Kubernetes 1.34 the scheduler names no taint, and few users may read the nodes."""
    tolerated = {toleration.get("key") for toleration in dig(pod, "spec", "tolerations") or []}
    with ignoring(RayJobError):
        named = pod_reasons.taints_of(await api.list("nodes", namespace=""))
        return replace(
            status, taints=tuple(t for t in named if t.partition("=")[0] not in tolerated)
        )
    requests = dig(pod, "spec", "containers", 0, "resources", "requests") or {}
    kinds, remedies = {resource for resource in requests if "/" in resource}, []
    with ignoring(RayJobError):
        remedies = [
            Remedy(f"Use the profile {profile.title}", {"profile": profile.name})
            for profile in await list_profiles(api)
            if {toleration.get("key") for toleration in profile.tolerations} - tolerated
            and kinds <= profile.amounts.keys()
        ]
    fix = (
        "choose a hardware profile that tolerates it"
        if remedies
        else "ask an administrator for the taint's key, or for a hardware profile that tolerates it"
    )
    reason = f"{status.reason} To use a tainted node, {fix}."
    return replace(status, reason=reason, remedies=tuple(remedies))


async def _claim_trouble(api: KubeApi, pod: Json) -> str:
    volumes = dig(pod, "spec", "volumes") or []
    names = list(filter(None, (dig(v, "persistentVolumeClaim", "claimName") for v in volumes)))
    with ignoring(UnauthorizedError):
        for name in names:
            try:
                claim = await api.get("persistentvolumeclaims", name)
            except NoSuchObjectError:
                return f"needs the claim {name}, which does not exist. Create it, or mount another."
            if dig(claim, "status", "phase") != "Bound":
                names = [name]
                break
    return (
        f"waits for the claim {' or '.join(names)}, which has no volume yet. "
        f"If that lasts, `oc describe pvc {' '.join(names)}` says why."
    )
