"""One job's status, log and life cycle. ``Job`` and the widgets are thin users of this."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, aclosing
from dataclasses import replace
from datetime import datetime
from typing import Any

from rayjob_widgets.backends.base import Backend, JobBackend
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.clusters import sign_ins
from rayjob_widgets.client.clusters.target import Target
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.handle.binding import Binding, Origin
from rayjob_widgets.client.handle.inspection import Inspection
from rayjob_widgets.client.handle.results import JobResults
from rayjob_widgets.client.logs import text
from rayjob_widgets.client.logs.follower import Reader
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.submit.submitting import Submitted
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.client.tracking.job_metrics import JobMetrics
from rayjob_widgets.client.warm_handle import WarmHandle
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.metrics.readings import Row
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    RayJobError,
    WaitTimeoutError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.request import Request, portable_spec
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring

_SAVE_SECONDS = 30

_logger = logging.getLogger(__name__)


class AsyncJob:
    """``status`` may be read from any thread. All else belongs to the running loop.

    No property starts work. ``AsyncRerun`` and ``AsyncSweep``, which make further handles, wrap it.
    """

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    @classmethod
    def on(cls, connection: Connection[Backend], watcher: Watcher, origin: Origin) -> "AsyncJob":
        return cls(Binding(watcher.status, origin, (connection, watcher)))

    @classmethod
    def of(cls, submitted: Submitted, local: Target[Backend] | None) -> "AsyncJob":
        connection, watcher = submitted.connection, submitted.watcher
        origin = Origin(lambda: watcher.backend.endpoint, local, submitted.request)
        return cls.on(connection, watcher, origin)

    @property
    def results(self) -> JobResults:
        return JobResults(self.binding, self.wait)

    @property
    def inspection(self) -> Inspection:
        return Inspection(self.binding)

    @property
    def measured(self) -> JobMetrics:
        return self._connection.metrics(self._watcher)

    @property
    def status(self) -> JobState:
        """The last known status."""
        return self.binding.status

    @property
    def address(self) -> str:
        return self.status.address

    @property
    def is_refused(self) -> bool:
        """Whether the cluster turned down the credentials when it was last asked."""
        return self._watcher.is_refused

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self._watcher.diagnosis

    @property
    def is_deleted(self) -> bool:
        return self._watcher.is_deleted

    @property
    def is_local(self) -> bool:
        return self._watcher.is_ephemeral

    @property
    def url(self) -> str | None:
        """The job's page on the dashboard."""
        is_gone = self.is_deleted or self.status.is_saved_copy or self.status.phase is Phase.LOST
        return None if is_gone else self._backend.job_url(self.status)

    @property
    def stop_warning(self) -> str:
        return self._backend.stop_warning(self.status)

    @property
    def can_suspend(self) -> bool:
        kuberay = self._backend.kuberay
        return kuberay is not None and kuberay.can_suspend(self.status)

    @property
    def reattach_code(self) -> str:
        method = "sweep" if self.status.sweep else "job"
        client = self._backend.endpoint.client_code()
        return f"import rayjob_widgets as rw; {client}.{method}({self.status.job_id!r})"

    def now(self) -> datetime:
        """Returns the time by the cluster's clock."""
        return self._backend.clock.now()

    def live_status(self) -> JobState:
        """The last known status, whose duration runs on while the cluster answers."""
        status = self.binding.use().status
        is_still = status.phase.is_final or status.connection_error or status.is_saved_copy
        return status if is_still else replace(status, seen_at=self.now())

    def stages(self) -> list[tuple[str, float]]:
        return self._watcher.timeline.stages(self.live_status())

    def listening(self, listener: Callable[[], None]) -> AbstractContextManager[None]:
        """Inside this block, ``listener`` is called at each new status."""
        return self.binding.use().changed.listening(listener)

    def shown(self) -> AbstractContextManager[None]:
        """Inside this block, the status and its reason are kept fresh."""
        return self.binding.open().watched(Interest.SHOWN)

    def open(self) -> None:
        """Have the job recorded, and followed slowly to its end."""
        self.binding.open()

    def follow_log(self, *, wants_preview: bool = False) -> AbstractContextManager[Reader]:
        return self._connection.followers.follow(self.binding.open(), wants_preview=wants_preview)

    async def refresh(self) -> JobState:
        return await self.binding.use().refresh()

    async def sign_in(self, token: str) -> None:
        await sign_ins.sign_in(connection_to(self.binding.use().backend.endpoint), token)

    async def examine(self) -> None:
        """Find out why a failed job failed, unless that is known."""
        await self.binding.use().examine()

    async def wait(self, timeout: float | None = None) -> JobState:
        watcher, wakeup, warned_of = self.binding.open(), Wakeup(), None
        try:
            async with asyncio.timeout(timeout) as limit:
                if watcher.status.phase is Phase.LOST:
                    await watcher.refresh()
                with watcher.watched(Interest.WAITING), self.listening(wakeup.set):
                    while not (status := watcher.status).phase.is_final:
                        if (problem := status.connection_error) and problem != warned_of:
                            _logger.warning("Still waiting for job %s: %s", status.job_id, problem)
                            warned_of = problem
                        await wakeup.wait()
        except TimeoutError:
            if not (status := watcher.status).phase.is_final:
                raise WaitTimeoutError(
                    f"Job {status.job_id!r} is still {status.phase} after {timeout} s. "
                    f"{status.connection_error or status.reason} Wait again, or stop it."
                ) from None
        await watcher.examine()
        with ignoring(TimeoutError):  # The reason then says that a node has stopped answering.
            async with asyncio.timeout_at(limit.when()):
                await watcher.await_verdict()
        if watcher.status.sweep and not watcher.is_deleted:
            await self._connection.save_sweep(watcher, limit.when())
        await self._connection.tracker.grace(watcher)
        return watcher.status

    async def logs(self) -> str:
        await self.binding.open().refresh()
        async with self._connection.followers.caught_up(self._watcher) as (follower, gap):
            return text.whole(follower, gap)

    async def tail(self) -> AsyncGenerator[str, None]:
        if self.binding.open().status.phase is Phase.LOST:
            await self.refresh()
        with self.follow_log() as reader:
            async with aclosing(text.tail(reader)) as pieces:
                async for piece in pieces:
                    yield piece

    async def metrics(self) -> list[Row]:
        await self.binding.open().refresh()
        metrics = await self.measured.read()
        if notes := " ".join(metrics.notes):
            _logger.warning("These metrics may be incomplete. %s", notes)
        if warning := metrics.log.ignored_checkpoint:
            _logger.warning("%s", warning)
        return await asyncio.to_thread(metrics.rows) if self.status.has_ended else metrics.rows()

    async def neighbour(self, job_id: str) -> "AsyncJob":
        """Another job of the same cluster."""
        self.binding.use()
        watcher = await sign_ins.open_job(self._connection, job_id)
        return self.on(self._connection, watcher, replace(self.binding.origin, request=None))

    def warm_cluster(self) -> WarmHandle | None:
        facts = self.status.rayjob
        name = self.status.cluster or facts.existing_cluster
        return WarmHandle(self._connection, name) if facts.is_warm and name else None

    def unfetched(self) -> list[str]:
        """Names an ended job's files that are on its cluster alone."""
        results = self._connection.tracker.results(self._watcher)
        return results.unfetched() if self.status.has_ended else []

    async def held_cluster(self) -> str | None:
        """Describes an ended job's own cluster, if that is still there."""
        kuberay = self.binding.use().backend.kuberay
        return await kuberay.held_cluster(self.status) if kuberay and not self.is_deleted else None

    async def stop(self) -> bool:
        """Asks for the job to stop, and returns whether there was anything to stop."""
        watcher = self.binding.open()
        if (status := await watcher.refresh()).phase.is_final:
            if status.rayjob.may_still_run and not watcher.is_deleted:
                with ignoring(JobNotFoundError):
                    await self._backend.stop(status)
            return False
        await self._save_log()
        if pending := await self._backend.stop(watcher.status):
            watcher.observe_stop(pending)
        await watcher.refresh()
        return pending is not None

    async def set_suspended(self, is_suspended: bool) -> JobState:
        status = await self.binding.open().refresh()
        if status.phase.is_final:
            fix = "resubmit() runs it again"
            if status.checkpoints:
                fix = "resubmit(resume=True) goes on from its checkpoint"
            raise RayJobError(f"Job {status.job_id!r} has ended. {fix}.")
        if not ((kuberay := self._backend.kuberay) and kuberay.can_suspend(status)):
            raise RayJobError(
                "Only a RayJob with its own cluster, outside a queue and with at most 1 MB of "
                "files, can be suspended and resumed. Stop it, and submit it again later."
            )
        if is_suspended:
            await self._save_log()
        await kuberay.set_suspended(status, is_suspended)
        return await self.refresh()

    async def forget(self) -> None:
        if (status := self.binding.use().status).sweep:
            await self._connection.refuse_if_retried(status, asks_cluster=False)
        await self._connection.forget(self.binding.use(), Phase.LOST)

    async def delete(self) -> None:
        if (watcher := self.binding.use()).status.sweep:
            await self._connection.refuse_if_retried(watcher.status, asks_cluster=True)
        asked_at = loop_time()
        try:
            # Never delete a later job that has taken the id.
            status = await self._backend.status(self.status.job_id, self.status)
            if watcher.is_about(status):
                watcher.observe_listed(status, asked_at)
                if status.sweep:
                    await self._connection.trials(watcher).delete()
                # An end is final, even if a queue has since taken the RayJob back.
                await self._backend.delete(watcher.status if watcher.status.has_ended else status)
        except RayJobError as error:
            if not watcher.means_gone(error):
                raise
            watcher.observe_failure(error, asked_at)
        await self._connection.forget(watcher, Phase.STOPPED)

    async def request(self) -> Request:
        return await self.binding.resubmitter().request()

    async def spec(self) -> JobSpec:
        return portable_spec(await self.request())

    async def params(self) -> dict[str, Any]:
        return await self.binding.resubmitter().params()

    @property
    def _connection(self) -> Connection[Backend]:
        return self.binding.connection

    @property
    def _watcher(self) -> Watcher:
        return self.binding.watcher

    @property
    def _backend(self) -> JobBackend:
        return self._watcher.backend

    async def _save_log(self) -> None:
        if self._backend.kuberay:  # Elsewhere, a stop leaves the log where it is.
            # A log that cannot be had must not keep a job running.
            with ignoring(RayJobError, TimeoutError):
                async with (
                    asyncio.timeout(_SAVE_SECONDS),
                    self._connection.followers.caught_up(self._watcher) as (follower, gap),
                ):
                    if not gap:
                        follower.note_read_before_stop()
