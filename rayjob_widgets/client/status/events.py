"""All that a watcher can learn of its run. Times are by the loop's clock."""

from dataclasses import dataclass

from rayjob_widgets.backends.base import PendingStop
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord


@dataclass(frozen=True)
class Answered:
    """The cluster gave the job's status. ``remark`` is the checkup's, for a job that runs."""

    status: JobState
    asked_at: float
    remark: str = ""


@dataclass(frozen=True)
class Listed(Answered):
    """A list had the job. It lacks the reasons that take requests to find."""


@dataclass(frozen=True)
class Missing:
    """The cluster does not have the job. ``ending`` is how it ended, if that is known elsewhere."""

    asked_at: float
    ending: JobState | None = None


@dataclass(frozen=True)
class RequestFailed:
    """``ending`` is as for ``Missing``."""

    error: RayJobError
    asked_at: float
    ending: JobState | None = None


@dataclass(frozen=True)
class IdTaken:
    """The cluster answered with another job of this id."""


@dataclass(frozen=True)
class ShutDown:
    """The job's local cluster has ended."""

    # None unless it is known to have died.
    reason: str | None = None


@dataclass(frozen=True)
class StopAccepted:
    pending: PendingStop


@dataclass(frozen=True)
class RepeatedStopFailed:
    """The stop that was put off until the job's start did not get through."""


@dataclass(frozen=True)
class Deleted:
    # The phase that the job gets if it had not ended.
    unfinished: Phase


@dataclass(frozen=True)
class Remarked:
    remark: str


@dataclass(frozen=True)
class Examined:
    """The post-mortem is over, perhaps before the failure itself has been observed."""

    diagnosis: Diagnosis | None


@dataclass(frozen=True)
class FailureExplained:
    """A failure that was learnt from a list has got its full reason."""

    status: JobState


@dataclass(frozen=True)
class Diagnosed:
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Recalled:
    record: RunRecord


Event = (
    Answered
    | Missing
    | RequestFailed
    | IdTaken
    | ShutDown
    | StopAccepted
    | RepeatedStopFailed
    | Deleted
    | Remarked
    | Examined
    | FailureExplained
    | Diagnosed
    | Recalled
)
