"""Where a job's time went, as far as we saw it. All times are by the cluster's clock."""

import math
from datetime import datetime

from rayjob_widgets.model.state import Deployment, JobState
from rayjob_widgets.model.status import Phase

QUEUE, CLUSTER, ENVIRONMENT, RUN = "queue", "cluster start", "environment", "run"
# A change that we missed by more than this is not given a time.
_ACCURACY_SECONDS = 8


class Timeline:
    def __init__(self, status: JobState) -> None:
        # This is known only for a job that was submitted from here.
        self.upload_seconds: float | None = None
        self._marks = _recorded_marks(status)
        self._stage, self._seen = self._marks[-1]
        if status.phase.is_final:  # We saw none of its stages.
            self._seen = -math.inf
        self.observe(status)

    def observe(self, status: JobState) -> None:
        if status.connection_error:
            return
        now, stage = _elapsed(status), _stage_of(status)
        if stage and stage != self._stage:
            name, began = self._marks[-1]
            if now - self._seen > _ACCURACY_SECONDS:
                first = name.partition(" and ")[0] if self._stage == ENVIRONMENT else "waiting"
                self._marks[-1] = f"{first} and {stage}", began
            else:
                self._marks.append((stage, max((self._seen + now) / 2, began)))
            self._stage = stage
        elif status.phase is Phase.LOST and self._marks[-1][0] == ENVIRONMENT:
            # Its start may be among what was lost with it.
            self._marks[-1] = f"{ENVIRONMENT} and {RUN}", self._marks[-1][1]
        self._seen = now

    def stages(self, status: JobState) -> list[tuple[str, float]]:
        """Each stage's name and seconds, in order."""
        ends = [*(began for _, began in self._marks[1:]), _elapsed(status)]
        spans = [(name, end - began) for (name, began), end in zip(self._marks, ends, strict=True)]
        upload = [] if self.upload_seconds is None else [("upload", self.upload_seconds)]
        return upload + [(name, seconds) for name, seconds in spans if seconds > 0]


def _elapsed(status: JobState) -> float:
    return status.duration.total_seconds() if status.duration else 0


def _stage_of(status: JobState) -> str | None:
    rayjob = status.rayjob
    match status.phase:
        case Phase.QUEUED:
            return QUEUE
        case Phase.SUSPENDED:
            return "suspended"
        case Phase.STARTING if (
            status.is_rayjob and rayjob.queue and rayjob.deployment is Deployment.NEW
        ):
            return QUEUE  # Kueue has not looked at it yet.
        case Phase.STARTING:
            return CLUSTER if status.awaits_cluster else ENVIRONMENT
        case Phase.RUNNING:
            return RUN
        case Phase.STOPPED if status.driver_node_id or rayjob.reached_ray_at:
            return RUN
        case _:
            return None if status.exit_code is None else RUN


def _recorded_marks(status: JobState) -> list[tuple[str, float]]:
    """The stages whose starts the back end has recorded."""
    if not status.rayjob.uid:
        return [(ENVIRONMENT, 0)]

    def since_start(moment: datetime) -> float:
        return max((moment - (status.started_at or moment)).total_seconds(), 0)

    rayjob = status.rayjob
    marks = [(QUEUE if rayjob.queue else CLUSTER, 0.0)]
    if rayjob.queue and rayjob.is_warm and rayjob.reached_ray_at:
        marks = [(f"{QUEUE} and {CLUSTER}", 0.0)]
    elif rayjob.queue and rayjob.admitted_at and status.phase is not Phase.QUEUED:
        marks.append((CLUSTER, since_start(rayjob.admitted_at)))
    if rayjob.reached_ray_at:
        marks.append((ENVIRONMENT, since_start(rayjob.reached_ray_at)))
    return marks
