"""How the RayJobs ended that we had to delete, which would otherwise seem lost."""

from dataclasses import replace
from datetime import UTC, datetime

from rayjob_widgets.status import JobStatus, Phase

_endings: dict[tuple[str, str], JobStatus] = {}


def remember(status: JobStatus, phase: Phase, reason: str) -> None:
    ending = replace(status, phase=phase, reason=reason, ended_at=datetime.now(UTC))
    _endings[status.address, status.job_id] = ending


def recall(address: str, job_id: str) -> JobStatus | None:
    return _endings.get((address, job_id))


def forget(address: str, job_id: str) -> None:
    _endings.pop((address, job_id), None)
