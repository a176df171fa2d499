"""``job.json``, the description that is stored beside a saved log."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rayjob_widgets.model.state import Deployment, JobState, RayState, SubmissionMode
from rayjob_widgets.stored_json import load_json, write_json

FORMAT_VERSION = 2


@dataclass(frozen=True)
class LogRecord:
    status: JobState
    # The log's final size, once all of it was read.
    complete_size: int | None = None
    # Whether no byte came from a source that changes line endings.
    is_exact: bool = True
    # The cluster ends with the process that started it, so it will not come back.
    is_ephemeral: bool = False
    # The latest of a RayJob's attempts.
    attempt: str | None = None
    # The offset at which the copy of the cluster's current file begins.
    segment_start: int = 0
    # This attempt's log was read to its end just before we had its cluster removed.
    was_read_before_stop: bool = False


def write_record(path: Path, record: LogRecord) -> None:
    write_json(path, replace(record, status=record.status.as_saved()), FORMAT_VERSION)


def read_record(path: Path) -> LogRecord | None:
    """Returns None if it is missing. Raises ``StoredFileError``."""
    return load_json(path, LogRecord, FORMAT_VERSION, {1: _from_version_1})


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored no typed facts in the status, only the texts in ``raw``."""
    raw = fields["status"]["raw"]
    ray_state = raw.get("status") or raw.get("jobStatus")
    facts = {
        "is_saved_copy": True,
        "ray_state": ray_state and RayState(ray_state),
        "ray_job_id": raw.get("job_id"),
        "driver_node_id": raw.get("driver_node_id"),
        "rayjob": {
            "uid": raw.get("uid", ""),
            "deployment": Deployment(raw.get("jobDeploymentStatus", "")),
            "mode": SubmissionMode(raw.get("submissionMode", SubmissionMode.K8S_JOB)),
            "queue": raw.get("queue"),
            "existing_cluster": raw.get("clusterSelector"),
            "shuts_down": "shutdownAfterJobFinishes" in raw,
            "has_submitter_failed": raw.get("reason") == "SubmissionFailed",
            "admitted_at": raw.get("startTime"),
            "reached_ray_at": raw.get("rayStartTime"),
        },
    }
    start = fields.pop("attempt_offset", 0)
    return {**fields, "status": fields["status"] | facts, "segment_start": start}
