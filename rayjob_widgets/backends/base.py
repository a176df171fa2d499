"""What the client layer needs from a place where jobs run."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from rayjob_widgets.backends.http.clock import ClusterClock
from rayjob_widgets.model.errors import UnauthorizedError
from rayjob_widgets.model.nodes import Node
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.model.workers import Driver, Roster, StackAnswers, Worker
from rayjob_widgets.remote.rayjob_runner.protocol import SAVE_SECONDS
from rayjob_widgets.remote.rayjob_runner.vitals.usage import Reading
from rayjob_widgets.spec.cluster.capacity import NodeKinds, Resources, Usage, WorkDone
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_files import JobFiles
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem

# Is called with one short sentence at each step of a slow call.
Progress = Callable[[str], None]
# Is called with a job's id, and its files if they were read here, just before the submit.
OnSending = Callable[[str, JobFiles | None], Awaitable[None]]

ActorState = Literal["LIVING", "DEAD"]
TaskState = Literal["RUNNING", "FAILED", "FINISHED"]

Backend_co = TypeVar("Backend_co", bound="Backend", covariant=True)


def ignore_progress(_step: str) -> None:
    """A ``Progress`` for callers with nowhere to show it."""


@dataclass(frozen=True, repr=False)
class Submission:
    spec: JobSpec
    files: JobFiles
    placement: Placement | None
    progress: Progress
    on_sending: OnSending


@dataclass(frozen=True)
class PendingStop:
    """The messages for a requested stop: one at first, and one after ``timeout`` seconds."""

    waiting: str
    overdue: str
    timeout: float
    # The job has not started, and the cluster may forget the stop by the time that it does.
    is_early: bool = False


SAVING = PendingStop(
    "The job has got SIGTERM, and time to save a checkpoint.",
    "The job has not ended. It is killed when its time to save is up.",
    SAVE_SECONDS + 10,
)


def stop_effect(status: JobState) -> str:
    if status.checkpoints:
        return "It gets SIGTERM and time to save, and can be resumed from its last checkpoint."
    return "Its work in progress is lost."


@dataclass(frozen=True)
class FallbackLog:
    """A copy of a job's output that is kept apart from its cluster."""

    name: str
    chunks: AsyncIterator[bytes]
    # Whether the copy begins at the start of the output.
    is_whole: bool
    # Whether line endings are unchanged. If not, each was made LF.
    is_exact: bool


class Endpoint(Hashable, Protocol[Backend_co]):
    """A cluster and an identity. Equal endpoints can share a back end."""

    @property
    def address(self) -> str:
        """Names the place, with no credentials. Equal addresses mean the same place."""

    @property
    def is_ephemeral(self) -> bool:
        """Whether the cluster is gone for good once it stops listening."""

    def open(self, sibling: "Backend | None") -> Backend_co:
        """A back end for one event loop. ``sibling`` is an earlier one of the same address."""

    def client_code(self) -> str:
        """A Python expression for a client of this cluster, from ``rw`` and with no credentials."""


class ClusterView(Protocol):
    """A Ray cluster's resources and work. Concurrent callers share one request."""

    async def usage(self) -> Usage: ...

    async def nodes(self) -> list[Resources]:
        """Returns the resources of each live node."""

    async def node_records(self) -> dict[str, Node]:
        """Returns the live and the dead nodes by id."""

    async def node_names(self) -> dict[str, str]:
        """Returns the node names by id, or nothing for a cluster of one node."""

    async def is_responsive(self, node_id: str) -> bool:
        """Whether the dashboard reaches that node now."""

    async def driver(self, status: JobState) -> Driver: ...

    async def python_version(self) -> str | None: ...

    async def ray_version(self) -> str | None: ...

    async def waiting_tasks(self, ray_job_id: str) -> list[Resources]:
        """Returns the resources needed by each of a job's tasks and actors that has no node."""

    async def work_done(self, ray_job_id: str) -> WorkDone | None: ...

    async def readings(self, driver: Driver) -> list[Reading]:
        """The measured figures of the nodes and GPUs that a job uses."""

    async def actors(self, ray_job_id: str, state: ActorState) -> Roster: ...

    async def tasks(self, ray_job_id: str, state: TaskState) -> Roster: ...

    async def worker_log(self, worker: Worker, stream: Literal["out", "err"], lines: int) -> bytes:
        """The last lines of an actor's or a task's process, with no secret masked."""

    async def stacks(self, run: str) -> StackAnswers:
        """Returns the stacks of a run's processes, on every node."""

    async def await_cleanup(self) -> None:
        """Wait until the short jobs that read stacks are deleted, which takes a few seconds."""


