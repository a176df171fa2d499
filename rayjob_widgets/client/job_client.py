"""What every client can do: submit a job, find one again, list them all."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from rayjob_widgets.backends.base import Backend, Progress
from rayjob_widgets.client import loop, preflight
from rayjob_widgets.client.job import Job, Origin
from rayjob_widgets.client.progress_line import run_with_progress
from rayjob_widgets.client.watcher import Watcher, watcher_for
from rayjob_widgets.errors import InvalidInputError, JobNotFoundError, RayJobError
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_id import check_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.problem import Problem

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


def require_client(client: object, taker: str) -> None:
    if not isinstance(client, JobClient):
        raise InvalidInputError(f"{taker} takes a client, such as RayJobClient(address).")


class JobClient:
    _target: Target[Backend]

    def submit(self, spec: JobSpec) -> Job:
        """Upload what the job needs and start it."""
        return run_with_progress(partial(self._submit, spec, Path.cwd()))

    def job(self, job_id: str) -> Job:
        """Reattach to a job. If the cluster cannot tell of it, open its saved copy."""
        return loop.run(self._job(job_id))

    def jobs(self) -> list[Job]:
        """Every job that was submitted to the cluster, newest first."""
        return loop.run(self._jobs())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._target.label}>"

    def _capacity_problems(self, spec: JobSpec, cluster: str | ClusterSpec | None) -> list[Problem]:
        return loop.run(preflight.capacity_problems(spec, self._target.backend, cluster))

    async def _submit(
        self,
        spec: JobSpec,
        base: Path,
        progress: Progress,
        placement: Placement | None = None,
        *,
        quiet: bool = False,
    ) -> Job:
        """A ``quiet`` caller has shown the warnings itself."""
        progress("Checking…")
        warnings = await preflight.refuse_mistakes(require_spec(spec), base)
        backend = await self._target.connect(progress)
        if not quiet:
            if placement is None or placement.existing_cluster:
                cluster = placement.existing_cluster if placement else None
                warnings += await preflight.capacity_problems(spec, backend, cluster)
            preflight.log_warnings(spec, backend, warnings)
        began = time.monotonic()
        status = await backend.submit(self._as_sent(spec), base, progress, placement)
        origin = Origin(replace(spec, submission_id=None), self._submitter(base, placement))
        watcher = watcher_for(backend, status)
        watcher.timeline.begin(time.monotonic() - began, status)
        return Job(watcher, origin)

    def _as_sent(self, spec: JobSpec) -> JobSpec:
        return spec

    def _submitter(
        self, base: Path, placement: Placement | None
    ) -> Callable[[JobSpec, Progress], Coroutine[Any, Any, Job]]:
        return lambda spec, progress: self._submit(spec, base, progress, placement, quiet=True)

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
        return self._reattached(watcher)

    async def _jobs(self) -> list[Job]:
        if (backend := self._target.backend) is None:
            return []
        return [
            self._reattached(watcher_for(backend, status)) for status in await backend.statuses()
        ]

    def _reattached(self, watcher: Watcher) -> Job:
        status = watcher.status
        cluster = status.raw.get("clusterSelector")
        if status.namespace and not cluster:  # Its cluster's settings are in the RayJob alone.
            return Job(watcher, Origin(None, None))
        placement = Placement(cluster) if cluster else None
        return Job(watcher, Origin(None, self._submitter(Path.cwd(), placement)))
