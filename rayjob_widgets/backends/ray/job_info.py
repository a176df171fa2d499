"""Reads Ray's JSON record of a job."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from rayjob_widgets.diagnosis.node_loss import describe_loss, find_signs
from rayjob_widgets.formatting import format_duration, shorten
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.command_echo import without_echo
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import (
    PLAINLY_RUNNING,
    CheckpointHome,
    JobState,
    RayJobFacts,
    RayState,
)
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import (
    ATTEMPT_KEY,
    HELPER_KEY,
    INPUT_SCHEME,
    LINEAGE_KEY,
    NONCE_KEY,
    PIP_CACHE_PREFIX,
    PIP_OPTIONS,
    PREFIX,
    RESERVATIONS,
    RESUME_KEY,
    SAVE_SECONDS,
    SETTINGS_KEY,
    STOP_VARIABLE,
    lineage_of,
    on_volume,
)
from rayjob_widgets.remote.rayjob_sweep import SWEEP_KEY
from rayjob_widgets.secrets.detection import Marks, marks_of, secrets_in
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec.cluster.capacity import Resources, format_amount, reservation
from rayjob_widgets.spec.job_fields import LASTING_FIELDS
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.wrappers import (
    has_runner,
    our_module_count,
    own_command,
    shown_command,
    sweep_facts,
)
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)

JobInfo = Mapping[str, Any]

NAME_KEY = "job_name"
# Marks a job that a KubeRayClient sent here in place of a RayJob. It holds its deadline, or 0.
DIRECT_KEY = "rayjob_widgets_direct"
# Marks a job that waited for its warm cluster. As JSON: its "uid", its "queue", and when it was
# "submitted", in milliseconds.
WAITED_KEY = "rayjob_widgets_waited"
SIZE_FIELDS = (*RESERVATIONS, "nodes", "processes_per_node")
# The fields stored under SETTINGS_KEY, which Ray does not report and the runner or a rerun needs.
STORED_FIELDS = (
    *SIZE_FIELDS,
    "secrets",
    "not_secrets",
    "outputs",
    "output_volume",
    *LASTING_FIELDS,
)
_OUR_KEYS = (
    SETTINGS_KEY,
    DIRECT_KEY,
    WAITED_KEY,
    NONCE_KEY,
    SWEEP_KEY,
    LINEAGE_KEY,
    RESUME_KEY,
    ATTEMPT_KEY,
)
# What a job with checkpoints gets, unless it sets that variable.
TIME_TO_SAVE = {STOP_VARIABLE: str(SAVE_SECONDS)}

_PHASES = {
    "PENDING": Phase.STARTING,
    "RUNNING": Phase.RUNNING,
    "SUCCEEDED": Phase.SUCCEEDED,
    "FAILED": Phase.FAILED,
    "STOPPED": Phase.STOPPED,
}
_START_TIMEOUT = re.compile(r"Job supervisor actor failed to start within (\d{1,9}(?:\.\d+)?) s")
_OUR_PIP_CACHE = re.compile(rf"/{PIP_CACHE_PREFIX}[0-9a-f]{{16}}$")
_RAW_KEYS = ("status", "type", "error_type", "job_id", "driver_node_id")


def settings_of(info: JobInfo) -> dict[str, Any]:
    try:
        return dict(json.loads(info["metadata"][SETTINGS_KEY]))
    except (LookupError, TypeError, ValueError):
        return {}


def secret_marks_of(info: JobInfo) -> Marks:
    settings = settings_of(info)
    named = (settings.get(key) for key in ("secrets", "not_secrets"))
    return marks_of(*(map(str, names) if isinstance(names, list) else () for names in named))


def secrets_of(info: JobInfo) -> list[str]:
    command = own_command(info.get("entrypoint") or "")
    metadata = {
        key: text for key, text in (info.get("metadata") or {}).items() if key not in _OUR_KEYS
    }
    return secrets_in([command, info.get("runtime_env"), metadata], secret_marks_of(info))


def masked(info: JobInfo) -> dict[str, Any]:
    """The record without the secrets that Ray echoes in it."""
    secrets = secrets_of(info)
    texts = {key: info.get(key) for key in ("entrypoint", "message", "runtime_env", "metadata")}
    hidden = {**info, **mask_data(texts, secrets, secret_marks_of(info))}
    if driver := info.get("driver_info"):
        hidden["driver_info"] = mask_data(driver, secrets)
    return hidden


def status_of(info: JobInfo, address: str, now: datetime) -> JobState:
    # A secret may be a word of our own wrappers too.
    entrypoint, metadata = info.get("entrypoint") or "", info.get("metadata") or {}
    info = masked(info)
    job_id = info.get("submission_id") or info["job_id"]
    phase = _PHASES.get(info["status"], Phase.UNKNOWN)
    status = JobState(
        job_id=job_id,
        name=(info["metadata"] or {}).get(NAME_KEY) or job_id,
        address=address,
        submission_id=info.get("submission_id"),
        entrypoint=shown_command(info["entrypoint"] or ""),
        phase=phase,
        reason=_reason(phase, info),
        message=plain(info["message"] or ""),
        started_at=_moment(info.get("start_time")),
        ended_at=_moment(info.get("end_time")),
        exit_code=info.get("driver_exit_code"),
        raw={key: str(info[key]) for key in _RAW_KEYS if info.get(key)},
        seen_at=now,
        ray_state=RayState(info["status"]),
        ray_job_id=info.get("job_id") or None,
        driver_node_id=info.get("driver_node_id") or None,
        has_runner=has_runner(entrypoint),
        nonce=str(metadata.get(NONCE_KEY, "")),
        sweep=sweep_facts(entrypoint),
        checkpoints=checkpoint_home(job_id, metadata),
    )
    return _with_wait(status, metadata[WAITED_KEY]) if WAITED_KEY in metadata else status


def _with_wait(status: JobState, mark: str) -> JobState:
    """Such a job is the same run before and after it reaches Ray."""
    with ignoring(ValueError, LookupError, TypeError):
        wait = json.loads(mark)
        facts = RayJobFacts(uid=wait["uid"], queue=wait["queue"], reached_ray_at=status.started_at)
        return replace(status, started_at=_moment(wait["submitted"]), rayjob=facts)
    return status


def checkpoint_home(job_id: str, metadata: dict[str, str]) -> CheckpointHome | None:
    settings = settings_of({"metadata": metadata})
    if not settings.get("checkpoints"):
        return None
    volume = settings.get("output_volume")
    return CheckpointHome(on_volume(str(volume), lineage_of(job_id, metadata)) if volume else None)


def inputs_of(request: JobInfo) -> list[str]:
    """The hashes of all inputs that the cluster must hold."""
    resume = request["metadata"].get(RESUME_KEY, "")
    uris = [*settings_of(request).get("inputs", {}).values(), resume]
    return [uri.removeprefix(INPUT_SCHEME) for uri in uris if uri.startswith(INPUT_SCHEME)]


def users_jobs(infos: list[JobInfo]) -> list[JobInfo]:
    """Leaves out helper jobs, attempts, and the trials of any sweep that the cluster still has."""
    runs = {f"{info.get('submission_id')}/{info.get('start_time')}" for info in infos}
    return [
        info
        for info in infos
        if (metadata := info.get("metadata") or {}).get(SWEEP_KEY) not in runs
        and metadata.keys().isdisjoint({HELPER_KEY, ATTEMPT_KEY})
    ]


def spec_of(info: JobInfo) -> JobSpec:
    metadata = dict(info.get("metadata") or {})
    for key in _OUR_KEYS:
        metadata.pop(key, None)
    settings = settings_of(info)
    runtime_env = _users_runtime_env(info, our_module_count(info["entrypoint"]))
    if settings.get("checkpoints") and runtime_env.get("env_vars"):
        given = runtime_env["env_vars"].items()
        runtime_env["env_vars"] = dict(pair for pair in given if pair not in TIME_TO_SAVE.items())
    return JobSpec(
        own_command(info["entrypoint"]),
        name=metadata.pop(NAME_KEY, None),
        metadata=metadata,
        runner=has_runner(info["entrypoint"])
        or bool(settings.keys() & {"outputs", "output_volume"}),
        runtime_env={key: value for key, value in runtime_env.items() if key != "_ray_commit"},
        **{key: settings[key] for key in STORED_FIELDS if key in settings},
    )


def without_runner(info: JobInfo) -> JobInfo:
    """The record as it would be for the user's command alone."""
    if not has_runner(entrypoint := info.get("entrypoint") or ""):
        return (
            {**info, "runtime_env": _users_runtime_env(info, 0)}
            if info.get("runtime_env")
            else info
        )
    metadata = {key: text for key, text in info["metadata"].items() if key != NONCE_KEY}
    own = {"entrypoint": entrypoint.removeprefix(PREFIX), "metadata": metadata}
    return {**info, **own, "runtime_env": _users_runtime_env(info, 1)}