class LogRoutes(Protocol):
    def exists(self, status: JobState) -> bool:
        """Whether the job has got far enough to have a log."""

    async def secrets(self, status: JobState) -> list[str] | None:
        """Returns the secrets to mask in the output, or None if we may not read them all."""

    def read(
        self, status: JobState, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """The exact bytes of the log's last ``lines`` lines, or of all of it."""

    def runner_file(
        self, status: JobState, name: str, lines: int | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """As ``read``, for a file of the job's runner. Raises ``NoSuchFileError`` without one."""

    def replay(self, status: JobState, *, follow: bool) -> AsyncGenerator[bytes, None]:
        """The log from its start, each line ending made LF, for when ``read`` is blocked.

        With ``follow`` it goes on as the log grows, and its end proves nothing.
        """

    def fallback(
        self, status: JobState, *, follow: bool
    ) -> AbstractAsyncContextManager[FallbackLog]:
        """Opens a copy of the log for when the cluster fails, or raises ``LogGoneError``."""

    async def check_dashboard(self, status: JobState) -> None:
        """Raises unless the job's dashboard answers on its other routes."""


class WarmClusters(Protocol):
    """A ``name`` is a warm cluster's own, or that of the RayCluster which it has or had."""

    async def mine(self) -> list[WarmCluster]: ...

    async def describe(self, name: str) -> WarmCluster | None:
        """Returns None once it has ended."""

    async def nodes(self, name: str) -> NodeKinds | None:
        """Returns None if that is no warm cluster."""

    async def extend(self, name: str, seconds: int) -> None: ...

    async def end(self, name: str) -> None: ...


class KubeRay(Protocol):
    """What only a namespace with KubeRay can do. There, a stop may remove a job's log."""

    @property
    def warm_clusters(self) -> WarmClusters: ...

    def changes(self) -> AsyncGenerator[str | None, None]:
        """Yields the id of a job that has changed, or None if any may have."""

    def is_lack_of_a_right(self, error: UnauthorizedError) -> bool:
        """Whether the cluster accepted the credentials, and refused only for lack of a right."""

    def ending_of(self, status: JobState) -> JobState | None:
        """Returns the final status of a job that we had to remove from its cluster."""

    async def held_cluster(self, status: JobState) -> str | None:
        """Describes an ended job's own cluster, if that is still there."""

    async def review(self, placement: Placement) -> tuple[Placement, list[Problem]]:
        """Returns ``placement`` with its profile filled in, and what is wrong with the place."""

    async def claims(self) -> list[str]:
        """Names the namespace's volume claims that we may list."""

    async def mounts(self, cluster: str) -> list[dict[str, Any]]:
        """Returns the volume mounts of Ray's containers in an existing cluster."""

    def can_suspend(self, status: JobState) -> bool: ...

    async def set_suspended(self, status: JobState, is_suspended: bool) -> None: ...

    def holding_cluster(self, status: JobState) -> AbstractAsyncContextManager[None]:
        """Inside this block, an ended job's own cluster is not removed."""

    async def release_cluster(self, status: JobState) -> None:
        """Let an ended job's own cluster be removed, since nothing more is needed from it."""

    async def carried_files(self, status: JobState) -> dict[str, bytes]:
        """Returns the runner's files that are kept outside the cluster, as ``fallback`` is."""


class JobBackend(Protocol):
    """The operations that are needed to follow one job."""

    @property
    def endpoint(self) -> Endpoint["Backend"]: ...

    @property
    def clock(self) -> ClusterClock: ...

    @property
    def logs(self) -> LogRoutes: ...

    @property
    def kuberay(self) -> KubeRay | None:
        """None for a job on a dashboard, and for a sweep's trial."""

    async def status(self, job_id: str, known: JobState | None = None) -> JobState:
        """Returns a job's status with its reason. An earlier status says where to look."""

    async def explain(self, status: JobState) -> JobState:
        """Returns a listed status with the reason that takes further requests to find."""

    async def spec_of(self, status: JobState) -> JobSpec:
        """The job as the cluster has it, with its uploads as URIs."""

    def stop_warning(self, status: JobState) -> str:
        """Returns a sentence that says what a stop would destroy."""

    async def stop(self, status: JobState) -> PendingStop | None:
        """Ask for the job to stop. Returns None if it had already ended."""

    async def delete(self, status: JobState) -> None:
        """Delete the job. ``status`` must be fresh from the cluster."""

    async def cluster_view(self, cluster: str | None) -> ClusterView:
        """Returns a view of the Ray cluster that a status's ``cluster`` names."""

    def job_url(self, status: JobState) -> str | None: ...


class Backend(JobBackend, Protocol):
    @property
    def poll_seconds(self) -> float:
        """The longest pause between two status requests, while someone waits."""

    async def check(self) -> None:
        """Raises unless the cluster answers, and lets us see its jobs."""

    async def sign_in(self, token: str) -> None:
        """Use ``token`` from now on."""

    async def submit(self, submission: Submission) -> JobState:
        """Create exactly one job."""

    async def has_files(self, status: JobState) -> bool:
        """Whether ``rerun`` would find the job's files, as far as that can be known before."""

    async def rerun(self, status: JobState, progress: Progress, on_sending: OnSending) -> JobState:
        """Run a job again with the files that it had, or raise ``UploadGoneError``."""

    def is_listed(self, status: JobState) -> bool:
        """Whether ``statuses`` has this job for as long as it exists."""

    async def statuses(self) -> list[JobState]:
        """Every submitted job, newest first, from one request."""
