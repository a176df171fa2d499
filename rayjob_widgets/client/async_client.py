"""Everything that can be done with a cluster. Clients and widgets are thin users of this."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

from rayjob_widgets.backends.base import Backend, Backend_co, ignore_progress
from rayjob_widgets.backends.kuberay.manifest import rayjob_manifest
from rayjob_widgets.backends.packing import pack_files, scan_files
from rayjob_widgets.client import run_history
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.clusters import sign_ins
from rayjob_widgets.client.clusters.saved_targets import SavedTarget
from rayjob_widgets.client.clusters.target import Target, is_on_this_machine
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.handle.binding import Origin
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit import preflight, result_checks, submitting
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.model.errors import InvalidInputError, JobNotFoundError, RayJobError
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.request import Request
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.calls.package import packages_in_use
from rayjob_widgets.spec.cluster.capacity import Usage
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_files import scratch_folder
from rayjob_widgets.spec.job_id import check_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.lowering import as_command
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.sweep import Trials


class AsyncClient(Generic[Backend_co]):
    """Its properties may be read from any thread. Its methods belong to the running loop."""

    def __init__(
        self, target: Target[Backend_co], metadata: Mapping[str, str] | None = None
    ) -> None:
        self.target = target
        self._metadata = metadata or {}
        if endpoint := target.endpoint:
            sign_ins.sign_ins_at(endpoint.address).add(endpoint)

    @property
    def address(self) -> str | None:
        """None until a local cluster has started."""
        return self.target.endpoint.address if self.target.endpoint else None

    @property
    def saved_target(self) -> SavedTarget | None:
        """How to find this cluster again after a restart."""
        endpoint = self.target.endpoint
        return SavedTarget(endpoint.address) if endpoint and not endpoint.is_ephemeral else None

    def code(self) -> str:
        """An expression that makes a client like this one when it is run in this kernel."""
        if self.target.is_local or (endpoint := self.target.endpoint) is None:
            return "rw.LocalCluster.shared().client()"
        sign_ins.sign_ins_at(endpoint.address).share(endpoint)
        return endpoint.client_code()

    async def enter(self, token: str | None) -> None:
        """Raises unless the cluster lets us in. The ``token`` that we were made with is shared."""
        if connection := self.connection():
            await sign_ins.enter(connection, token)

    async def sign_in(self, token: str) -> None:
        if connection := self.connection():
            await sign_ins.sign_in(connection, token)

    def connection(self) -> Connection[Backend_co] | None:
        """None while a local cluster is not running: only a submit starts one."""
        if self.target.endpoint is None or not self.target.is_running:
            return None
        connection = connection_to(self.target.endpoint)
        connection.catch_up()
        return connection

    def backend_with(self, job_id: str) -> Backend_co:
        check_job_id(job_id)
        if (connection := self.connection()) is None:
            raise _not_started(job_id)
        return connection.backend

    async def submit(
        self,
        spec: JobSpec,
        base: Path,
        feedback: Feedback,
        placement: Placement | None = None,
        trials: Trials | None = None,
    ) -> AsyncJob:
        spec = require_spec(spec)
        if self._metadata:
            spec = replace(spec, metadata={**spec.metadata, **self._metadata})
        submitted = await submitting.submit(
            self.target, Request(spec, placement, base, trials), feedback
        )
        submitted.connection.catch_up()
        return AsyncJob.of(submitted, self.target if self.target.is_local else None)

    async def job(self, job_id: str) -> AsyncJob:
        check_job_id(job_id)
        try:
            if (connection := self.connection()) is None:
                raise _not_started(job_id)
            return self.job_of(connection, await sign_ins.open_job(connection, job_id))
        except RayJobError:
            if not self.target.is_local:
                raise
            saved = self._own(await asyncio.to_thread(RunStore().with_id, job_id))
            if not saved:
                raise
        job = run_history.job_from(saved[0], self.target)
        await job.refresh()
        return job

    async def jobs(self) -> list[AsyncJob]:
        if (connection := self.connection()) is None:
            return []
        statuses, asked_at = await connection.statuses()
        watchers = [connection.watcher_for(status, asked_at) for status in statuses]
        return [self.job_of(connection, watcher, is_opened=False) for watcher in watchers]

    def job_of(
        self, connection: Connection[Backend], watcher: Watcher, *, is_opened: bool = True
    ) -> AsyncJob:
        local = self.target if self.target.is_local else None
        origin = Origin(lambda: watcher.backend.endpoint, local, is_opened=is_opened)
        return AsyncJob.on(connection, watcher, origin)

    async def records(self, latest: int | None = None) -> list[RunRecord]:
        """This cluster's, newest first. All local clusters count as one.

        ``latest`` looks only at so many of those that were written last.
        """
        return self._own(await asyncio.to_thread(RunStore().all, latest))

    def _own(self, records: list[RunRecord]) -> list[RunRecord]:
        return [
            record
            for record in records
            if record.status.address == self.address
            or (self.target.is_local and record.is_ephemeral)
        ]

    async def capacity_problems(
        self, spec: JobSpec, placement: Placement | None = None
    ) -> list[Problem]:
        cluster = placement.cluster if placement else None
        backend = connection.backend if (connection := self.connection()) else None
        return [
            *await preflight.capacity_problems(spec, backend, cluster),
            *await preflight.head_warning(spec, connection, cluster),
            *await result_checks.problems(
                spec, Path.cwd(), backend, cluster, is_local=is_on_this_machine(self.target)
            ),
        ]

    async def usage(self, cluster: str | None = None) -> Usage:
        connection = self.connection()
        return await (await connection.backend.cluster_view(cluster)).usage() if connection else {}

    async def manifest(self, spec: JobSpec, base: Path, placement: Placement) -> dict[str, Any]:
        return await offline_manifest(spec, base)


async def offline_manifest(spec: JobSpec, base: Path) -> dict[str, Any]:
    """A RayJob for a default cluster, made without asking any."""
    with packages_in_use(), scratch_folder() as scratch:
        spec = await asyncio.to_thread(as_command, spec, base)
        files = await scan_files(spec, base, ignore_progress)
        packed = await pack_files(files, Path(scratch), ignore_progress)
        return rayjob_manifest.plan(spec, packed, Placement(), "", None).rayjob


def require_spec(spec: object) -> JobSpec:
    if not isinstance(spec, JobSpec):
        raise InvalidInputError('A job is given as a spec, such as JobSpec("python train.py").')
    return spec


def _not_started(job_id: str) -> JobNotFoundError:
    return JobNotFoundError(
        f"The local cluster has not started, so it has no job {job_id!r}. "
        "rw.history() lists earlier jobs."
    )
