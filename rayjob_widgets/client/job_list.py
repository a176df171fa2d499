"""All the jobs of one client: those on its cluster, and those of which only a record is left."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client import run_history
from rayjob_widgets.client.async_client import AsyncClient
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore

_DISK_SECONDS = 15
# This many records are read for the first display, and the rest right after.
_FIRST_RECORDS = 100


def key_of(status: JobState) -> str:
    """Returns a key that differs between jobs of one id, such as on two local clusters."""
    return f"{status.job_id}/{status.run[0]:.3f}"


class GivenJobs:
    """Jobs of any clusters. Those that are opened or ticked keep their statuses fresh."""

    problem = None
    is_partial = False

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._listed = list(jobs)
        self._jobs = {key_of(async_job(job).status): job for job in jobs}
        self._asked: set[Job] = set()

    def now(self) -> None:
        return None

    async def refresh(self, max_age: float = 0) -> dict[str, JobState]:
        jobs = (
            job for job in self._listed if not (job in self._asked and async_job(job).is_deleted)
        )
        return {key_of(status): status for job in jobs if (status := async_job(job).status)}

    def followed_earlier(self) -> None:
        return None

    def remember(self, job: Job) -> str:
        self._jobs[key := key_of(async_job(job).status)] = job
        return key

    async def job(self, key: str) -> Job | None:
        if job := self._jobs.get(key):
            self._asked.add(job)
        return job


class JobList:
    def __init__(self, client: AsyncClient[Backend]) -> None:
        self._client = client
        self._live: dict[str, JobState] = {}
        self._asked_at = -float("inf")
        self._saved: dict[str, RunRecord] = {}
        self._disk_due = -float("inf")
        self._jobs: dict[str, Job] = {}
        self.problem: RayJobError | None = None
        # Whether older records are still to come.
        self.is_partial = False

    def now(self) -> datetime | None:
        """Returns the time by the cluster's clock."""
        connection = self._client.connection()
        return connection.backend.clock.now() if connection else None

    async def refresh(self, max_age: float = 0) -> dict[str, JobState]:
        """Returns the jobs from at most one request. If that fails, they are as last seen."""
        connection, before = self._client.connection(), self._live.keys()
        try:
            listed, self._asked_at = await connection.statuses(max_age) if connection else ([], 0)
            self._live, self.problem = {key_of(status): status for status in listed}, None
        except RayJobError as error:
            self.problem = error
        if loop_time() > self._disk_due or before - self._live.keys():
            await self._read_records()
        statuses = {key: self._as_left(record.status) for key, record in self._saved.items()}
        statuses |= self._live
        if self.problem:
            for key, status in statuses.items():
                if not status.phase.is_final:
                    statuses[key] = replace(status, connection_error=str(self.problem))
        for key in self._jobs.keys() & statuses.keys():
            job = async_job(self._jobs[key])
            knows_more = job.status.phase.is_final or job.status.phase is Phase.STOPPING
            if job.is_deleted:
                del statuses[key]
            elif knows_more and not statuses[key].has_ended:
                statuses[key] = job.status
        return statuses

    def followed_earlier(self) -> str | None:
        """The newest job that still runs, of those that this user has submitted or opened."""
        running = (key for key, status in self._live.items() if not status.phase.is_final)
        return next((key for key in running if key in self._saved), None)

    def remember(self, job: Job) -> str:
        """Keeps a job's handle, since one that was submitted from here knows its secrets."""
        self._jobs[key := key_of(async_job(job).status)] = job
        return key

    async def job(self, key: str) -> Job | None:
        connection = self._client.connection()
        if key in self._jobs:
            return self._jobs[key]
        if connection and key in self._live:
            watcher = connection.watcher_for(self._live[key], self._asked_at)
            job = self._client.job_of(connection, watcher, is_opened=False)
        elif (record := self._saved.get(key)) is None:
            return None
        elif connection and record.status.address == self._client.address:
            job = self._client.job_of(connection, connection.watcher_for(record.status))
            await job.refresh()
        else:
            job = run_history.job_from(record, self._client.target)
            await job.refresh()
        return self._jobs.setdefault(key, Job(job))

    async def _read_records(self) -> None:
        is_first = self._disk_due == -float("inf") and not self.is_partial
        self.is_partial = is_first and await asyncio.to_thread(RunStore().count) > _FIRST_RECORDS
        self._saved = {
            key_of(record.status): record
            for record in await self._client.records(_FIRST_RECORDS if self.is_partial else None)
            if record.status.is_confirmed and not record.status.trial
        }
        if not self.is_partial:
            self._disk_due = loop_time() + _DISK_SECONDS

    def _as_left(self, status: JobState) -> JobState:
        if status.phase.is_final or self.problem:
            return status
        connection = self._client.connection()
        is_ours = self._client.address == status.address
        if is_ours and connection and not connection.backend.is_listed(status):
            return status
        # Another kernel's local cluster may still be running it.
        return replace(status, phase=Phase.LOST if is_ours else Phase.UNKNOWN)


Listing = JobList | GivenJobs
