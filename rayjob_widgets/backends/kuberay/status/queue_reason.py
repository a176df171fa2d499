"""Says whether a job in a queue should be waited for, and what to do if not."""

import re
from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, conditions, dig, message_of
from rayjob_widgets.backends.kuberay.queues import fitting, known_limits, local_queues, workloads
from rayjob_widgets.backends.kuberay.queues.quota_message import QuotaMessage, read_quota_message
from rayjob_widgets.backends.kuberay.status.pod_reasons import LONG_MESSAGE, taints_in
from rayjob_widgets.model.state import Cause, JobState, Remedy
from rayjob_widgets.spec.cluster.quota import format_quota

NEVER_STARTS = "It can never start"
_INACTIVE = re.compile(r"Queue \S+ (?:is inactive|doesn't exist)")


async def with_queue_reason(api: KubeApi, status: JobState, workload: Json) -> JobState:
    """Kueue's own words become the status's ``message``."""
    found, queue = conditions(workload), status.rayjob.queue or ""
    eviction = workloads.eviction_cause(workload)
    waiting = found["QuotaReserved"] if dig(found, "QuotaReserved", "status") == "False" else {}
    said = [found["Evicted"] if eviction else {}, waiting]
    texts = dict.fromkeys(filter(None, (message_of(source, LONG_MESSAGE) for source in said)))
    status = replace(status, message="\n".join(texts), cause=Cause.HELD_UP)
    if dig(workload, "spec", "active") is False:
        return replace(status, reason="Its Workload is deactivated, so it will not start.")
    quota = read_quota_message(waiting.get("message") or "")
    if quota.limits:
        return await _too_large(api, status, workload, quota)
    if quota.suits_no_flavor:
        reason = (
            f"{NEVER_STARTS} in the queue {queue}, none of whose kinds of node suits its "
            "tolerations and node labels. Change those, or choose another queue."
        )
        return replace(status, reason=reason, taints=taints_in(status.message))
    if _INACTIVE.search(waiting.get("message") or ""):
        reason = (
            f"The queue {queue} takes no jobs at present. "
            "Choose another queue, or ask an administrator when it will."
        )
        return replace(status, reason=reason, remedies=await _other_queues(api, queue, workload))
    sentences = [status.reason]
    if eviction:
        start = (
            "its checkpoint" if status.checkpoints and status.checkpoints.volume else "the start"
        )
        sentences = [eviction, f"It is back in the queue {queue}, and will run again from {start}."]
    if place := waiting and await workloads.place_in_line(api, queue, workload):
        sentences.append("It is next in line." if place == 1 else f"It is number {place} in line.")
    if quota.short:
        sentences.append(f"It can start once other jobs free {format_quota(quota.short)}.")
    elif not eviction:
        sentences += list(texts) or _admission_checks(workload)
    return replace(status, reason=" ".join(sentences))


async def _too_large(
    api: KubeApi, status: JobState, workload: Json, quota: QuotaMessage
) -> JobState:
    queue, needs = status.rayjob.queue or "", {**quota.needs, **fitting.total_requests(workload)}
    known_limits.remember(api, queue, quota.limits)
    reason = (
        f"{NEVER_STARTS} in the queue {queue}: "
        f"{known_limits.describe_excess(needs, quota.limits)}. "
        "Ask for less, or choose another queue."
    )
    remedies = [fitting.fit_to(quota.limits, workload), *await _other_queues(api, queue, workload)]
    return replace(status, reason=reason, remedies=tuple(filter(None, remedies)))


async def _other_queues(api: KubeApi, queue: str, workload: Json) -> tuple[Remedy, ...]:
    known, needs = known_limits.recall(api), fitting.total_requests(workload)
    return tuple(
        Remedy(f"Use the queue {other}", queue=other)
        for other in await local_queues.with_other_quota(api, queue)
        if not known_limits.excess(needs, known.get(other, {}))
    )


def _admission_checks(workload: Json) -> list[str]:
    return [
        f"The admission check {check['name']} is {check['state']}. {message_of(check)}".strip()
        for check in dig(workload, "status", "admissionChecks") or []
        if check["state"] != "Ready"
    ]
