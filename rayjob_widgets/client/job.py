"""The handle of one job."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.client import loop
from rayjob_widgets.client.logs import metrics, text
from rayjob_widgets.client.progress_line import run_with_progress
from rayjob_widgets.client.watcher import Watcher, watcher_for
from rayjob_widgets.errors import RayJobError, WaitTimeoutError
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import JobStatus


@dataclass(frozen=True, repr=False)
class Origin:
    """How a job came to be. ``spec`` is known if it was submitted from this process."""

    spec: JobSpec | None
    # Submits a spec to the same place, if that is known.
    submit: Callable[[JobSpec, Progress], Coroutine[Any, Any, "Job"]] | None


_SAVE_SECONDS = 30


class Job:
    """A submitted job. Get one from a client's ``submit``, ``job`` or ``jobs``.

    As a cell's value it shows a live status panel over a log pane. ``await job`` waits
    for its end.
    """

    # Set by the widget layer, which this one must not import.
    _show: ClassVar[Callable[["Job"], None]]

    def __init__(self, watcher: Watcher, origin: Origin) -> None:
        self._watcher = watcher
        self._origin = origin

    @property
    def id(self) -> str:
        return self._watcher.status.job_id

    def status(self) -> JobStatus:
        """The status now, or the last known one with its ``connection_error`` set."""
        return loop.run(self._watcher.refresh())

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Block until the job ends, well or badly, or raise ``WaitTimeoutError``."""
        return loop.run(self._wait(timeout))

    def logs(self) -> str:
        """All the output so far."""
        return loop.run(text.read_all(self._watcher))

    def tail(self) -> AsyncIterator[str]:
        """The output from its start, in pieces as it comes, until the job has ended."""
        return loop.iterate(text.tail(self._watcher))

    def metrics(self) -> list[dict[str, float | str]]:
        """The metrics printed so far, a row for each report: ``pandas.DataFrame(rows)``."""
        return loop.run(metrics.read_rows(self._watcher))

    def stop(self) -> JobStatus:
        """Ask for the job to stop. The phase is STOPPING until the cluster confirms."""
        loop.run(self._stop())
        return self._watcher.status

    def suspend(self) -> JobStatus:
        """Remove a RayJob's own cluster until ``resume``, which starts the job afresh."""
        return loop.run(self._set_suspended(True))

    def resume(self) -> JobStatus:
        """Start a suspended RayJob again, on a new cluster."""
        return loop.run(self._set_suspended(False))

    def delete(self) -> None:
        """Remove an ended job from the cluster, and its saved log from this machine."""
        loop.run(self._watcher.delete())

    def resubmit(self) -> "Job":
        """Run the same job again under a new id, with the folder as it is now."""
        return run_with_progress(self._rerun)

    def __await__(self) -> Generator[Any, None, JobStatus]:
        return loop.run_async(self._wait(None)).__await__()

    def __repr__(self) -> str:
        status = self._watcher.status
        place = f"in {status.namespace}" if status.namespace else f"on {status.address}"
        return f"<Job {self.id} {status.phase} {place}>"

    def _ipython_display_(self) -> None:
        Job._show(self)

    async def _spec(self) -> JobSpec:
        return self._origin.spec or await self._watcher.backend.spec_of(self.id)

    async def _rerun(self, progress: Progress) -> "Job":
        if self._origin.spec and self._origin.submit:
            return await self._origin.submit(self._origin.spec, progress)
        backend = self._watcher.backend
        return Job(watcher_for(backend, await backend.rerun(self.id, progress)), self._origin)

    async def _stop(self) -> bool:
        await self._save_log()
        return await self._watcher.stop()

    async def _set_suspended(self, is_suspended: bool) -> JobStatus:
        watcher = self._watcher
        status = await watcher.refresh()
        if status.phase.is_final:
            raise RayJobError(f"Job {self.id!r} has ended. resubmit() runs it again.")
        if not watcher.backend.can_suspend(status):
            raise RayJobError(
                "Only a RayJob with its own cluster, outside a queue and with at most 1 MB of "
                "files, can be suspended and resumed. Stop it, and submit it again later."
            )
        if is_suspended:
            await self._save_log()
        await watcher.backend.set_suspended(self.id, is_suspended)
        return await watcher.refresh()

    async def _save_log(self) -> None:
        if self._watcher.backend.stop_may_remove_log:
            # A log that cannot be had must not keep a job running.
            with suppress(RayJobError, TimeoutError):
                async with asyncio.timeout(_SAVE_SECONDS):
                    await text.save(self._watcher)

    async def _wait(self, timeout: float | None) -> JobStatus:
        try:
            async with asyncio.timeout(timeout):
                return await self._watcher.wait()
        except TimeoutError:
            status = self._watcher.status
            raise WaitTimeoutError(
                f"Job {self.id!r} is still {status.phase} after {timeout} s. "
                f"{status.connection_error or status.reason} Wait again, or stop it."
            ) from None
