"""A job's state at one moment, the same for every back end."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from html import escape

from rayjob_widgets.formatting import format_duration, format_time


class Phase(enum.StrEnum):
    """Where a job is in its life. Each phase equals its name as text.

    ``SUCCEEDED``, ``FAILED`` and ``STOPPED`` are ends. ``LOST`` means that the cluster no longer
    knows the job. ``UNKNOWN`` is a state that is new to this package, or a submit that the
    cluster has not confirmed.

    Example:
        >>> if job.wait().phase is Phase.FAILED:
        ...     print(job.status().reason)
    """

    QUEUED = "QUEUED"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    SUSPENDED = "SUSPENDED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    STOPPED = "STOPPED"
    LOST = "LOST"
    UNKNOWN = "UNKNOWN"

    @property
    def is_final(self) -> bool:
        """Whether waiting is over. Only ``LOST`` can still change, if the job is found again."""
        return self in {Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED, Phase.LOST}


@dataclass(frozen=True, kw_only=True, repr=False)
class JobStatus:
    """What was last known of a job. It is frozen, and prints as a card.

    All its times are by the cluster's clock.

    Attributes:
        job_id: The id by which ``client.job`` finds the job.
        name: The spec's name, or else the id.
        address: The dashboard, or the API server and namespace.
        entrypoint: The command, with secrets masked.
        phase: Where the job is in its life.
        reason: One line that explains the phase.
        message: The back end's full message.
        cluster: A RayJob's RayCluster.
        namespace: A RayJob's namespace.
        submission_id: Ray's own id for the job.
        started_at: When the job was submitted.
        ended_at: When it ended.
        exit_code: The entrypoint's, once it has exited.
        attempts: How often it has been tried, by KubeRay's retries or by its restarts.
        raw: The back end's own states, for display.
        seen_at: When the cluster last told of the job.
        connection_error: Why the cluster does not answer now.
        is_saved_copy: Whether this comes from the run's record, and not from the cluster.

    Example:
        >>> status = job.wait()
        >>> status.phase, status.exit_code
        (<Phase.SUCCEEDED: 'SUCCEEDED'>, 0)
    """

    job_id: str
    name: str
    address: str
    entrypoint: str
    phase: Phase
    reason: str
    message: str = ""
    cluster: str | None = None
    namespace: str | None = None
    submission_id: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    attempts: int = 1
    raw: Mapping[str, str] = field(default_factory=dict, hash=False)
    seen_at: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)
    connection_error: str | None = None
    is_saved_copy: bool = False

    @property
    def duration(self) -> timedelta | None:
        """Time from submission to the end, or to the moment the job was last seen."""
        if self.started_at is None:
            return None
        return max((self.ended_at or self.seen_at) - self.started_at, timedelta())

    def __repr__(self) -> str:
        rows = [f"  {label:<12}{value}" for label, value in self._card_rows()]
        return "\n".join([f"{self.phase}  {self.job_id}", *rows])

    def _repr_html_(self) -> str:
        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {left}>{label}</th><td {left}>{escape(value)}</td></tr>"
            for label, value in self._card_rows()
        )
        title = f"{self.phase} · {escape(self.job_id)}"
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead><tr><th colspan="2" {left}>'
            f"{title}</th></tr></thead><tbody>{rows}</tbody></table>"
        )

    def _card_rows(self) -> list[tuple[str, str]]:
        is_stale = self.connection_error or self.is_saved_copy or self.phase is Phase.LOST
        rows = {
            "Reason": self.reason,
            "Name": self.name if self.name != self.job_id else None,
            "Entrypoint": self.entrypoint,
            "Ray job id": self.submission_id if self.submission_id != self.job_id else None,
            "Cluster": self.cluster if self.namespace else self.address,
            "Namespace": self.namespace,
            "Started": self.started_at and format_time(self.started_at),
            "Duration": None if self.duration is None else format_duration(self.duration),
            "Exit code": self.exit_code,
            "Attempts": self.attempts if self.namespace or self.attempts > 1 else None,
            "Source": "saved copy" if self.is_saved_copy else None,
            "Last seen": format_time(self.seen_at) if is_stale else None,
            "Connection": self.connection_error,
        }
        return [(label, str(value)) for label, value in rows.items() if value is not None]
