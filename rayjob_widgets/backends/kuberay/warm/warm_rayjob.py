"""Reads a warm cluster's state from its RayJob."""

import enum
import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from rayjob_widgets.backends.kuberay.api.objects import (
    LOST_ANNOTATION,
    QUEUE_LABEL,
    STOPPED_ANNOTATION,
    WARM_ANNOTATION,
    Json,
    annotation,
    dig,
    name_of,
    parse_time,
)
from rayjob_widgets.backends.kuberay.warm.manifest import NAME_LABEL
from rayjob_widgets.backends.kuberay.warm.tickets import Ticket, tickets_on
from rayjob_widgets.remote.rayjob_runner.protocol import TIMER_MARK
from rayjob_widgets.tracing import ignoring

# Names the one RayCluster that has been given jobs.
SERVES_ANNOTATION = "rayjob-widgets/serves"
_END_KEYS = ("submission_id", "status", "driver_exit_code", "start_time", "end_time")


class Fate(enum.Enum):
    """Why a warm cluster has ended, as the rest of a sentence."""

    IDLE = "ended after its idle time"
    ON_REQUEST = "was ended on request"
    UNUSED = "was withdrawn, since no job waited for it"
    PREEMPTED = "was preempted"
    SUSPENDED = "was suspended"
    AT_ITS_LIMIT = "reached its hard limit"
    BROKEN = "has lost its head or its idle timer"
    FAILED_TO_START = "failed to start"


def is_warm(rayjob: Json) -> bool:
    return annotation(rayjob, WARM_ANNOTATION) is not None


@dataclass(frozen=True)
class WarmRayJob:
    rayjob: Json

    @property
    def name(self) -> str:
        """The warm cluster's name, which its earlier and later RayJobs share."""
        return str(self.rayjob["metadata"]["labels"][NAME_LABEL])

    @property
    def number(self) -> int:
        return int(name_of(self.rayjob).rpartition("-")[2])

    @cached_property
    def settings(self) -> Json:
        return dict(json.loads(annotation(self.rayjob, WARM_ANNOTATION) or ""))

    @cached_property
    def tickets(self) -> dict[str, Ticket]:
        return tickets_on(self.rayjob)

    @property
    def cluster(self) -> str | None:
        return self._state.get("rayClusterName") or None

    @property
    def served_cluster(self) -> str | None:
        return annotation(self.rayjob, SERVES_ANNOTATION)

    @property
    def timer_id(self) -> str:
        return str(self._state.get("jobId"))

    @property
    def is_suspended(self) -> bool:
        return bool(self.rayjob["spec"].get("suspend"))

    @property
    def is_ready(self) -> bool:
        is_running = self._state.get("jobDeploymentStatus") == "Running" and not self.is_suspended
        return is_running and bool(self._state.get("jobStatus")) and self.fate is None

    @property
    def started_at(self) -> datetime | None:
        return parse_time(self._state.get("startTime")) if self.cluster else None

    @property
    def limit_at(self) -> datetime | None:
        seconds = self.rayjob["spec"].get("activeDeadlineSeconds")
        return self.started_at + timedelta(seconds=seconds) if self.started_at and seconds else None

    @property
    def is_retired(self) -> bool:
        """Whether a kernel has already seen to its end."""
        return any(annotation(self.rayjob, key) for key in (LOST_ANNOTATION, STOPPED_ANNOTATION))

    @property
    def fate(self) -> Fate | None:
        """None while it takes jobs, or is still to."""
        state, served = self._state, self.served_cluster
        if annotation(self.rayjob, STOPPED_ANNOTATION):
            return Fate.ON_REQUEST
        if self.is_retired and not served:
            return Fate.UNUSED
        if served and (self.is_suspended or self.cluster != served):
            is_queued = dig(self.rayjob, "metadata", "labels", QUEUE_LABEL)
            return Fate.PREEMPTED if is_queued else Fate.SUSPENDED
        if dig(self.rayjob, "metadata", "deletionTimestamp"):
            return Fate.ON_REQUEST
        if state.get("jobStatus") == "SUCCEEDED" and (self.ends is not None or not served):
            return Fate.IDLE
        has_failed = state.get("jobDeploymentStatus") in {"Failed", "ValidationFailed"}
        if not (has_failed or state.get("jobStatus") in {"SUCCEEDED", "FAILED", "STOPPED"}):
            return None
        if not served:
            return Fate.FAILED_TO_START
        return Fate.AT_ITS_LIMIT if state.get("reason") == "DeadlineExceeded" else Fate.BROKEN

    @cached_property
    def ends(self) -> list[Json] | None:
        """How its last jobs ended, in the keys of Ray's records, if its timer has said so."""
        if (message := self._state.get("message") or "").startswith(TIMER_MARK):
            with ignoring(ValueError, LookupError, TypeError):
                jobs = json.loads(message.removeprefix(TIMER_MARK))["jobs"]
                return [dict(zip(_END_KEYS, job, strict=False)) for job in jobs]
        return None

    @property
    def _state(self) -> Json:
        return self.rayjob.get("status") or {}
