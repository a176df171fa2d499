"""One watcher for each job, however many clients and views ask for it."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from weakref import WeakValueDictionary

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.client.signals import Pacer, Signal, Wakeup
from rayjob_widgets.errors import JobNotFoundError, NoListenerError, RayJobError, explained
from rayjob_widgets.logs.store import LogStore
from rayjob_widgets.status import JobStatus, Phase

STOP_PATIENCE_SECONDS = 10.0

_logger = logging.getLogger(__name__)
_pacer = Pacer(per_second=10)
_watchers: WeakValueDictionary[tuple[str, str, datetime | None], "Watcher"] = WeakValueDictionary()


def watcher_for(backend: Backend, status: JobStatus, *, is_ephemeral: bool = False) -> "Watcher":
    # The start time tells apart the runs of a reused id.
    key = (status.cluster, status.job_id, status.started_at)
    watcher = _watchers.get(key)
    if watcher is None:
        watcher = _watchers[key] = Watcher(backend, status, is_ephemeral or backend.is_ephemeral)
    elif not status.is_saved_copy:
        # This back end has just been let in, so its credentials are the freshest.
        watcher.backend = backend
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
        self._stop_requested_at: float | None = None
        self._holders = 0
        self._poller: asyncio.Task[None] | None = None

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
            return self.status
        try:
            status = await self.backend.status(self.status.job_id)
        except RayJobError as error:
            self.observe_failure(error)
        else:
            if status.started_at == self.status.started_at:
                self.observe(status)
            else:
                self._lose("Another job has taken this job's id.")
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
        return self.status

    async def stop(self) -> bool:
        """Ask for a stop. False means that the job had already ended."""
        if (await self.refresh()).phase.is_final:
            return False
        if was_running := await self.backend.stop(self.status.job_id):
            self._stop_requested_at = self._stop_requested_at or time.monotonic()
            self.observe(self.status)
        await self.refresh()
        return was_running

    async def delete(self) -> None:
        job_id = self.status.job_id
        try:
            # Never delete a later job that has taken the id.
            if (status := await self.backend.status(job_id)).started_at == self.status.started_at:
                self.observe(status)
                await self.backend.delete(job_id)
        except RayJobError as error:
            if not self._means_gone(error):
                raise
            self.observe_failure(error)
        self.is_deleted = True
        await asyncio.to_thread(LogStore().forget, self.status)
        self._publish(replace(self.status, reason="Deleted, with its saved log."))

    def observe(self, status: JobStatus) -> None:
        if self.status.phase.is_final and not self.status.is_saved_copy:
            return  # A slower request's answer must not bring an ended job back.
        if self._stop_requested_at is not None and not status.phase.is_final:
            reason = "Waiting for Ray to confirm the stop."
            if time.monotonic() - self._stop_requested_at > STOP_PATIENCE_SECONDS:
                reason = (
                    "Ray accepted the stop but has not acted on it. A job that has not "
                    "started stops only once it starts, or fails at Ray's start time limit."
                )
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
        self.changed.notify()

    async def _poll(self) -> None:
        pause = 0.25
        while not self.status.phase.is_final:
            before = self.status.phase
            await _pacer.turn(self.status.cluster)
            try:
                await self.refresh()
            except Exception as error:
                self.observe_failure(explained(error))
            longest = 5 if self.status.connection_error else 1
            pause = min(pause * 1.1, longest) if self.status.phase is before else 0.25
            await asyncio.sleep(pause)
