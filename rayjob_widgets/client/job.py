"""The handle of one job."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any, ClassVar

from rayjob_widgets.backends.base import Progress, ignore_progress
from rayjob_widgets.client import log_text, loop
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import WaitTimeoutError
from rayjob_widgets.status import JobStatus

Rerun = Callable[[Progress], Coroutine[Any, Any, "Job"]]


class Job:
    """A submitted job. Get one from a client's ``submit``, ``job`` or ``jobs``.

    As a cell's value it shows a live status panel over a log pane. ``await job`` waits
    for its end.
    """

    # Set by the widget layer, which this one must not import.
    _show: ClassVar[Callable[["Job"], None]]

    def __init__(self, watcher: Watcher, rerun: Rerun) -> None:
        self._watcher = watcher
        self._rerun = rerun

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
        return loop.run(log_text.read_all(self._watcher))

    def tail(self) -> AsyncIterator[str]:
        """The output from its start, in pieces as it comes, until the job has ended."""
        return loop.iterate(log_text.tail(self._watcher))

    def stop(self) -> JobStatus:
        """Ask for the job to stop. The phase is STOPPING until the cluster confirms."""
        loop.run(self._watcher.stop())
        return self._watcher.status

    def delete(self) -> None:
        """Remove an ended job from the cluster, and its saved log from this machine."""
        loop.run(self._watcher.delete())

    def resubmit(self) -> "Job":
        """Run the same job again under a new id, with the folder as it is now."""
        return loop.run(self._rerun(ignore_progress))

    def __await__(self) -> Generator[Any, None, JobStatus]:
        return loop.run_async(self._wait(None)).__await__()

    def __repr__(self) -> str:
        return f"<Job {self.id} {self._watcher.status.phase} on {self._watcher.status.cluster}>"

    def _ipython_display_(self) -> None:
        Job._show(self)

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
