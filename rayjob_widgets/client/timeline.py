"""Where a job's time went, as far as we saw it."""

import time
from datetime import datetime

from rayjob_widgets.status import JobStatus, Phase

QUEUE, CLUSTER, ENVIRONMENT, RUN = "queue", "cluster start", "environment", "run"
# A change that we missed by more than this is not given a time.
_ACCURACY_SECONDS = 8


class Timeline:
    def __init__(self, status: JobStatus) -> None:
        self._upload_seconds: float | None = None
        self._zero = status.started_at.timestamp() if status.started_at else time.time()
        self._marks = _recorded_marks(status, self._zero)
        self._stage, self._seen = self._marks[-1]
        self.observe(status)

    def begin(self, upload_seconds: float, status: JobStatus) -> None:
        """For a job that was just submitted from here, whatever the cluster's clock says."""
        self._upload_seconds, self._zero, self._seen = upload_seconds, time.time(), 0
        self._stage = _stage_of(status) or ENVIRONMENT
        self._marks = [(self._stage, 0)]

    def observe(self, status: JobStatus) -> None:
        if status.connection_error:
            return
        now, stage = self._elapsed(status), _stage_of(status)
        if stage and stage != self._stage:
            name, began = self._marks[-1]
            if now - self._seen > _ACCURACY_SECONDS:
                first = name.partition(" and ")[0] if self._stage == ENVIRONMENT else "waiting"
                self._marks[-1] = f"{first} and {stage}", began
            else:
                self._marks.append((stage, max((self._seen + now) / 2, began)))
            self._stage = stage
        self._seen = now

    def stages(self, status: JobStatus) -> list[tuple[str, float]]:
        """Each stage's name and seconds, in order."""
        ends = [*(began for _, began in self._marks[1:]), self._elapsed(status)]
        spans = [(name, end - began) for (name, began), end in zip(self._marks, ends, strict=True)]
        upload = [] if self._upload_seconds is None else [("upload", self._upload_seconds)]
        return upload + [(name, seconds) for name, seconds in spans if seconds > 0]

    def _elapsed(self, status: JobStatus) -> float:
        if (status.phase.is_final or status.connection_error) and status.duration is not None:
            return status.duration.total_seconds()
        return max(time.time() - self._zero, 0)


def _stage_of(status: JobStatus) -> str | None:
    match status.phase:
        case Phase.QUEUED:
            return QUEUE
        case Phase.SUSPENDED:
            return "suspended"
        case Phase.STARTING if "queue" in status.raw and "jobDeploymentStatus" not in status.raw:
            return QUEUE  # Kueue has not looked at it yet.
        case Phase.STARTING:
            return CLUSTER if status.namespace and "jobStatus" not in status.raw else ENVIRONMENT
        case Phase.RUNNING:
            return RUN
        case Phase.STOPPED if status.raw.keys() & {"driver_node_id", "rayStartTime"}:
            return RUN
        case _:
            return None if status.exit_code is None else RUN


def _recorded_marks(status: JobStatus, zero: float) -> list[tuple[str, float]]:
    """The stages whose starts the back end has recorded."""
    if not status.namespace:
        return [(ENVIRONMENT, 0)]

    def since_zero(key: str) -> float:
        return max(datetime.fromisoformat(status.raw[key]).timestamp() - zero, 0)

    marks = [(QUEUE if "queue" in status.raw else CLUSTER, 0.0)]
    if "queue" in status.raw and "startTime" in status.raw and status.phase is not Phase.QUEUED:
        marks.append((CLUSTER, since_zero("startTime")))
    if "rayStartTime" in status.raw:
        marks.append((ENVIRONMENT, since_zero("rayStartTime")))
    return marks
