"""Says in plain words what keeps a pod from running."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from rayjob_widgets.backends.kuberay.api.objects import (
    Json,
    conditions,
    dig,
    message_of,
    name_of,
    parse_time,
)
from rayjob_widgets.spec.cluster.default_image import IMAGE_VARIABLE

# The scheduler and Kueue name each kind of node in turn, and the amounts come last.
LONG_MESSAGE = 1500
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_BEING_CREATED = {"ContainerCreating", "PodInitializing"}
_USUAL_START = timedelta(minutes=2)
_MISSING_PROGRAM = re.compile(
    r"\b(bash|wget|openssl|ray|python)\W{1,4}(?:stat \S+ )?"
    r"(?:(?:command |executable file )?not found|no such file)"
)
# The scheduler writes {key: value}, and Kueue {key value effect time}.
_TAINT = re.compile(
    r"taint \{([\w./-]+)(?:: ([\w.-]*)\}| ([\w.-]*) (?:NoSchedule|NoExecute)\b)", re.ASCII
)
# These mark nodes that are not for users, or that are unwell.
_SYSTEM_TAINTS = re.compile(
    r"node-role\.kubernetes\.io/(?:master|control-plane|infra)|node\.(?:\w+\.)?kubernetes\.io/"
    r"|CriticalAddonsOnly|ToBeDeleted|DeletionCandidate"
)


def taints_in(message: str) -> tuple[str, ...]:
    found = ((key, ours or kueues) for key, ours, kueues in _TAINT.findall(message))
    return tuple(
        dict.fromkeys(
            f"{key}={value}" if value else key for key, value in found if _is_for_users(key)
        )
    )


def taints_of(nodes: Sequence[Json]) -> list[str]:
    taints = (taint for node in nodes for taint in dig(node, "spec", "taints") or [])
    return sorted(
        {
            f"{taint['key']}={taint.get('value', '')}".removesuffix("=")
            for taint in taints
            if _is_for_users(taint["key"])
        }
    )


def _is_for_users(taint_key: str) -> bool:
    return not _SYSTEM_TAINTS.match(taint_key)


def who(pod: Json) -> str:
    return f"The {dig(pod, 'metadata', 'labels', 'ray.io/node-type') or 'submitter'} pod"


def is_ready(pod: Json) -> bool:
    if ready := conditions(pod).get("Ready"):
        return bool(ready["status"] == "True")
    return bool(dig(pod, "status", "phase") == "Running")


def from_status(pod: Json) -> str | None:
    state = pod.get("status") or {}
    containers = [*state.get("initContainerStatuses", []), *state.get("containerStatuses", [])]
    return next(filter(None, (_from_container(pod, container) for container in containers)), None)


def from_event(pod: Json, event: Json, now: datetime) -> str | None:
    if lack := _missing_program(pod, event):
        return lack
    if event.get("reason") != "Unhealthy":
        return f"{who(pod)} has not started. {message_of(event)}"
    # A probe fails in every start, until Ray is up. KubeRay's own prints nothing.
    has_output = bool((event.get("message") or "").partition(":")[2].strip())
    if has_output and _is_slow_to_start(pod, now):
        return f"{who(pod)} is not ready yet. {message_of(event)}"
    return None


def while_starting(pod: Json, now: datetime) -> str | None:
    state = pod.get("status") or {}
    containers = [*state.get("initContainerStatuses", []), *state.get("containerStatuses", [])]
    if any(
        dig(container, "state", "running") for container in state.get("initContainerStatuses", [])
    ):
        return f"{who(pod)} is running its init containers, which wait for the head."
    if any(
        dig(container, "state", "waiting", "reason") in _BEING_CREATED for container in containers
    ):
        return f"{who(pod)} has a node, and is being created. Pulling an image can take minutes."
    if state.get("phase") != "Running" or not dig(pod, "metadata", "labels", "ray.io/node-type"):
        return None
    if _is_slow_to_start(pod, now):
        return f"{who(pod)} runs, but Ray is slow to start in it. See `oc logs {name_of(pod)}`."
    return f"{who(pod)} runs, and Ray is starting in it."


def termination_reason(pod: Json) -> str | None:
    """Says why a pod ended, from its termination message or from its node."""
    end = dig(pod, "status", "containerStatuses", 0, "state", "terminated") or {}
    eviction = conditions(pod).get("DisruptionTarget") or {}
    cause = end.get("reason") if end.get("exitCode") else None
    return (
        message_of(end)
        or message_of(pod.get("status") or {})
        or message_of(eviction)
        or (cause and f"{cause}.")
    )


def _is_slow_to_start(pod: Json, now: datetime) -> bool:
    since = parse_time(dig(pod, "status", "containerStatuses", 0, "state", "running", "startedAt"))
    return since is not None and now - since > _USUAL_START


def _from_container(pod: Json, container: Json) -> str | None:
    waiting = dig(container, "state", "waiting") or {}
    end = dig(container, "state", "terminated") or dig(container, "lastState", "terminated") or {}
    if lack := _missing_program(pod, waiting) or _missing_program(pod, end):
        return lack
    if waiting.get("reason") in _PULL_FAILURES:
        image = str(container.get("image"))
        mirror = f" A disconnected site needs a digest, as the image or in {IMAGE_VARIABLE}."
        return (
            f"{who(pod)} cannot pull the image {image}. Check its name and pull secret."
            f"{'' if '@' in image else mirror} {message_of(waiting)}"
        ).strip()
    # Between two pauses, a container that crashes shows as running or as terminated.
    has_crashed = (
        container.get("restartCount") and end.get("exitCode") and not container.get("ready")
    )
    if has_crashed or waiting.get("reason") == "CrashLoopBackOff":
        verb = "has crashed" if container.get("restartCount") == 1 else "keeps crashing"
        return (
            f"{who(pod)} {verb} ({end.get('reason', 'Error')}, exit code "
            f"{end.get('exitCode', 'unknown')}). See `oc logs --previous {name_of(pod)}`."
        )
    if str(waiting.get("reason")).endswith("Error"):
        return f"{who(pod)} cannot start: {message_of(waiting)}"
    return None


def _missing_program(pod: Json, source: Json) -> str | None:
    if missing := _MISSING_PROGRAM.search(source.get("message") or ""):
        return (
            f"{who(pod)} cannot start, since its image has no {missing[1]}. "
            f"Use an image that has it. {message_of(source)}"
        )
    return None
