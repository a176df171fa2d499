"""A job's status with the typed facts that our own logic reads. Users get only the status."""

import enum
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any, Self

from rayjob_widgets.model.status import JobStatus, Phase
from rayjob_widgets.model.sweep_facts import SweepFacts

# Identifies and orders the jobs that have had the same id.
Run = tuple[float, str]

# The reason of a running job of which there is nothing more to say.
PLAINLY_RUNNING = "The entrypoint is running."

_STATUS_FIELDS = [status_field.name for status_field in fields(JobStatus)]
_FREE_TEXTS = ("job_id", "name", "entrypoint", "reason", "message")


class _OpenEnum(enum.StrEnum):
    """An enum that reads unknown values, as a later Ray or KubeRay may send, as OTHER."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        return cls["OTHER"]


class RayState(_OpenEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    STOPPED = "STOPPED"
    OTHER = "OTHER"

    @property
    def is_final(self) -> bool:
        return self in {RayState.SUCCEEDED, RayState.FAILED, RayState.STOPPED}


class Deployment(_OpenEnum):
    NEW = ""
    INITIALIZING = "Initializing"
    WAITING = "Waiting"
    RUNNING = "Running"
    SUSPENDING = "Suspending"
    SUSPENDED = "Suspended"
    RETRYING = "Retrying"
    COMPLETE = "Complete"
    FAILED = "Failed"
    VALIDATION_FAILED = "ValidationFailed"
    OTHER = "Other"


class Cause(_OpenEnum):
    """What a status's ``reason`` is about, where our logic needs to know."""

    # The job waits for resources, or its cluster is in trouble.
    HELD_UP = "held_up"
    # The job is lost for good, since its local cluster has ended.
    LOCAL_SHUTDOWN = "local_shutdown"
    OTHER = "other"


class SubmissionMode(_OpenEnum):
    K8S_JOB = "K8sJobMode"
    SIDECAR = "SidecarMode"
    INTERACTIVE = "InteractiveMode"
    # There is no RayJob: the job went to its RayCluster's dashboard.
    DIRECT = "Direct"
    OTHER = "Other"


@dataclass(frozen=True, kw_only=True)
class RayJobFacts:
    """The facts that only a job in a Kubernetes namespace has."""

    uid: str = ""
    deployment: Deployment = Deployment.NEW
    mode: SubmissionMode = SubmissionMode.K8S_JOB
    queue: str | None = None
    existing_cluster: str | None = None
    shuts_down: bool = False
    ttl_seconds: int = 0
    deadline_seconds: int | None = None
    has_submitter_failed: bool = False
    # KubeRay has given up on the job, and has left its driver or its submitter alone.
    may_still_run: bool = False
    admitted_at: datetime | None = None
    reached_ray_at: datetime | None = None
    # The job went to a warm cluster, which ``existing_cluster`` names.
    is_warm: bool = False

    @property
    def has_own_cluster(self) -> bool:
        """Whether the cluster is removed when the job ends."""
        return self.shuts_down and not self.existing_cluster

    @property
    def is_queued(self) -> bool:
        return bool(self.queue) and not self.existing_cluster


@dataclass(frozen=True)
class TrialFacts:
    """The facts that only a sweep's trial has."""

    sweep_id: str
    sweep_run: Run
    number: int
    # The trial's parameters, with secrets masked.
    params: dict[str, Any] = field(hash=False)


@dataclass(frozen=True)
class CheckpointHome:
    """Where a job's checkpoints are kept."""

    # Their folder on a volume, or None if the head has a copy.
    volume: str | None = None


@dataclass(frozen=True)
class Remedy:
    """A change of place with which a waiting job could start."""

    label: str
    # Arguments of its ClusterSpec.
    cluster: dict[str, Any] = field(default_factory=dict, hash=False)
    queue: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class JobState(JobStatus):
    cause: Cause | None = None
    # None until a RayJob has reached Ray.
    ray_state: RayState | None = None
    # Ray's hexadecimal id, once the driver has connected.
    ray_job_id: str | None = None
    driver_node_id: str | None = None
    has_runner: bool = False
    # Distinguishes the runner's files from those of an earlier job with this id.
    nonce: str = ""
    rayjob: RayJobFacts = RayJobFacts()
    # The node taints that keep its pods waiting, each as key or key=value.
    taints: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    # Whether the job has ended and its own cluster still exists. Only a listing sets this.
    holds_cluster: bool = False
    # Set for the job that coordinates a sweep, and for each of its trials.
    sweep: SweepFacts | None = None
    trial: TrialFacts | None = None
    # For a sweep, what its trials have.
    checkpoints: CheckpointHome | None = None
    # For a job with restarts: the node of its present attempt. Its own driver is on the head.
    attempt_node_id: str | None = None

    def __post_init__(self) -> None:
        for name in _FREE_TEXTS:
            if not (text := getattr(self, name)).isascii():
                # JSON can carry half of an emoji, which could be neither shown nor stored.
                object.__setattr__(self, name, text.encode(errors="replace").decode())
        if any(time and not time.tzinfo for time in (self.started_at, self.ended_at, self.seen_at)):
            raise ValueError("A time has no zone.")

    @property
    def run(self) -> Run:
        if self.trial:  # A trial's run is known before the trial starts.
            return self.trial.sweep_run
        return self.started_at.timestamp() if self.started_at else 0.0, self.rayjob.uid

    @property
    def is_direct(self) -> bool:
        return self.rayjob.mode is SubmissionMode.DIRECT

    @property
    def is_rayjob(self) -> bool:
        return bool(self.namespace) and not self.is_direct

    @property
    def awaits_cluster(self) -> bool:
        """Whether the job is in a namespace, and has not reached Ray."""
        has_own_start = self.is_rayjob or (self.rayjob.is_warm and not self.trial)
        return has_own_start and self.ray_state is None

    @property
    def attempt(self) -> str | None:
        """Identifies a RayJob's current attempt. Each attempt has a log of its own."""
        if self.cluster and self.submission_id:
            return f"{self.cluster}/{self.submission_id}"
        return None

    @property
    def is_confirmed(self) -> bool:
        """Whether the cluster has reported the job, which it has not just after the request."""
        return any(fact is not None for fact in (self.started_at, self.ray_state, self.trial))

    @property
    def has_ended(self) -> bool:
        """Whether the cluster has reported the job's end. LOST is only our conclusion."""
        return self.phase.is_final and self.phase is not Phase.LOST

    def as_saved(self) -> Self:
        return replace(self, is_saved_copy=True, connection_error=None)

    def on_ray(self) -> Self:
        """Returns a trial's status under the id that its cluster knows it by."""
        if self.trial is None:
            return self
        return replace(self, job_id=self.submission_id or self.job_id, trial=None)

    def public(self) -> JobStatus:
        return JobStatus(**{name: getattr(self, name) for name in _STATUS_FIELDS})
