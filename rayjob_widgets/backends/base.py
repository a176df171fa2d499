"""What the client layer needs from a place where jobs run."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import JobStatus

# Hears one short sentence at each step of a slow call.
Progress = Callable[[str], None]


def ignore_progress(_step: str) -> None:
    """A ``Progress`` for callers with nowhere to show it."""


class Backend(Protocol):
    @property
    def address(self) -> str:
        """Names the cluster, with no credentials. Equal addresses mean the same cluster."""

    @property
    def is_ephemeral(self) -> bool:
        """Whether the cluster is gone for good once it stops listening."""

    async def submit(self, spec: JobSpec, base: Path, progress: Progress) -> JobStatus:
        """Create exactly one job. Relative paths in ``spec`` start at ``base``."""

    async def status(self, job_id: str) -> JobStatus: ...

    async def statuses(self) -> list[JobStatus]:
        """Every submitted job, newest first."""

    async def spec_of(self, job_id: str) -> JobSpec:
        """A spec that runs the job again with the files that it had."""

    async def stop(self, job_id: str) -> bool:
        """Ask for the job to stop. False means that it had already ended."""

    async def delete(self, job_id: str) -> None: ...

    async def free_resources(self) -> dict[str, float]: ...

    def has_log(self, status: JobStatus) -> bool:
        """Whether the job has got far enough to have a log."""

    def read_log(
        self, status: JobStatus, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """The exact bytes of the log's last ``lines`` lines, or of all of it."""

    def replay_log(self, status: JobStatus, *, follow: bool) -> AsyncGenerator[bytes, None]:
        """The log from its start, each line ending made LF, for when ``read_log`` is blocked.

        With ``follow`` it goes on as the log grows, and its end proves nothing.
        """

    def job_url(self, job_id: str) -> str | None: ...

    def client_code(self) -> str:
        """A Python expression for a client of this cluster, with no credentials."""
