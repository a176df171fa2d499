"""Submits a job with large files to the cluster that KubeRay makes for it.

In InteractiveMode nobody else submits, so this does it again after each preemption.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import (
    LOST_ANNOTATION,
    STOPPED_ANNOTATION,
    Json,
    annotation,
    dig,
    parse_time,
)
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import UPLOAD_DEADLINE_SECONDS, Plan
from rayjob_widgets.backends.kuberay.submit import creation
from rayjob_widgets.backends.kuberay.submit.delivery import EXIT_SECONDS, RENEWAL_SECONDS, Delivery
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.model.errors import (
    RayJobError,
)
from rayjob_widgets.model.state import Deployment, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.job_files import Packed
from rayjob_widgets.tracing import ignoring

KEEP_RUNNING = "Keep this kernel running until the job starts: it uploads the files."
_ENDS = {"Complete", "Failed", "ValidationFailed"}

_logger = logging.getLogger(__name__)


class DeferredUpload(Delivery):
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        plan: Plan,
        packed: Packed,
        status: JobState,
        on_failure: Callable[[RayJobError], None],
    ) -> None:
        super().__init__(api, dashboards, status.job_id, plan.request, packed)
        self._rayjob, self._uid, self._on_failure = plan.rayjob, status.rayjob.uid, on_failure
        self._deadline_seconds = status.rayjob.deadline_seconds
        # Whether the RayJob has the deadline for its upload in place of its own.
        self._has_upload_deadline = True
        self._has_warned = False

    def explain(self, status: JobState, api: KubeApi, dashboards: Dashboards) -> JobState:
        """``status``, with what this kernel is doing for the job if it waits for that."""
        self._take_over(api, dashboards)
        if status.phase not in {Phase.QUEUED, Phase.STARTING}:
            return status
        if self._is_confirmed:
            return replace(status, reason="Ray is setting up the job.")
        is_ready = status.rayjob.deployment in {Deployment.WAITING, Deployment.RUNNING}
        step = self._step or ("The cluster is ready." if is_ready else status.reason)
        return replace(status, reason=f"{step} {KEEP_RUNNING}")

    async def _give_up(self, error: RayJobError) -> None:
        self._on_failure(error)
        await creation.withdraw(self._api, self._rayjob)

    async def _hand_over(self) -> None:
        if not self._sent_to:  # The job could never start.
            await creation.withdraw(self._api, self._rayjob)
        elif self._has_upload_deadline:
            with ignoring(RayJobError, TimeoutError):
                async with asyncio.timeout(EXIT_SECONDS):
                    if self._is_confirmed:
                        await self._restore_deadline()
            self._warn(RayJobError("This kernel is ending."))

    def _warn(self, error: Exception) -> None:
        cause = explained(error)
        if self._has_upload_deadline and not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "The RayJob %s may be running, and still has the deadline of its upload. KubeRay "
                "ends it then, unless spec.activeDeadlineSeconds is changed in time. %s",
                self._job_id,
                cause,
            )

    async def _advance(self) -> bool:
        try:
            rayjob = await self._api.get("rayjobs", self._job_id)
        except NoSuchObjectError:
            return False
        return rayjob["metadata"]["uid"] == self._uid and await self._serve(rayjob)

    async def _serve(self, rayjob: Json) -> bool:
        state = dig(rayjob, "status", "jobDeploymentStatus")
        cluster = dig(rayjob, "status", "rayClusterName")
        if state in _ENDS or any(
            annotation(rayjob, key) for key in (STOPPED_ANNOTATION, LOST_ANNOTATION)
        ):
            return False
        if cluster != self._sent_to:
            self._sent_to, self._is_confirmed = None, False
        if not self._sent_to:  # So the deadline ends a job that is never confirmed.
            await self._postpone_deadline(rayjob)
        elif dig(rayjob, "status", "jobStatus"):
            self._is_confirmed = True
        if state in {"Waiting", "Running"} and cluster and not self._is_confirmed:
            await self._submit_to(cluster)
        if self._is_confirmed:
            deadline = rayjob["spec"].get("activeDeadlineSeconds")
            self._has_upload_deadline |= deadline != self._deadline_seconds
            await self._restore_deadline()
        return True

    async def _submit_to(self, cluster: str) -> None:
        self._step = "Reaching the dashboard…"
        submitter = (await self._dashboards.find(cluster)).submitter
        postponing = asyncio.create_task(self._keep_postponing())
        try:
            await self._upload(submitter)
        finally:
            postponing.cancel()
        await self._create(submitter, cluster)

    async def _keep_postponing(self) -> None:
        """Large inputs can take longer than the upload's deadline."""
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            with ignoring(RayJobError):
                await self._postpone_deadline(await self._api.get("rayjobs", self._job_id))

    async def _restore_deadline(self) -> None:
        if self._has_upload_deadline:
            await self._set_deadline(self._deadline_seconds)
            self._has_upload_deadline = False

    async def _postpone_deadline(self, rayjob: Json) -> None:
        """Extends the deadline, which is there only to end the job if this kernel is killed."""
        began, now = parse_time(dig(rayjob, "status", "startTime")), self._api.clock.now()
        is_counting = dig(rayjob, "status", "rayClusterName")
        waited = int((now - began).total_seconds()) if began and is_counting else 0
        wanted = min(max(waited, 0) + UPLOAD_DEADLINE_SECONDS, self._deadline_seconds or 2**31 - 1)
        present = rayjob["spec"].get("activeDeadlineSeconds")
        is_final = wanted == self._deadline_seconds
        if present is None or abs(wanted - present) > (0 if is_final else RENEWAL_SECONDS):
            self._has_upload_deadline = True
            await self._set_deadline(wanted)

    async def _set_deadline(self, seconds: int | None) -> None:
        with ignoring(NoSuchObjectError):
            await self._api.patch(
                "rayjobs", self._job_id, {"spec": {"activeDeadlineSeconds": seconds}}
            )
