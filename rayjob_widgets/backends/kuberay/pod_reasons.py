"""Says in plain words what keeps a pod from running."""

import re

from rayjob_widgets.backends.kuberay.objects import Json, conditions, dig, name_of, said
from rayjob_widgets.spec.default_image import IMAGE_VARIABLE

# The scheduler and Kueue name each kind of node in turn, and the amounts come last.
LONG_MESSAGE = 1500
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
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
            f"{key}={value}" if value else key for key, value in found if is_for_users(key)
        )
    )


def is_for_users(taint_key: str) -> bool:
    return not _SYSTEM_TAINTS.match(taint_key)


def who(pod: Json) -> str:
    return f"The {dig(pod, 'metadata', 'labels', 'ray.io/node-type') or 'submitter'} pod"


def is_ready(pod: Json) -> bool:
    if ready := conditions(pod).get("Ready"):
        return bool(ready["status"] == "True")
    return bool(dig(pod, "status", "phase") == "Running")


def from_status(pod: Json) -> str | None:
    scheduled = conditions(pod).get("PodScheduled")
    if scheduled and scheduled["status"] == "False":
        cause = said(scheduled, LONG_MESSAGE) or scheduled.get("reason")
        return f"{who(pod)} cannot be scheduled: {cause}"
    state = pod.get("status") or {}
    containers = [*state.get("initContainerStatuses", []), *state.get("containerStatuses", [])]
    return next(filter(None, (_from_container(pod, each) for each in containers)), None)


def from_event(pod: Json, event: Json) -> str:
    if lack := _missing_program(pod, event):
        return lack
    state = "is not ready yet" if event.get("reason") == "Unhealthy" else "has not started"
    return f"{who(pod)} {state}. {said(event)}"


def while_starting(pod: Json) -> str | None:
    states = dig(pod, "status", "containerStatuses") or []
    if any(dig(each, "state", "waiting", "reason") == "ContainerCreating" for each in states):
        return f"{who(pod)} has a node, and is being created. Pulling an image can take minutes."
    return None


def last_words(pod: Json) -> str | None:
    """Why a pod ended, by its own account or by that of its node."""
    end = dig(pod, "status", "containerStatuses", 0, "state", "terminated") or {}
    eviction = conditions(pod).get("DisruptionTarget") or {}
    cause = end.get("reason") if end.get("exitCode") else None
    return said(end) or said(pod.get("status") or {}) or said(eviction) or (cause and f"{cause}.")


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
            f"{'' if '@' in image else mirror} {said(waiting)}"
        ).strip()
    if waiting.get("reason") == "CrashLoopBackOff":
        return (
            f"{who(pod)} keeps crashing ({end.get('reason', 'Error')}, exit code "
            f"{end.get('exitCode', 'unknown')}). See `oc logs --previous {name_of(pod)}`."
        )
    if str(waiting.get("reason")).endswith("Error"):
        return f"{who(pod)} cannot start: {said(waiting)}"
    return None


def _missing_program(pod: Json, source: Json) -> str | None:
    if missing := _MISSING_PROGRAM.search(source.get("message") or ""):
        return (
            f"{who(pod)} cannot start, since its image has no {missing[1]}. "
            f"Use an image that has it. {said(source)}"
        )
    return None
