"""What every client can do: submit a job, find one again, list them all."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from rayjob_widgets.backends.base import Backend, Progress, ignore_progress
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.watcher import Watcher, watcher_for
from rayjob_widgets.errors import InvalidInputError, JobNotFoundError, RayJobError
from rayjob_widgets.logs.store import LogStore
from rayjob_widgets.spec.job_id import check_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement

_Backend_co = TypeVar("_Backend_co", bound=Backend, covariant=True)


class Target(Protocol[_Backend_co]):
    """Where a client's jobs go. It may have to be started first."""

    @property
    def label(self) -> str: ...

    @property
    def backend(self) -> _Backend_co | None:
        """The back end, if it is there without starting anything."""

    async def connect(self, progress: Progress) -> _Backend_co: ...


class FixedTarget(Generic[_Backend_co]):
    def __init__(self, backend: _Backend_co, label: str | None = None) -> None:
        self.backend = backend
        self.label = label or backend.address

    async def connect(self, progress: Progress) -> _Backend_co:
        return self.backend


def backend_with(job_id: str, target: Target[_Backend_co]) -> _Backend_co:
    """The back end to ask about a job. A cluster is never started just for that."""
    check_job_id(job_id)
    if target.backend is None:
        raise JobNotFoundError(f"The local cluster has not started, so it has no job {job_id!r}.")
    return target.backend


def require_spec(spec: object) -> JobSpec:
    if not isinstance(spec, JobSpec):
        raise InvalidInputError('A job is given as a spec, such as JobSpec("python train.py").')
    return spec


class JobClient:
    _target: Target[Backend]

    def submit(self, spec: JobSpec) -> Job:
        """Upload what the job needs and start it."""
        return loop.run(self._submit(spec, Path.cwd(), ignore_progress))

    def job(self, job_id: str) -> Job:
        """Reattach to a job. If the cluster cannot tell of it, open its saved copy."""
        return loop.run(self._job(job_id))

    def jobs(self) -> list[Job]:
        """Every job that was submitted to the cluster, newest first."""
        return loop.run(self._jobs())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._target.label}>"

    async def _submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement | None = None
    ) -> Job:
        require_spec(spec)
        backend = await self._target.connect(progress)
        status = await backend.submit(spec, base, progress, placement)
        rerun = partial(self._submit, replace(spec, submission_id=None), base, placement=placement)
        return Job(watcher_for(backend, status), rerun)

    async def _job(self, job_id: str) -> Job:
        backend = backend_with(job_id, self._target)
        try:
            watcher = watcher_for(backend, await backend.status(job_id))
        except RayJobError as error:
            record = await asyncio.to_thread(LogStore().find, backend.address, job_id)
            if record is None:
                raise
            watcher = watcher_for(backend, record.status, is_ephemeral=record.is_ephemeral)
            watcher.observe_failure(error)
        return _reattached(watcher)

    async def _jobs(self) -> list[Job]:
        if (backend := self._target.backend) is None:
            return []
        return [_reattached(watcher_for(backend, status)) for status in await backend.statuses()]


def _reattached(watcher: Watcher) -> Job:
    async def rerun(progress: Progress) -> Job:
        status = await watcher.backend.rerun(watcher.status.job_id, progress)
        return _reattached(watcher_for(watcher.backend, status))

    return Job(watcher, rerun)
