"""Stops a RayJob by the mildest method that works for its mode and its queue."""

from contextlib import suppress

from rayjob_widgets.backends.base import PendingStop
from rayjob_widgets.backends.kuberay import wait_reason
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchKindError
from rayjob_widgets.backends.kuberay.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.objects import STOPPED_ANNOTATION, name_of
from rayjob_widgets.errors import RayJobError, UnauthorizedError
from rayjob_widgets.state import Deployment, JobState, RayState, SubmissionMode

_OVERDUE = "The stop has not taken effect. Ask an administrator whether the operators run."
_TIMEOUT_SECONDS = 60
BY_RAY = PendingStop(
    "Waiting for Ray and KubeRay to confirm the stop.",
    "Ray accepted the stop but the job has not ended. Stop it again to force it.",
    30,
)
BY_SUSPENSION = PendingStop("KubeRay is removing the cluster.", _OVERDUE, _TIMEOUT_SECONDS)
BY_KUEUE = PendingStop("Kueue is withdrawing the job.", _OVERDUE, _TIMEOUT_SECONDS)
BY_DELETION = PendingStop("The RayJob is being deleted.", _OVERDUE, _TIMEOUT_SECONDS)


def can_suspend(status: JobState) -> bool:
    """Kueue would undo it; and in InteractiveMode, nobody would submit on resuming."""
    is_interactive = status.rayjob.mode is SubmissionMode.INTERACTIVE
    return status.rayjob.has_own_cluster and not status.rayjob.is_queued and not is_interactive


def warning(status: JobState) -> str:
    if status.rayjob.has_own_cluster:
        deletion = " If its Workload cannot be deactivated, the RayJob is deleted."
        deletion *= status.rayjob.is_queued
        return f"Its cluster is removed, with all files on it.{deletion} The log is saved first."
    return (
        f"Its work in progress is lost, and the cluster {status.cluster or ''} stays. "
        "If Ray cannot be asked, the RayJob is deleted. The log is saved first."
    )


async def stop(
    api: KubeApi, dashboards: Dashboards, status: JobState, *, may_ask_ray: bool
) -> PendingStop:
    # Ray accepts a stop for a job that is waiting for resources, and does nothing.
    if may_ask_ray and status.ray_state is RayState.RUNNING and status.cluster:
        with suppress(RayJobError):
            await (await dashboards.find(status.cluster)).api.stop(status.submission_id or "")
            return BY_RAY
    mark = {"metadata": {"annotations": {STOPPED_ANNOTATION: api.clock.now().isoformat()}}}
    # Neither state takes notice of `suspend`.
    obeys_suspend = status.rayjob.deployment not in {Deployment.NEW, Deployment.WAITING}
    if status.rayjob.has_own_cluster and obeys_suspend:
        if not status.rayjob.is_queued:
            await api.patch("rayjobs", status.job_id, {**mark, "spec": {"suspend": True}})
            return BY_SUSPENSION
        if await _deactivate_workloads(api, status):
            await api.patch("rayjobs", status.job_id, mark)
            return BY_KUEUE
    await api.delete("rayjobs", status.job_id, status.rayjob.uid)
    return BY_DELETION


async def _deactivate_workloads(api: KubeApi, status: JobState) -> bool:
    try:
        found = await wait_reason.workloads(api, status)
        for workload in found:
            await api.patch("workloads", name_of(workload), {"spec": {"active": False}})
    except (UnauthorizedError, NoSuchKindError):
        return False
    return bool(found)