def _users_runtime_env(info: JobInfo, count: int) -> dict[str, Any]:
    runtime_env = dict(info.get("runtime_env") or {})
    if count and (theirs := runtime_env.pop("py_modules", [])[:-count]):
        runtime_env["py_modules"] = theirs
    if isinstance(pip := runtime_env.get("pip"), dict) and _OUR_PIP_CACHE.search(
        " ".join(pip.get(PIP_OPTIONS) or ())
    ):
        runtime_env["pip"] = {key: value for key, value in pip.items() if key != PIP_OPTIONS}
    return runtime_env


def reservations_of(info: JobInfo) -> JobSpec:
    """A spec that reserves what the job does, as far as that is known."""
    settings = settings_of(info)
    try:
        return JobSpec("true", **{key: settings[key] for key in SIZE_FIELDS if key in settings})
    except InvalidInputError as error:
        _logger.debug("The job's stored reservations are not valid: %s", error)
        return JobSpec("true")


def _reason(phase: Phase, info: JobInfo) -> str:
    match phase:
        case Phase.STARTING:
            return "Setting up the job."
        case Phase.RUNNING:
            return PLAINLY_RUNNING
        case Phase.SUCCEEDED:
            return "The entrypoint finished."
        case Phase.STOPPED:
            return "Stopped on request."
        case Phase.FAILED:
            needs = reservation(reservations_of(info))
            message, exit_code = plain(info["message"] or ""), info.get("driver_exit_code")
            return failure_reason(message, exit_code, info["entrypoint"] or "", needs)
        case _:
            return f"Ray reports {shorten(str(info['status']), 40)}, which is new to us."


def failure_reason(
    message: str, exit_code: int | None, command: str, needs: Resources | None = None
) -> str:
    if exit_code is None and (limit := _START_TIMEOUT.match(message)):
        amounts = " and ".join(format_amount(*need) for need in (needs or {}).items())
        waited = format_duration(timedelta(seconds=float(limit[1])))
        cause = (
            f"It needs {amounts}, for which no node had room."
            if amounts
            else "Is the cluster full?"
        )
        return f"It never started, and Ray gave up after {waited}. {cause}"
    signs = find_signs(message, None, None)
    if signs and (loss := signs.stated_loss):
        return describe_loss(loss)
    lines = [line.strip() for line in re.split(r"[\r\n]", without_echo(message, command))]
    lines = [line for line in lines if line]
    if exit_code is None:
        return shorten(lines[-1]) if lines else "Ray gave no reason."
    output = [line for line in lines[1:] if "Runtime env is setting up" not in line]
    return f"Exited with code {exit_code}" + (f": {shorten(output[-1])}" if output else ".")


def _moment(milliseconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None
