"""Follows a RayJob in the background, and sends a job to its cluster once that is up."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing

import tenacity

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.ray.submission import DashboardSubmitter
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.model.errors import (
    RayJobError,
    SignInExpiredError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.spec.job_files import Packed, uploads_in
from rayjob_widgets.tracing import ignoring

# How long a ready cluster's dashboard may stay out of reach.
DASHBOARD_TIMEOUT_SECONDS = 120.0
RENEWAL_SECONDS = 120
# How long a kernel that is ending spends on one job.
EXIT_SECONDS = 5

_logger = logging.getLogger(__name__)


class Delivery(ABC):
    def __init__(
        self, api: KubeApi, dashboards: Dashboards, job_id: str, request: Json, packed: Packed
    ) -> None:
        self._api, self._dashboards = api, dashboards
        self._job_id, self._request, self._packed = job_id, request, packed
        # The cluster that may have the job, and whether it is known to.
        self._sent_to: str | None = None
        self._is_confirmed = self._is_signed_out = False
        # What is being done, while the job waits for us.
        self._step: str | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self, files: ExitStack, prefix: str) -> None:
        """Acts at each change of a RayJob whose name begins so. ``files`` is closed at the end."""
        self._task = asyncio.create_task(self._run(prefix))
        self._task.add_done_callback(lambda _: files.close())

    @abstractmethod
    async def _advance(self) -> bool:
        """Do what the job now needs, and say whether it may need more."""

    @abstractmethod
    async def _give_up(self, error: RayJobError) -> None:
        """End the job, which no cluster has."""

    @abstractmethod
    async def _hand_over(self) -> None:
        """The kernel is ending."""

    @abstractmethod
    def _warn(self, error: Exception) -> None:
        """Something has failed while the job may be running."""

    def _take_over(self, api: KubeApi, dashboards: Dashboards) -> None:
        """``api`` has just read the job, and so replaces a client whose sign-in has expired."""
        if self._is_signed_out:
            self._api, self._dashboards = api, dashboards

    async def _upload(self, submitter: DashboardSubmitter) -> None:
        inputs, names = self._packed.files.inputs, uploads_in(self._packed.files.runtime_env)
        await submitter.inputs.send(self._request, inputs.values(), self._note_step)
        await submitter.upload(names, self._packed.packages, self._note_step)

    async def _create(self, submitter: DashboardSubmitter, cluster: str) -> None:
        sent_before, self._sent_to = self._sent_to, cluster
        try:
            await submitter.create(self._job_id, self._request, self._note_step)
        except RayJobError as error:
            if error.left_no_job:
                self._sent_to = sent_before
            raise
        self._is_confirmed = True

    async def _run(self, prefix: str) -> None:
        try:
            async with aclosing(self._api.watch("rayjobs")) as changes:
                wakeup = asyncio.Event()
                listener = asyncio.create_task(_relay(changes, prefix, wakeup))
                try:
                    while await self._advance_with_retries():
                        with ignoring(TimeoutError):
                            async with asyncio.timeout(RENEWAL_SECONDS):
                                await wakeup.wait()
                        wakeup.clear()
                finally:
                    listener.cancel()
                    await asyncio.wait([listener])
        except Exception as error:
            if self._sent_to:
                self._warn(error)
            else:
                await self._give_up(explained(error))
        except asyncio.CancelledError:
            await self._hand_over()
            raise

    async def _advance_with_retries(self) -> bool:
        deadline = loop_time() + DASHBOARD_TIMEOUT_SECONDS

        def is_worth_retrying(error: BaseException) -> bool:
            nonlocal deadline
            self._step = None
            if isinstance(error, SignInExpiredError) and not self._sent_to:
                # A token often expires during the wait in a queue, and the user will renew it.
                if not self._is_signed_out:
                    _logger.warning("%s cannot get its files for now. %s", self._job_id, error)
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

        needs_more: bool = await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(is_worth_retrying),
            wait=tenacity.wait_exponential(max=5),
        )(self._advance)
        self._step, self._is_signed_out = None, False
        return needs_more

    def _note_step(self, step: str) -> None:
        self._step = f"{step}." if step.endswith("%") else step


async def _relay(changes: AsyncIterator[str | None], prefix: str, wakeup: asyncio.Event) -> None:
    async for name in changes:
        if name is None or name.startswith(prefix):
            wakeup.set()
