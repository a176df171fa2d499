"""Submits a job with large files to the cluster that KubeRay makes for it.

In InteractiveMode nobody else submits, so this does it again after each preemption.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, aclosing
from dataclasses import replace

import tenacity

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import (
    LOST_ANNOTATION,
    STOPPED_ANNOTATION,
    Json,
    annotation,
    dig,
    name_of,
    parse_time,
)
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import UPLOAD_DEADLINE_SECONDS, Plan
from rayjob_widgets.backends.kuberay.submit import creation
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.model.errors import (
    RayJobError,
    SignInExpiredError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.model.state import Deployment, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.job_files import Packed, uploads_in
from rayjob_widgets.tracing import ignoring

KEEP_RUNNING = "Keep this kernel running until the job starts: it uploads the files."
# How long a ready cluster's dashboard may stay out of reach.
DASHBOARD_TIMEOUT_SECONDS = 120.0
_RENEWAL_SECONDS = 120
_EXIT_SECONDS = 5
_ENDS = {"Complete", "Failed", "ValidationFailed"}

_logger = logging.getLogger(__name__)


class DeferredUpload:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        plan: Plan,
        packed: Packed,
        deadline_seconds: int | None,
    ) -> None:
        self._api, self._dashboards = api, dashboards
        self._plan, self._packed = plan, packed
        self._deadline_seconds = deadline_seconds
        self._name = name_of(plan.rayjob)
        # The cluster that may have the job, and whether it is known to.
        self._sent_to: str | None = None
        self._is_confirmed = False
        # Whether the RayJob has the deadline for its upload in place of its own.
        self._has_upload_deadline = True
        self._has_warned = self._is_signed_out = False
        # What is being done, while the job waits for us.
        self.step: str | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def is_pending(self) -> bool:
        return not self._is_confirmed

    def start(self, uid: str, files: ExitStack, on_failure: Callable[[RayJobError], None]) -> None:
        """``files`` is closed once the packages are no longer needed."""
        self._task = asyncio.create_task(self._run(uid, on_failure))
        self._task.add_done_callback(lambda _: files.close())

    def explain(self, status: JobState, api: KubeApi, dashboards: Dashboards) -> JobState:
        """``status``, with what this kernel is doing for the job if it waits for that.

        ``api`` has just read it, and so takes over from a client whose sign-in has expired.
        """
        if self._is_signed_out:
            self._api, self._dashboards = api, dashboards
        if status.phase not in {Phase.QUEUED, Phase.STARTING}:
            return status
        if not self.is_pending:
            return replace(status, reason="Ray is setting up the job.")
        is_ready = status.rayjob.deployment in {Deployment.WAITING, Deployment.RUNNING}
        step = self.step or ("The cluster is ready." if is_ready else status.reason)
        return replace(status, reason=f"{step} {KEEP_RUNNING}")

    async def _run(self, uid: str, on_failure: Callable[[RayJobError], None]) -> None:
        try:
            async with aclosing(self._api.watch("rayjobs", self._name)) as changes:
                wakeup = asyncio.Event()
                listener = asyncio.create_task(_relay(changes, wakeup))
                try:
                    while await self._advance_with_retries(uid):
                        with ignoring(TimeoutError):
                            await asyncio.wait_for(wakeup.wait(), _RENEWAL_SECONDS)
                        wakeup.clear()
                finally:
                    listener.cancel()
                    await asyncio.wait([listener])
        except Exception as error:
            if self._sent_to:
                self._warn(error)
            else:
                on_failure(explained(error))
                await creation.withdraw(self._api, self._plan.rayjob)
        except asyncio.CancelledError:
            await self._hand_over()
            raise

    async def _hand_over(self) -> None:
        """The kernel is ending."""
        if not self._sent_to:  # The job could never start.
            await creation.withdraw(self._api, self._plan.rayjob)
        elif self._has_upload_deadline:
            with ignoring(RayJobError, TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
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
                self._name,
                cause,
            )

    async def _advance_with_retries(self, uid: str) -> bool:
        deadline = loop_time() + DASHBOARD_TIMEOUT_SECONDS

        def is_worth_retrying(error: BaseException) -> bool:
            nonlocal deadline
            if isinstance(error, SignInExpiredError) and not self._sent_to:
                # A token often expires during the wait in a queue, and the user will renew it.
                if not self._is_signed_out:
                    _logger.warning("%s cannot get its files for now. %s", self._name, error)
                self._is_signed_out, deadline = True, loop_time() + DASHBOARD_TIMEOUT_SECONDS
                return True
            if self._sent_to and isinstance(error, Exception):
                # A job that may be running is never ended over a fault of ours.
                if loop_time() > deadline or not isinstance(error, RayJobError):
                    self._warn(error)
                return True
            is_passing = isinstance(
                error, UnreachableError | NoSuchClusterError | UnauthorizedError
            )
            return is_passing and loop_time() < deadline

        return await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(is_worth_retrying),
            wait=tenacity.wait_exponential(max=5),
        )(self._advance, uid)

    async def _advance(self, uid: str) -> bool:
        """Do what the RayJob now needs, and say whether it may need more."""
        try:
            rayjob = await self._api.get("rayjobs", self._name)
        except NoSuchObjectError:
            return False
        self._is_signed_out = False
        return rayjob["metadata"]["uid"] == uid and await self._serve(rayjob)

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
        if state in {"Waiting", "Running"} and cluster and self.is_pending:
            try:
                await self._submit_to(cluster)
            finally:
                self.step = None
        if self._is_confirmed:
            deadline = rayjob["spec"].get("activeDeadlineSeconds")
            self._has_upload_deadline |= deadline != self._deadline_seconds
            await self._restore_deadline()
        return True

    async def _submit_to(self, cluster: str) -> None:
        self.step = "Reaching the dashboard…"
        submitter = (await self._dashboards.find(cluster)).submitter
        postponing = asyncio.create_task(self._keep_postponing())
        try:
            inputs = self._packed.files.inputs.values()
            await submitter.inputs.send(self._plan.request, inputs, self._note_step)
        finally:
            postponing.cancel()
        names = uploads_in(self._packed.files.runtime_env)
        await submitter.upload(names, self._packed.packages, self._note_step)
        sent_before, self._sent_to = self._sent_to, cluster
        try:
            await submitter.create(self._name, self._plan.request, self._note_step)
        except RayJobError as error:
            if error.left_no_job:
                self._sent_to = sent_before
            raise
        self._is_confirmed = True

    async def _keep_postponing(self) -> None:
        """Large inputs can take longer than the upload's deadline."""
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            with ignoring(RayJobError):
                await self._postpone_deadline(await self._api.get("rayjobs", self._name))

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
        if present is None or abs(wanted - present) > (0 if is_final else _RENEWAL_SECONDS):
            self._has_upload_deadline = True
            await self._set_deadline(wanted)

    async def _set_deadline(self, seconds: int | None) -> None:
        with ignoring(NoSuchObjectError):
            await self._api.patch(
                "rayjobs", self._name, {"spec": {"activeDeadlineSeconds": seconds}}
            )

    def _note_step(self, step: str) -> None:
        self.step = f"{step}." if step.endswith("%") else step


async def _relay(changes: AsyncIterator[object], wakeup: asyncio.Event) -> None:
    async for _ in changes:
        wakeup.set()
