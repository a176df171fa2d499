"""One watcher for each job, however many clients and views ask for it."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from rayjob_widgets.backends.base import Backend, PendingStop
from rayjob_widgets.client import post_mortem
from rayjob_widgets.client.signals import Pacer, Signal, Wakeup
from rayjob_widgets.client.timeline import Timeline
from rayjob_widgets.errors import JobNotFoundError, NoListenerError, RayJobError, explained
from rayjob_widgets.logs.analysis.diagnosis import Diagnosis
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.status import JobStatus, Phase, run_of

_logger = logging.getLogger(__name__)
_pacer = Pacer(per_second=10)
_watchers: WeakValueDictionary[tuple[object, ...], "Watcher"] = WeakValueDictionary()


def watcher_for(backend: Backend, status: JobStatus, *, is_ephemeral: bool = False) -> "Watcher":
    key = (status.address, status.job_id, run_of(status))
    watcher = _watchers.get(key)
    if watcher is None:
        watcher = _watchers[key] = Watcher(backend, status, is_ephemeral or backend.is_ephemeral)
    elif not status.is_saved_copy:
        # This back end has just been let in, so its credentials are the freshest.
        watcher.backend = backend
        # A watcher that polls has better reasons than a list.
        if not watcher.is_polling or watcher.status.is_saved_copy:
            watcher.observe(status)
    return watcher


class Watcher:
    """Lives on the background loop. ``status`` may be read from any thread."""

    def __init__(self, backend: Backend, status: JobStatus, is_ephemeral: bool) -> None:
        self.backend = backend
        self.status = status
        self.is_ephemeral = is_ephemeral
        self.is_deleted = False
        self.changed = Signal()
        self.timeline = Timeline(status)
        self.diagnosis: Diagnosis | None = None
        self._is_examined = status.is_saved_copy and status.phase.is_final
        self._pending_stop: PendingStop | None = None
        self._stop_requested_at = 0.0
        self._holders = 0
        self._poller: asyncio.Task[None] | None = None

    @property
    def is_polling(self) -> bool:
        return self._poller is not None

    @contextmanager
    def polling(self) -> Iterator[None]:
        """Keep the status fresh for as long as anyone is inside this block."""
        self._holders += 1
        self._poller = self._poller or asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._poller.cancel()
                self._poller = None

    async def refresh(self) -> JobStatus:
        """Ask the cluster. Failing to reach it is noted in the status, not raised."""
        if self.status.phase.is_final:
            return await self.explain()
        try:
            status = await self.backend.status(self.status.job_id)
        except RayJobError as error:
            self.observe_failure(error)
        else:
            if run_of(status) == run_of(self.status):
                self.observe(await self._examined(status))
            else:
                self._lose("Another job has taken this job's id.")
        return self.status

    async def explain(self) -> JobStatus:
        """Give a failure that was learnt from a list its full reason."""
        status = await self._examined(self.status)
        if status.reason != self.status.reason and self.diagnosis and not self.is_deleted:
            self._publish(status)
        return self.status

    async def wait(self) -> JobStatus:
        wakeup = Wakeup()
        warned_of = None
        with self.polling(), self.changed.listening(wakeup.set):
            while not self.status.phase.is_final:
                if (problem := self.status.connection_error) and problem != warned_of:
                    _logger.warning("Still waiting for job %s: %s", self.status.job_id, problem)
                    warned_of = problem
                await wakeup.wait()
        return await self.explain()

    async def stop(self) -> bool:
        """Ask for a stop. False means that the job had already ended."""
        if (await self.refresh()).phase.is_final:
            return False
        pending = await self.backend.stop(self.status.job_id)
        if pending and pending != self._pending_stop:
            self._pending_stop, self._stop_requested_at = pending, time.monotonic()
            self.observe(self.status)
        await self.refresh()
        return pending is not None

    async def delete(self) -> None:
        job_id = self.status.job_id
        try:
            # Never delete a later job that has taken the id.
            if run_of(status := await self.backend.status(job_id)) == run_of(self.status):
                self.observe(status)
                await self.backend.delete(job_id)
        except RayJobError as error:
            if not self._means_gone(error):
                raise
            self.observe_failure(error)
        self.is_deleted = True
        await asyncio.to_thread(LogStore().forget, self.status)
        phase = self.status.phase if self.status.phase.is_final else Phase.STOPPED
        self._publish(replace(self.status, phase=phase, reason="Deleted, with its saved log."))

    def observe(self, status: JobStatus) -> None:
        if self.status.phase.is_final and not self.status.is_saved_copy:
            return  # A slower request's answer must not bring an ended job back.
        if (stop := self._pending_stop) and not status.phase.is_final:
            is_overdue = time.monotonic() > self._stop_requested_at + stop.timeout
            reason = stop.overdue if is_overdue else stop.waiting
            status = replace(status, phase=Phase.STOPPING, reason=reason)
        self._publish(status)

    def observe_failure(self, error: RayJobError) -> None:
        if self.status.phase.is_final:
            return
        if isinstance(error, JobNotFoundError):
            self._lose(
                "The cluster no longer knows this job: it restarted, or the job was deleted."
            )
        elif self._means_gone(error):
            self._lose("The local cluster was shut down.")
        else:
            self._publish(replace(self.status, connection_error=str(error)))

    async def _examined(self, status: JobStatus) -> JobStatus:
        if status.phase is not Phase.FAILED:
            return status
        if not self._is_examined:
            self.diagnosis = await post_mortem.examine(self.backend, status)
            self._is_examined = True
        return replace(status, reason=self.diagnosis.reason) if self.diagnosis else status

    def _means_gone(self, error: RayJobError) -> bool:
        return isinstance(error, JobNotFoundError) or (
            self.is_ephemeral and isinstance(error, NoListenerError)
        )

    def _lose(self, reason: str) -> None:
        if not self.status.phase.is_final:
            lost = replace(self.status, phase=Phase.LOST, reason=reason, connection_error=None)
            self._publish(lost)

    def _publish(self, status: JobStatus) -> None:
        self.status = status
        self.timeline.observe(status)
        self.changed.notify()

    async def _poll(self) -> None:
        wakeup = Wakeup()
        listener = asyncio.create_task(self._listen(wakeup))
        pause = self.backend.poll_seconds / 4
        try:
            while not self.status.phase.is_final:
                before, usual = self.status.phase, self.backend.poll_seconds
                await _pacer.turn(self.status.address)
                try:
                    await self.refresh()
                except Exception as error:
                    self.observe_failure(explained(error))
                longest = 5 if self.status.connection_error else usual
                pause = min(pause * 1.1, longest) if self.status.phase is before else usual / 4
                await wakeup.wait(pause)
            await self.explain()
        finally:
            listener.cancel()

    async def _listen(self, wakeup: Wakeup) -> None:
        async with aclosing(self.backend.changes(self.status.job_id)) as changes:
            async for _ in changes:
                wakeup.set()
