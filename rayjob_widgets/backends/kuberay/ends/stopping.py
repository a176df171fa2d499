"""Stops a RayJob by the mildest method that works for its mode and its queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime, timedelta

from rayjob_widgets.backends.base import SAVING, PendingStop, stop_effect
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import STOPPED_ANNOTATION, Json, dig, name_of
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.manifest import submitter_pod
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.queues import workloads
from rayjob_widgets.backends.kuberay.status import wait_reason
from rayjob_widgets.formatting import format_duration
from rayjob_widgets.model.errors import JobNotFoundError, RayJobError
from rayjob_widgets.model.state import Deployment, JobState, RayState, SubmissionMode
from rayjob_widgets.model.status import Phase
from rayjob_widgets.tracing import ignoring

# How long Ray has to take a stop, and then to act on it.
OVERDUE_SECONDS = 20
# The deadline of a RayJob that we have ended.
EXPIRED = 1
_ASK_SECONDS = 3
_ASK_AGAIN_SECONDS = 1
_OPERATOR_SECONDS = 60
_CONFIRMING = "Waiting for Ray and KubeRay to confirm the stop."
_NO_EFFECT = "The stop has not taken effect. Ask an administrator whether the operators run."
_FATE_IN_A_QUEUE = {
    True: ", and stays in the list as stopped",
    False: ", and its RayJob is deleted. Its record stays on this machine",
    None: "",
}
_BY_SUSPENSION = PendingStop("KubeRay is removing the cluster.", _NO_EFFECT, _OPERATOR_SECONDS)
_BY_KUEUE = PendingStop("Kueue is withdrawing the job.", _NO_EFFECT, _OPERATOR_SECONDS)
_BY_DELETION = PendingStop("The RayJob is being deleted.", _NO_EFFECT, _OPERATOR_SECONDS)
_AT_ITS_START = PendingStop(
    "Waiting for Ray to confirm the stop.",
    "Ray stops a job that it is still setting up once that job starts.",
    OVERDUE_SECONDS,
    is_early=True,
)

_logger = logging.getLogger(__name__)


def can_suspend(status: JobState) -> bool:
    """Whether suspending works. Kueue would undo it, and InteractiveMode would not resubmit."""
    is_interactive = status.rayjob.mode is SubmissionMode.INTERACTIVE
    return status.rayjob.has_own_cluster and not status.rayjob.is_queued and not is_interactive


def warning(status: JobState, *, may_deactivate: bool | None) -> str:
    """``may_deactivate`` is whether we may deactivate a Workload, or None until that is known."""
    facts, saved = status.rayjob, "The log is saved first."
    if _removes_cluster(status):
        if facts.deployment in {Deployment.NEW, Deployment.WAITING}:
            return "Its RayJob is deleted, with any cluster that was made for it."
        if status.phase is Phase.QUEUED:
            return f"It leaves the queue{_FATE_IN_A_QUEUE[may_deactivate]}."
        if status.checkpoints and status.phase is Phase.RUNNING:
            return f"{stop_effect(status)} Then its cluster is removed. {saved}"
        return f"Its cluster is removed, with all files on it. {saved}"
    stays = "stays"
    if facts.has_own_cluster:
        stays = f"is kept for {format_duration(timedelta(seconds=facts.ttl_seconds))}"
    effect = f"{stop_effect(status)} The"
    until = "" if facts.existing_cluster else ", unless you delete the job"
    return (
        f"{effect} cluster {status.cluster or ''} {stays}{until}. "
        f"If Ray has not taken the stop after {OVERDUE_SECONDS} s, {_last_resort(status)}. {saved}"
    )


async def expire(api: KubeApi, rayjob: Json, metadata: Json) -> Json:
    """Have KubeRay end a RayJob and remove its own cluster, by moving its deadline to the past.

    Unlike suspension, this works in a queue. Outside one, it also keeps the submitter's log.
    """
    terms = {"activeDeadlineSeconds": EXPIRED, "ttlSecondsAfterFinished": 0}
    return await api.patch("rayjobs", name_of(rayjob), {"metadata": metadata, "spec": terms})


class Stopper:
    """``read`` returns a job's RayJob and its status, as they are now."""

    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        memory: NamespaceMemory,
        read: Callable[[JobState], Awaitable[tuple[Json, JobState]]],
    ) -> None:
        self._api, self._dashboards, self._memory, self._read = api, dashboards, memory, read

    async def stop(self, status: JobState) -> PendingStop | None:
        rayjob, status = await self._read(status)
        if status.phase.is_final:
            if status.rayjob.may_still_run:
                await self.stop_leftovers(rayjob, status)
            return None
        uid, is_running = status.rayjob.uid, status.ray_state is RayState.RUNNING
        patience = SAVING.timeout if status.checkpoints else OVERDUE_SECONDS
        if loop_time() > self._memory.stops_accepted.get(uid, float("inf")) + patience:
            return await self._force(rayjob, status)
        if (is_running or not _removes_cluster(status)) and await self._ask_ray(status):
            if not is_running:
                return _AT_ITS_START
            self._memory.stops_accepted.setdefault(uid, loop_time())
            return PendingStop(
                SAVING.waiting if status.checkpoints else _CONFIRMING,
                f"The job has not ended. If you stop it again, {_last_resort(status)}.",
                patience,
            )
        if _removes_cluster(status):
            return await self._force(rayjob, status)
        if uid not in (pending := self._memory.stops_pending):
            pending[uid] = asyncio.create_task(self._retry_stop(status))
            pending[uid].add_done_callback(lambda _: pending.pop(uid))
        return PendingStop(
            f"Ray has not taken the stop yet. If it has not after {OVERDUE_SECONDS} s, "
            f"{_last_resort(status)}.",
            _NO_EFFECT if is_running else _AT_ITS_START.overdue,
            OVERDUE_SECONDS + _OPERATOR_SECONDS,
            is_early=not is_running,
        )

    async def stop_leftovers(self, rayjob: Json, status: JobState) -> None:
        """End the driver of a job that KubeRay has given up on, or keep it from starting."""
        if status.ray_state is None and not submitter_pod.is_stamped(rayjob):
            pods = await wait_reason.submitter_pods(self._api, status)
            if pods and all(dig(pod, "status", "phase") == "Pending" for pod in pods):
                with ignoring(NoSuchObjectError):
                    await self._api.delete("jobs", status.job_id)
                return
        with ignoring(NoSuchClusterError, JobNotFoundError):
            async with self._dashboards.using(status.cluster) as ray:
                await ray.api.stop(status.submission_id or "")

    async def _ask_ray(self, status: JobState) -> bool:
        with ignoring(RayJobError, TimeoutError):
            async with asyncio.timeout(_ASK_SECONDS), self._dashboards.using(status.cluster) as ray:
                await ray.api.stop(status.submission_id or "")
                return True
        return False

    async def _retry_stop(self, status: JobState) -> None:
        """Ask Ray until it takes the stop, and force one that is overdue."""
        due = loop_time() + OVERDUE_SECONDS
        try:
            while True:
                if await self._try_again(status, is_overdue=loop_time() > due):
                    return
                await asyncio.sleep(_ASK_AGAIN_SECONDS)
        except asyncio.CancelledError:  # The kernel is ending, and the job would run on.
            await self._try_again(status, is_overdue=True)
            raise

    async def _try_again(self, status: JobState, *, is_overdue: bool) -> bool:
        """Tries the stop once more, and returns whether it is done."""
        try:
            rayjob, status = await self._read(status)
            if status.phase.is_final or await self._ask_ray(status):
                return True
            if is_overdue:
                await self._force(rayjob, status)
        except RayJobError as error:
            _logger.debug("The stop of %s failed: %s", status.job_id, error)
            return isinstance(error, JobNotFoundError)
        return is_overdue

    async def _force(self, rayjob: Json, status: JobState) -> PendingStop:
        api, facts = self._api, status.rayjob
        mark = {"annotations": {STOPPED_ANNOTATION: api.clock.now().isoformat()}}
        # Neither of these states takes notice of `suspend`.
        if facts.has_own_cluster and facts.deployment not in {Deployment.NEW, Deployment.WAITING}:
            if not facts.is_queued:
                await api.patch(
                    "rayjobs", status.job_id, {"metadata": mark, "spec": {"suspend": True}}
                )
                return _BY_SUSPENSION
            if await workloads.deactivate(api, facts.uid):
                await api.patch("rayjobs", status.job_id, {"metadata": mark})
                return _BY_KUEUE
            if status.phase is not Phase.QUEUED:
                await expire(api, rayjob, mark)
                return _BY_SUSPENSION
        await self._delete(status, mark)
        return _BY_DELETION

    async def _delete(self, status: JobState, mark: Json) -> None:
        """Deletes the RayJob. ``mark`` tells other kernels that it was deleted to stop it."""
        api, uid = self._api, status.rayjob.uid
        # Record the end first, or a poll could find the job lost.
        self._memory.endings[uid] = stopped_by_deletion(status, api.clock.now())
        await self._annotate(status, mark)
        try:
            await api.delete("rayjobs", status.job_id, uid)
        except RayJobError:
            del self._memory.endings[uid]
            await self._annotate(status, {"annotations": {STOPPED_ANNOTATION: None}})
            raise

    async def _annotate(self, status: JobState, mark: Json) -> None:
        try:
            metadata = {"uid": status.rayjob.uid, **mark}
            await self._api.patch("rayjobs", status.job_id, {"metadata": metadata})
        except RayJobError as error:
            _logger.info("Other kernels may take %s for lost. %s", status.job_id, error)


def stopped_by_deletion(status: JobState, now: datetime) -> JobState:
    reason = "Stopped on request, by deleting the RayJob."
    return replace(status, phase=Phase.STOPPED, reason=reason, ended_at=now)


def _removes_cluster(status: JobState) -> bool:
    """Whether a stop removes the cluster. A TTL keeps it only for a job that has run on it."""
    is_between_attempts = status.phase in {Phase.QUEUED, Phase.STARTING}
    is_kept = status.rayjob.ttl_seconds and status.ray_state is RayState.RUNNING
    return status.rayjob.has_own_cluster and (is_between_attempts or not is_kept)


def _last_resort(status: JobState) -> str:
    if status.rayjob.has_own_cluster:
        return "its cluster is removed at once"
    return "its RayJob is deleted" + ("" if status.rayjob.existing_cluster else " with the cluster")
