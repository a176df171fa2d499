"""What the client layer needs from a place where jobs run."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.status import JobStatus

if TYPE_CHECKING:
    from rayjob_widgets.backends.ray.backend import RayBackend

# Hears one short sentence at each step of a slow call.
Progress = Callable[[str], None]


def ignore_progress(_step: str) -> None:
    """A ``Progress`` for callers with nowhere to show it."""


@dataclass(frozen=True)
class PendingStop:
    """What to say of a stop that was asked for: at first, and after ``timeout`` seconds."""

    waiting: str
    overdue: str
    timeout: float


@dataclass(frozen=True)
class FallbackLog:
    """A copy of a job's output that is kept apart from its cluster."""

    name: str
    chunks: AsyncIterator[bytes]
    # Whether it begins where the output does.
    is_whole: bool
    # False if each line ending was made LF.
    is_exact: bool


class Backend(Protocol):
    @property
    def address(self) -> str:
        """Names the place, with no credentials. Equal addresses mean the same place."""

    @property
    def is_ephemeral(self) -> bool:
        """Whether the cluster is gone for good once it stops listening."""

    @property
    def poll_seconds(self) -> float:
        """The longest pause between two status requests."""

    @property
    def stop_may_remove_log(self) -> bool: ...

    async def submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement | None = None
    ) -> JobStatus:
        """Create exactly one job. Relative paths in ``spec`` start at ``base``."""

    async def rerun(self, job_id: str, progress: Progress) -> JobStatus:
        """Run a job again with the files that it had."""

    async def status(self, job_id: str) -> JobStatus: ...

    async def statuses(self) -> list[JobStatus]:
        """Every submitted job, newest first, from one request."""

    def changes(self, job_id: str) -> AsyncGenerator[None, None]:
        """Yields when the status may have changed, if the back end can tell."""

    async def spec_of(self, job_id: str) -> JobSpec: ...

    async def secrets(self, status: JobStatus) -> list[str]:
        """What must not be seen in the job's output."""

    def stop_warning(self, status: JobStatus) -> str:
        """What a stop would destroy."""

    async def stop(self, job_id: str) -> PendingStop | None:
        """Ask for the job to stop. None means that it had already ended."""

    def can_suspend(self, status: JobStatus) -> bool: ...

    async def set_suspended(self, job_id: str, is_suspended: bool) -> None: ...

    async def delete(self, job_id: str) -> None: ...

    async def ray(self, cluster: str | None) -> "RayBackend":
        """The Ray behind a status's ``cluster``."""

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

    def fallback_log(
        self, status: JobStatus, *, follow: bool
    ) -> AbstractAsyncContextManager[FallbackLog]:
        """For when the cluster fails us. Raises ``LogGoneError`` if there is none."""

    def job_url(self, status: JobStatus) -> str | None: ...

    def client_code(self) -> str:
        """A Python expression for a client of this cluster, with no credentials."""
