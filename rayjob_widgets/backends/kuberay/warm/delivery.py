"""Keeps a job in this kernel until its warm cluster is up, and sends it then."""

import asyncio
import logging
from dataclasses import replace
from datetime import timedelta

from rayjob_widgets.backends.base import ignore_progress
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json, name_of
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.status.queue_reason import NEVER_STARTS
from rayjob_widgets.backends.kuberay.status.rayjob_status import status_of
from rayjob_widgets.backends.kuberay.status.wait_reason import with_wait_reason
from rayjob_widgets.backends.kuberay.submit.delivery import EXIT_SECONDS, RENEWAL_SECONDS, Delivery
from rayjob_widgets.backends.kuberay.warm import tickets
from rayjob_widgets.backends.kuberay.warm.clusters import WarmClusters
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import Fate, WarmRayJob
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import Deployment, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_files import Packed
from rayjob_widgets.tracing import ignoring

KEEP_RUNNING = "Keep this kernel running until the job starts: it sends the job."
KERNEL_ENDED = "The kernel that was to send it ended before its cluster had started."

_logger = logging.getLogger(__name__)


class WarmDelivery(Delivery):
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        memory: NamespaceMemory,
        *,
        status: JobState,
        ticket: tickets.Ticket,
        request: Json,
        packed: Packed,
        placement: Placement,
    ) -> None:
        super().__init__(api, dashboards, status.job_id, request, packed)
        self._memory, self._status, self._ticket = memory, status, ticket
        self._placement, self._name = placement, status.rayjob.existing_cluster or ""
        # The RayJob that has the ticket, as it was last read.
        self._warm: WarmRayJob | None = None

    async def line_up(self, warm: WarmRayJob) -> None:
        """Puts the ticket on ``warm``, or on its successor if it is ending just now."""
        earlier, renewed = self._warm, replace(self._ticket, renewed_at=self._api.clock.now())
        self._warm = await self._clusters.annotate(warm, tickets.issuing(renewed))
        if earlier and earlier.number != warm.number:
            with ignoring(RayJobError):
                await self._clusters.annotate(earlier, tickets.removing(renewed.uid))
        if self._warm.fate is Fate.UNUSED:
            await self._line_up_anew()

    def explain(self, status: JobState, api: KubeApi, dashboards: Dashboards) -> JobState:
        self._take_over(api, dashboards)
        if status.reason.startswith(NEVER_STARTS):
            return status
        return replace(status, reason=f"{self._step or status.reason} {KEEP_RUNNING}")

    @property
    def _clusters(self) -> WarmClusters:
        return WarmClusters(self._api, self._dashboards)

    async def _advance(self) -> bool:
        if (warm := await self._reread()) is None:
            await self._end(Phase.STOPPED, "Its warm cluster was deleted before it had started.")
        elif self._is_confirmed:
            await self._hand_in(warm)
        elif (ticket := warm.tickets.get(self._ticket.uid)) is None or ticket.end:
            return False  # It was stopped, or deleted.
        elif warm.fate is Fate.ON_REQUEST:
            await self._end(Phase.STOPPED, await self._clusters.cause_of_end(warm))
        elif failure := await self._failure_to_start(warm):
            await self._end(Phase.FAILED, f"Its warm cluster failed to start. {failure}")
        elif warm.fate and self._sent_to:  # It may have run there.
            await self._end(Phase.FAILED, await self._clusters.cause_of_end(warm))
        elif warm.fate:
            await self._line_up_anew()
            return True
        elif warm.is_ready:
            await self._send_to(warm)
        else:
            if self._api.clock.now() > ticket.renewed_at + timedelta(seconds=RENEWAL_SECONDS / 2):
                await self.line_up(warm)
            return True
        return False

    async def _reread(self) -> WarmRayJob | None:
        assert self._warm is not None
        with ignoring(NoSuchObjectError):
            rayjob = await self._api.get("rayjobs", name_of(self._warm.rayjob))
            if rayjob["metadata"]["uid"] == self._warm.rayjob["metadata"]["uid"]:
                self._warm = WarmRayJob(rayjob)
                return self._warm
        return None

    async def _failure_to_start(self, warm: WarmRayJob) -> str | None:
        status = status_of(warm.rayjob, self._status.address, self._api.clock.now())
        if warm.fate is Fate.FAILED_TO_START:
            return status.reason
        # KubeRay 1.4 and Kueue can give up on a RayJob without saying so in it.
        if warm.fate is None and status.rayjob.deployment in {Deployment.NEW, Deployment.SUSPENDED}:
            status = await with_wait_reason(self._api, status)
            return status.reason if status.phase is Phase.FAILED else None
        return None

    async def _line_up_anew(self) -> None:
        await self.line_up(
            await self._clusters.ensure(self._name, self._placement, ignore_progress)
        )

    async def _send_to(self, warm: WarmRayJob) -> None:
        self._step, cluster = "Reaching the dashboard…", warm.cluster or ""
        async with self._clusters.taking_a_job(warm, self._placement.deadline_seconds):
            submitter = (await self._dashboards.find(cluster)).submitter
            renewing = asyncio.create_task(self._keep_renewing(warm))
            try:
                await self._upload(submitter)
            finally:
                renewing.cancel()
            if (latest := await self._reread()) and tickets.has_end(
                latest.rayjob, self._ticket.uid
            ):
                return
            await self._create(submitter, cluster)
        await self._hand_in(warm)

    async def _keep_renewing(self, warm: WarmRayJob) -> None:
        """Large inputs can take longer than a ticket lasts."""
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            with ignoring(RayJobError):
                await self.line_up(warm)

    async def _hand_in(self, warm: WarmRayJob) -> None:
        """Ray has the job. A stop that came meanwhile is seen here, or sees the ticket gone."""
        warm = await self._clusters.annotate(warm, tickets.removing(self._ticket.uid))
        if warm.fate is None and tickets.has_end(warm.rayjob, self._ticket.uid):
            await (await self._dashboards.find(self._sent_to)).api.stop(self._job_id)

    async def _give_up(self, error: RayJobError) -> None:
        await self._end(Phase.FAILED, f"It could not be sent to its warm cluster. {error}")

    async def _hand_over(self) -> None:
        if not self._sent_to:
            with ignoring(TimeoutError):
                async with asyncio.timeout(EXIT_SECONDS):
                    await self._end(Phase.FAILED, KERNEL_ENDED)

    def _warn(self, error: Exception) -> None:
        _logger.info("%s may be running, and still has its ticket. %s", self._job_id, error)

    async def _end(self, phase: Phase, reason: str) -> None:
        assert self._warm is not None
        uid, end = self._ticket.uid, tickets.End(phase, reason, self._api.clock.now())
        ended = replace(self._status, phase=phase, reason=reason, ended_at=end.at)
        self._memory.endings.setdefault(uid, ended)
        with ignoring(RayJobError):  # Its ticket then runs out.
            warm = await self._clusters.annotate(self._warm, tickets.ending(uid, end))
            await self._clusters.withdraw_if_unused(warm)
