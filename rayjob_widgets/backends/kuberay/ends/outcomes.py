"""Makes the end that Ray gave a job final.

KubeRay calls a RayJob ended only some seconds later, when its submitter pod has gone. A deadline
in between makes it Failed, and a suspension erases its status and has it run again.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import OUTCOME_ANNOTATION, Json, dig, name_of
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.logs import pod_log
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import is_ours
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.queues import workloads
from rayjob_widgets.backends.kuberay.status.rayjob_status import is_ended_by_us, recorded_outcome
from rayjob_widgets.model.errors import RayJobError, UnreachableError
from rayjob_widgets.model.state import Deployment, JobState, RayState, SubmissionMode
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.submitter import ENDED_ID_PREFIX

# A submitter pod reports an end within a second or so.
_SUBMITTER_SECONDS = 2
_GUARD_PAUSE_SECONDS = 2
# KubeRay itself ends a RayJob five minutes after its job.
_GUARD_SECONDS = 330
_KUBERAYS_ENDS = {"Complete", "Failed", "ValidationFailed"}

_logger = logging.getLogger(__name__)


class Outcomes:
    """``ask_ray`` returns a job's status as its cluster's dashboard has it."""

    def __init__(
        self,
        api: KubeApi,
        memory: NamespaceMemory,
        ask_ray: Callable[[JobState], Awaitable[JobState]],
    ) -> None:
        self._api, self._memory, self._ask_ray = api, memory, ask_ray

    def note(self, status: JobState) -> None:
        """Remember a running attempt, since a suspension erases its names."""
        facts = status.rayjob
        if status.phase.is_final:
            self._memory.attempts.pop(facts.uid, None)
        elif facts.deployment is Deployment.RUNNING and status.phase is not Phase.QUEUED:
            self._memory.attempts[facts.uid] = status

    def is_at_risk(self, rayjob: Json, status: JobState) -> bool:
        """Whether ``settle`` is urgent."""
        if not _has_our_submitter(rayjob, status):
            return False
        return self._may_run_again(rayjob, status) or self._cut_attempt(status) is not None

    async def settle(self, rayjob: Json, status: JobState) -> Json:
        """Write an end that KubeRay has missed or may erase into the RayJob, and return that."""
        if not _has_our_submitter(rayjob, status):
            return rayjob
        if not recorded_outcome(rayjob):
            if self._may_run_again(rayjob, status):
                rayjob = await self._record(rayjob, _outcome(status))
            elif success := await self._missed_success(rayjob, status):
                rayjob = await self._record(rayjob, success)
        uid, guards = status.rayjob.uid, self._memory.guards
        if recorded_outcome(rayjob) and _is_open(rayjob) and uid not in guards:
            guards[uid] = asyncio.create_task(self._guard(name_of(rayjob), uid))
        return rayjob

    def _may_run_again(self, rayjob: Json, status: JobState) -> bool:
        is_unguarded = status.rayjob.uid not in self._memory.guards
        has_ended_on_ray = status.has_ended and bool(status.ray_state and status.ray_state.is_final)
        is_exposed = status.rayjob.has_own_cluster and _is_open(rayjob)
        return is_unguarded and has_ended_on_ray and is_exposed

    def _cut_attempt(self, status: JobState) -> JobState | None:
        """The attempt that we last saw running, if it no longer does."""
        attempt = self._memory.attempts.get(status.rayjob.uid)
        goes_on = (
            status.rayjob.deployment is Deployment.RUNNING and status.phase is not Phase.QUEUED
        )
        if attempt is None or status.phase.is_final:
            return None
        return None if goes_on and attempt.attempt == status.attempt else attempt

    async def _missed_success(self, rayjob: Json, status: JobState) -> Json | None:
        """KubeRay asks Ray only every few seconds, so the submitter pod or Ray may know better."""
        if attempt := self._cut_attempt(status):
            success = await self._reported_success(attempt, status)
            # A success is kept until it is recorded, or the next poll would find the job queued.
            if not success and self._memory.attempts.get(status.rayjob.uid) is attempt:
                del self._memory.attempts[status.rayjob.uid]
            return success
        has_failed = status.phase is Phase.FAILED and status.rayjob.deployment is Deployment.FAILED
        if has_failed and dig(rayjob, "status", "reason") != "AppFailed":
            return await self._reported_success(status, status) or await self._rays_success(status)
        return None

    async def _reported_success(self, attempt: JobState, status: JobState) -> Json | None:
        uid, rescued = status.rayjob.uid, self._memory.rescued
        try:
            async with asyncio.timeout(_SUBMITTER_SECONDS):
                end = rescued.get(uid) or await pod_log.reported_end(self._api, attempt)
        except (RayJobError, TimeoutError) as error:
            _logger.debug("The submitter of %s reports no end: %r", status.job_id, error)
            return None
        if end.state is not RayState.SUCCEEDED or _is_too_late(end.ended_at, status):
            return None
        if status.rayjob.is_queued or not status.phase.is_final:  # The pod is about to go.
            rescued[uid] = end
        return _success(attempt, end.ended_at)

    async def _rays_success(self, status: JobState) -> Json | None:
        """When a RayJob in a queue fails, Kueue deletes a submitter pod that has not ended."""
        try:
            inner = await self._ask_ray(status)
        except (RayJobError, TimeoutError) as error:
            _logger.debug("The cluster of %s reports no end: %r", status.job_id, error)
            return None
        if inner.ray_state is not RayState.SUCCEEDED or inner.ended_at is None:
            return None
        return None if _is_too_late(inner.ended_at, status) else _success(status, inner.ended_at)

    async def _record(self, rayjob: Json, outcome: Json) -> Json:
        metadata = rayjob["metadata"]
        mark = {OUTCOME_ANNOTATION: json.dumps(outcome)}
        changes = {
            "metadata": {"uid": metadata["uid"], "annotations": mark},
            # Only a further attempt takes this id, and its submitter then runs nothing.
            "spec": {"jobId": ENDED_ID_PREFIX + outcome["jobStatus"].lower()},
        }
        try:
            return await self._api.patch("rayjobs", name_of(rayjob), changes)
        except RayJobError as error:
            _logger.info("The end of %s was not written to its RayJob. %s", name_of(rayjob), error)
        return {**rayjob, "metadata": {**metadata, "annotations": metadata["annotations"] | mark}}

    async def _guard(self, name: str, uid: str) -> None:
        """Wait for KubeRay to end the RayJob. If it is suspended first, keep it from resuming."""
        for _ in range(_GUARD_SECONDS // _GUARD_PAUSE_SECONDS):
            try:
                if await self._is_safe(name, uid):
                    return
            except NoSuchObjectError:
                _logger.debug("The RayJob is gone, and needs no more guarding")
                return
            except UnreachableError as error:
                _logger.debug("%s is asked for again. %s", name, error)
            except RayJobError as error:
                _logger.warning("%s has ended, and may get a cluster again. %s", name, error)
                return
            await asyncio.sleep(_GUARD_PAUSE_SECONDS)

    async def _is_safe(self, name: str, uid: str) -> bool:
        rayjob = await self._api.get("rayjobs", name)
        if rayjob["metadata"]["uid"] != uid or not _is_open(rayjob):
            return True
        if not _was_interrupted(rayjob):
            return False
        await workloads.deactivate(self._api, uid)
        await stopping.expire(self._api, rayjob, {"uid": uid})
        return True


def _has_our_submitter(rayjob: Json, status: JobState) -> bool:
    is_k8s_job = status.rayjob.mode is SubmissionMode.K8S_JOB
    return is_ours(rayjob) and is_k8s_job and not is_ended_by_us(rayjob)


def _is_open(rayjob: Json) -> bool:
    """Whether KubeRay could still run it."""
    has_ended = dig(rayjob, "status", "jobDeploymentStatus") in _KUBERAYS_ENDS
    return not has_ended and dig(rayjob, "spec", "activeDeadlineSeconds") != stopping.EXPIRED


def _was_interrupted(rayjob: Json) -> bool:
    attempt = dig(rayjob, "status", "jobId")
    is_another_attempt = not attempt or attempt.startswith(ENDED_ID_PREFIX)
    return bool(dig(rayjob, "spec", "suspend") or is_another_attempt)


def _is_too_late(ended_at: datetime, status: JobState) -> bool:
    """Whether KubeRay, which counts in whole seconds, had given up on the job before."""
    return status.ended_at is not None and ended_at.replace(microsecond=0) > status.ended_at


def _success(attempt: JobState, ended_at: datetime) -> Json:
    return _outcome(attempt) | {"jobStatus": RayState.SUCCEEDED, "endTime": ended_at.isoformat()}


def _outcome(status: JobState) -> Json:
    """Returns the outcome in the fields of a RayJob's status, without the job's own output."""
    has_failed = status.ray_state is RayState.FAILED
    return {
        "jobStatus": status.ray_state,
        "jobId": status.submission_id,
        "rayClusterName": status.cluster,
        "endTime": (status.ended_at or status.seen_at).isoformat(),
        "message": status.message.partition("\n")[0] if has_failed else "",
    }
