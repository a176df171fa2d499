"""All the jobs of one client: those on its cluster, and those of which only a copy is left."""

import asyncio
import time
from dataclasses import replace

from rayjob_widgets.backends.http.credentials import Credentials
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.local import ray_process
from rayjob_widgets.client.watcher import watcher_for
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.logs.storage.record import Record
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.status import JobStatus, Phase, run_of

_DISK_SECONDS = 15


def key_of(status: JobStatus) -> str:
    """Tells apart jobs of one id, such as those of two local clusters."""
    return f"{status.job_id}/{run_of(status)[0]:.3f}"


class JobList:
    def __init__(self, client: JobClient) -> None:
        self._client = client
        self._live: dict[str, JobStatus] = {}
        self._saved: dict[str, Record] = {}
        self._disk_due = 0.0
        self._jobs: dict[str, Job] = {}
        self.problem: RayJobError | None = None

    async def refresh(self) -> dict[str, JobStatus]:
        """Makes one request. If it fails, the jobs are as last seen."""
        target, before = self._client._target, self._live.keys()
        is_local = isinstance(target, ray_process.LocalRay)
        is_down = isinstance(target, ray_process.LocalRay) and not target.is_running
        try:
            listed = await target.backend.statuses() if target.backend and not is_down else []
            self._live, self.problem = {key_of(status): status for status in listed}, None
        except RayJobError as error:
            self.problem = error
        if time.monotonic() > self._disk_due or before - self._live.keys():
            address = target.backend.address if target.backend else None
            self._saved = {
                key_of(record.status): record
                for record in await asyncio.to_thread(LogStore().records)
                if record.status.address == address or (is_local and record.is_ephemeral)
            }
            self._disk_due = time.monotonic() + _DISK_SECONDS
        statuses = {
            key: self._as_left(each.status) for key, each in self._saved.items()
        } | self._live
        for key in self._jobs.keys() & statuses.keys():
            watcher = self._jobs[key]._watcher
            knows_more = watcher.is_polling or watcher.status.phase is Phase.STOPPING
            if watcher.is_deleted:
                del statuses[key]
            elif knows_more and not statuses[key].phase.is_final:
                statuses[key] = watcher.status
        return statuses

    def followed_earlier(self) -> str | None:
        """The newest job that still runs, of those whose log this user has followed."""
        running = (key for key, status in self._live.items() if not status.phase.is_final)
        return next((key for key in running if key in self._saved), None)

    def remember(self, job: Job) -> str:
        """A job that was submitted from here knows its folder, so its handle is kept."""
        self._jobs[key := key_of(job._watcher.status)] = job
        return key

    async def job(self, key: str) -> Job | None:
        backend = self._client._target.backend
        if key in self._jobs:
            return self._jobs[key]
        if backend and key in self._live:
            watcher = watcher_for(backend, self._live[key])
        elif record := self._saved.get(key):
            if backend is None or backend.address != record.status.address:
                dashboard = Dashboard(record.status.address, Credentials(), use_proxy=False)
                backend = RayBackend(dashboard, is_ephemeral=True)
            watcher = watcher_for(backend, record.status, is_ephemeral=record.is_ephemeral)
            await watcher.refresh()
        else:
            return None
        return self._jobs.setdefault(key, self._client._reattached(watcher))

    def _as_left(self, status: JobStatus) -> JobStatus:
        if status.phase.is_final or self.problem:
            return status
        backend = self._client._target.backend
        # Another kernel's local cluster may still be running it.
        is_ours = backend is not None and backend.address == status.address
        return replace(status, phase=Phase.LOST if is_ours else Phase.UNKNOWN)
