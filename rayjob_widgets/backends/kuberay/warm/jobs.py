"""The jobs of warm clusters: waiting for one, on its dashboard, or gone with it."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from rayjob_widgets.backends.base import PendingStop, Submission, stop_effect
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, name_of
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.direct_jobs import DirectJobs
from rayjob_widgets.backends.kuberay.manifest.job_secrets import JobSecrets
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.status import rayjob_status
from rayjob_widgets.backends.kuberay.status.wait_reason import with_wait_reason
from rayjob_widgets.backends.kuberay.warm import manifest, tickets
from rayjob_widgets.backends.kuberay.warm.clusters import WarmClusters
from rayjob_widgets.backends.kuberay.warm.delivery import KERNEL_ENDED
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import Fate, WarmRayJob
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.model.errors import (
    JobActiveError,
    JobLostError,
    JobNotFoundError,
    RayJobError,
    UploadGoneError,
)
from rayjob_widgets.model.state import JobState, RayState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import EVICTED_CODE
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring

# A job that was seen running this recently went with its cluster. Any other may have ended first.
_RECENTLY = timedelta(seconds=30)
# How Ray reports a job that the end of its pod has cut short.
_CUT_SHORT = {None, EVICTED_CODE, 137, -15, -9}
_WITHDRAWING = PendingStop("It is being withdrawn.", "The stop has not taken effect.", 20)


class WarmJobs:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        secrets: JobSecrets,
        memory: NamespaceMemory,
        address: str,
    ) -> None:
        self._api, self._dashboards, self._address = api, dashboards, address
        self._secrets, self._memory = secrets, memory
        self._clusters = WarmClusters(api, dashboards)
        self._direct = DirectJobs(api, dashboards, address)

    async def submit(self, submission: Submission) -> JobState:
        return await self._marked(await self._direct.submit(submission))

    async def statuses(
        self, rayjobs: list[Json], clusters: list[Json], *, is_urgent: bool = False
    ) -> list[JobState]:
        warm_rayjobs = list(map(WarmRayJob, rayjobs))
        served = {warm.served_cluster for warm in warm_rayjobs if warm.fate is None}
        listed = await self._direct.statuses(
            [cluster for cluster in clusters if name_of(cluster) in served], is_urgent=is_urgent
        )
        on_ray = await asyncio.gather(*map(self._marked, listed))
        for warm in warm_rayjobs:
            if warm.fate is Fate.PREEMPTED:
                await self._clusters.cause_of_end(warm)
        sent = {status.rayjob.uid for status in on_ray}
        waiting = {
            uid: self.status_of(ticket, warm)
            for warm in sorted(warm_rayjobs, key=lambda warm: warm.number)
            for uid, ticket in warm.tickets.items()
            if uid not in sent
        }
        return [*on_ray, *waiting.values()]

    def is_listed(self, status: JobState) -> bool:
        """One that has waited is asked about alone, since a list can miss it as it moves."""
        return not status.rayjob.uid and self._direct.is_listed(status)

    def forget_listings(self) -> None:
        self._direct.forget_listings()

    def unanswered(self) -> list[str]:
        return self._direct.unanswered()

    async def explain(self, status: JobState) -> JobState:
        if status.awaits_cluster:
            return await self._explain_waiting(status)
        try:
            found = await self._marked(await self._direct.explain(status))
        except RayJobError:
            if not status.has_ended and (ended := await self._ended_with_cluster(status)):
                return ended
            raise
        if found.phase is Phase.FAILED and found.exit_code in _CUT_SHORT:
            with ignoring(RayJobError):
                return await self._ended_with_cluster(found) or found
        return found

    async def spec_of(self, status: JobState) -> JobSpec:
        if status.awaits_cluster:
            raise UploadGoneError("The job has not reached its cluster, so that has nothing of it.")
        return await self._direct.spec_of(status)

    def stop_warning(self, status: JobState) -> str:
        if status.awaits_cluster:
            return "It has not started. A new cluster for which no other job waits is given up."
        return f"{stop_effect(status)} Its cluster stays warm."

    async def stop(self, status: JobState) -> PendingStop | None:
        if status.awaits_cluster and not (status := await self.explain(status)).has_ended:
            uid, now = status.rayjob.uid, self._api.clock.now()
            if status.awaits_cluster and (warm := await self._with_ticket(status)):
                end = tickets.End(Phase.STOPPED, "Stopped on request.", now)
                warm = await self._clusters.annotate(warm, tickets.ending(uid, end))
                if uid in warm.tickets:
                    self._memory.endings[uid] = self.status_of(warm.tickets[uid], warm)
                    await self._clusters.withdraw_if_unused(warm)
                    return _WITHDRAWING
            status = await self.explain(status)
        return None if status.has_ended else await self._direct.stop(status)

    async def delete(self, status: JobState, *, even_if_active: bool = False) -> None:
        if not status.awaits_cluster:
            await self._direct.delete(status, even_if_active=even_if_active)
        elif not (even_if_active or status.phase.is_final):
            raise JobActiveError(f"Job {status.job_id!r} has not ended. Stop it first.")
        elif warm := await self._with_ticket(status):
            removal = tickets.removing(status.rayjob.uid, with_end=True)
            await self._clusters.withdraw_if_unused(await self._clusters.annotate(warm, removal))

    async def cluster_secrets(self, status: JobState) -> list[str] | None:
        """Returns those among the cluster's own variables, or None if we may not read them."""
        name = status.rayjob.existing_cluster or ""
        if name not in self._memory.secrets and (history := await self._clusters.history(name)):
            await self._secrets.look_up(rayjob := history[0].rayjob)
            if (found := self._secrets.recall(rayjob["metadata"]["uid"])) is not None:
                self._memory.secrets[name] = found
        return self._memory.secrets.get(name)

    def status_of(self, ticket: tickets.Ticket, warm: WarmRayJob) -> JobState:
        now = self._api.clock.now()
        info = {**ticket.info, "status": "PENDING", "message": ""}
        status = self._direct.status_of(info, warm.name)
        facts = replace(status.rayjob, is_warm=True, admitted_at=warm.started_at)
        status = replace(status, cluster=None, ray_state=None, raw={}, rayjob=facts)
        if end := ticket.end:
            return replace(status, phase=end.phase, reason=end.reason, ended_at=end.at)
        if not (ticket.is_waiting(now) or ticket.uid in self._memory.upload_steps):
            return replace(status, phase=Phase.LOST, reason=f"{KERNEL_ENDED} Run it again.")
        if warm.fate:
            return replace(status, reason=f"Its warm cluster {warm.fate.value}.")
        if warm.is_ready:
            return replace(status, reason="The cluster is ready.")
        cluster = rayjob_status.status_of(warm.rayjob, self._address, now)
        phase = Phase.QUEUED if cluster.phase is Phase.QUEUED else Phase.STARTING
        return replace(status, phase=phase, reason=cluster.reason)

    async def _explain_waiting(self, status: JobState) -> JobState:
        history, uid = await self._clusters.history(self._name_of(status)), status.rayjob.uid
        warm = next((warm for warm in history if uid in warm.tickets), None)
        if warm and warm.tickets[uid].end:
            return self.status_of(warm.tickets[uid], warm)
        if ending := self._memory.endings.get(uid):
            return ending
        if warm is None:
            return await self._find_sent(status, history)
        status = self.status_of(warm.tickets[uid], warm)
        if status.phase is Phase.LOST and warm.served_cluster:  # Its kernel may have sent it first.
            with ignoring(JobNotFoundError):
                return await self._find_sent(status, [warm])
        if status.phase is Phase.LOST:
            with ignoring(RayJobError):
                await self._clusters.withdraw_if_unused(warm)
            return status
        if not (warm.fate or warm.is_ready):
            status = await self._with_clusters_wait(status, warm)
        if with_step := self._memory.upload_steps.get(uid):
            return with_step(status, self._api, self._dashboards)
        return replace(status, reason=f"{status.reason} The kernel that submitted it must stay.")

    async def _with_clusters_wait(self, status: JobState, warm: WarmRayJob) -> JobState:
        cluster = rayjob_status.status_of(warm.rayjob, self._address, self._api.clock.now())
        cluster = await with_wait_reason(self._api, cluster)
        shared = ("reason", "message", "cause", "taints", "remedies")
        return replace(status, **{name: getattr(cluster, name) for name in shared})

    async def _find_sent(self, status: JobState, history: list[WarmRayJob]) -> JobState:
        """Finds a job that has left its ticket behind, on the cluster that it went to."""
        for warm in history:
            if warm.served_cluster:
                with ignoring(JobNotFoundError):
                    sent = replace(status, cluster=warm.served_cluster, ray_state=RayState.PENDING)
                    if (found := await self.explain(sent)).run == status.run:
                        return found
        raise JobLostError("Its warm cluster is gone, and no kernel saw what became of the job.")

    async def _ended_with_cluster(self, status: JobState) -> JobState | None:
        history = await self._clusters.history(self._name_of(status))
        warm = next((warm for warm in history if warm.served_cluster == status.cluster), None)
        if warm is None or warm.fate is None:
            return None
        if end := next(filter(lambda end: _is_end_of(end, status), warm.ends or ()), None):
            return _with_end(status, end)
        cause, now = await self._clusters.cause_of_end(warm), self._api.clock.now()
        if warm.fate is Fate.IDLE or now - (status.ended_at or status.seen_at) > _RECENTLY:
            raise JobLostError(f"{cause} No kernel saw whether the job had finished by then.")
        is_stop = warm.fate is Fate.ON_REQUEST
        return replace(
            status,
            phase=Phase.STOPPED if is_stop else Phase.FAILED,
            reason=cause if is_stop else f"{cause} Run the job again.",
            message="",
            ended_at=status.ended_at or now,
            exit_code=None,
            # The cause is known, and is not to be looked for in the log.
            ray_state=RayState.RUNNING,
            connection_error=None,
            is_saved_copy=False,
        )

    async def _with_ticket(self, status: JobState) -> WarmRayJob | None:
        history = await self._clusters.history(self._name_of(status))
        return next((warm for warm in history if status.rayjob.uid in warm.tickets), None)

    async def _marked(self, status: JobState) -> JobState:
        facts = replace(
            status.rayjob, is_warm=True, existing_cluster=manifest.name_in(status.cluster)
        )
        status = replace(status, rayjob=facts)
        if status.phase is not Phase.FAILED or not status.message:
            return status
        # Ray's message quotes the job's output.
        if (secrets := await self.cluster_secrets(status)) is None:
            message = status.message.partition("\n")[0]
            reason = job_info.failure_reason(message, status.exit_code, status.entrypoint)
        else:
            message, reason = (mask_text(text, secrets) for text in (status.message, status.reason))
        return replace(status, message=message, reason=reason)

    @staticmethod
    def _name_of(status: JobState) -> str:
        return status.rayjob.existing_cluster or ""


def _is_end_of(end: Json, status: JobState) -> bool:
    """An earlier job may have had the id."""
    began = status.started_at.timestamp() if status.started_at else 0
    return end["submission_id"] == status.job_id and (end["end_time"] or 0) / 1000 >= began


def _with_end(status: JobState, end: Json) -> JobState:
    told = job_info.status_of(
        {**end, "entrypoint": "", "message": ""}, status.address, status.seen_at
    )
    reason = (
        told.reason
        if told.exit_code is not None or told.phase is not Phase.FAILED
        else "It failed."
    )
    return replace(
        status,
        phase=told.phase,
        reason=f"{reason} Its warm cluster has since ended, with the files that were not saved.",
        ended_at=told.ended_at,
        exit_code=told.exit_code,
        ray_state=told.ray_state,
        connection_error=None,
        is_saved_copy=False,
    )
