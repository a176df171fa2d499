"""A job with restarts only coordinates. What its user asks about is its present attempt."""

import json
import logging
from dataclasses import replace

from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.log_routes import RayLogRoutes
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import (
    ATTEMPT,
    ATTEMPT_KEY,
    SETTINGS_KEY,
    run_folder,
)
from rayjob_widgets.spec.wrappers import sweep_facts
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)


def has_attempts(info: JobInfo) -> bool:
    # A list has thousands of jobs, whose settings are not worth parsing for this.
    is_named = '"restarts"' in (info.get("metadata") or {}).get(SETTINGS_KEY, "")
    is_coordinator = is_named and job_info.settings_of(info).get("restarts") and not mark_of(info)
    return bool(is_coordinator) and not sweep_facts(info.get("entrypoint") or "")


def mark_of(info: JobInfo) -> tuple[str, int] | None:
    """For an attempt: the run folder of its job, and its number."""
    if text := (info.get("metadata") or {}).get(ATTEMPT_KEY):
        with ignoring(ValueError, LookupError, TypeError):
            return str((mark := json.loads(text))["folder"]), int(mark["number"])
    return None


def by_job(infos: list[JobInfo]) -> dict[str, list[JobInfo]]:
    """The attempts among ``infos`` by their job's run folder, the latest last."""
    attempts: dict[str, list[JobInfo]] = {}
    for info in sorted(infos, key=lambda info: info.get("start_time") or 0):
        if mark := mark_of(info):
            attempts.setdefault(mark[0], []).append(info)
    return attempts


def latest_of(status: JobState, attempts: dict[str, list[JobInfo]]) -> JobInfo | None:
    return own[-1] if (own := attempts.get(folder_of(status))) else None


def folder_of(status: JobState) -> str:
    return run_folder(status.job_id, status.nonce)


async def present_attempt(status: JobState, api: JobsApi, logs: RayLogRoutes) -> JobInfo | None:
    if not logs.exists(status):
        return None
    try:
        state = json.loads(await logs.head_file(f"{folder_of(status)}/{ATTEMPT}"))
        return await api.info(state["id"])
    except (RayJobError, ValueError, LookupError) as error:
        _logger.debug("The attempt of %s is looked for in the list: %r", status.job_id, error)
    return latest_of(status, by_job(await api.infos()))


def with_attempt(status: JobState, attempt: JobInfo | None) -> JobState:
    """For a job that ``has_attempts``. It is starting for as long as its attempt is."""
    if attempt is None or (mark := mark_of(attempt)) is None:
        return _starting(status, "")
    status = replace(
        status,
        attempts=mark[1],
        ray_job_id=attempt.get("job_id") or None,
        attempt_node_id=attempt.get("driver_node_id") or None,
    )
    if attempt["status"] == "PENDING":
        return _starting(status, job_info.masked(attempt)["message"] or "")
    return status


def with_restart_reason(status: JobState) -> JobState:
    """Says why a job that has not ended is in a later attempt. Only a lost node leads to one."""
    if status.attempts == 1:
        return status
    verb = "starts" if status.phase is Phase.STARTING else "started"
    reason = f"A node was lost or evicted, so it {verb} again. {status.reason}"
    return replace(status, reason=reason)


def _starting(status: JobState, message: str) -> JobState:
    if status.phase is not Phase.RUNNING:
        return status
    return replace(status, phase=Phase.STARTING, reason="Setting up the job.", message=message)
