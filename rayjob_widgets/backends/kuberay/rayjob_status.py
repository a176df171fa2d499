"""Reads one ``JobState`` from a RayJob's two status fields."""

import re
from datetime import datetime, timedelta

from rayjob_widgets.backends.kuberay.manifest import has_secret, is_ours
from rayjob_widgets.backends.kuberay.objects import (
    CLUSTER_LABEL,
    NAME_ANNOTATION,
    QUEUE_LABEL,
    STOPPED_ANNOTATION,
    Json,
    dig,
    name_of,
)
from rayjob_widgets.backends.kuberay.stored_spec import request_in
from rayjob_widgets.backends.ray.job_info import failure_reason, secrets_of
from rayjob_widgets.formatting import format_duration, shorten
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.spec.distributed import own_command
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.state import Deployment, JobState, RayJobFacts, RayState, SubmissionMode
from rayjob_widgets.status import Phase

_OPERATOR_TIMEOUT = timedelta(seconds=30)
_EXIT_CODE = re.compile(r"failed with exit code (-?\d+)")
_RAY_PHASES = {
    "RUNNING": (Phase.RUNNING, "The entrypoint is running."),
    "PENDING": (Phase.STARTING, "Ray is setting up the job."),
    "SUCCEEDED": (Phase.SUCCEEDED, "The entrypoint finished."),
    "STOPPED": (Phase.STOPPED, "Stopped on request."),
}


def status_of(
    rayjob: Json, address: str, now: datetime, secrets: list[str] | None = None
) -> JobState:
    """Without the job's ``secrets``, only those that the RayJob shows can be masked."""
    spec, state, metadata = rayjob.get("spec") or {}, rayjob.get("status") or {}, rayjob["metadata"]
    message = plain(state.get("message") or "")
    if secrets is None:
        if has_secret(rayjob):
            message = message.partition("\n")[0]  # The rest is the job's own output.
        secrets = secrets_of(request_in(rayjob, None))
    message = mask_text(message, secrets)
    code = _EXIT_CODE.search(message)
    exit_code = int(code[1]) if code else None
    phase, reason = _phase(rayjob, message, exit_code, now)
    if metadata.get("deletionTimestamp") and not phase.is_final:
        phase, reason = Phase.STOPPING, "The RayJob is being deleted."
    facts = _facts(rayjob)
    is_last_counted = state.get("jobDeploymentStatus") == "Failed"
    ended_at = _moment(state.get("endTime") or dig(state, "rayJobInfo", "endTime"))
    stopped_at = _moment(dig(metadata, "annotations", STOPPED_ANNOTATION))
    return JobState(
        job_id=name_of(rayjob),
        name=dig(metadata, "annotations", NAME_ANNOTATION) or name_of(rayjob),
        address=address,
        namespace=metadata.get("namespace"),
        cluster=state.get("rayClusterName") or facts.existing_cluster,
        submission_id=state.get("jobId") or None,
        entrypoint=mask_text(own_command(spec.get("entrypoint") or ""), secrets),
        phase=phase,
        reason=reason,
        message=message,
        started_at=_moment(metadata.get("creationTimestamp")),
        ended_at=(ended_at or stopped_at) if phase.is_final else None,
        exit_code={Phase.SUCCEEDED: 0, Phase.FAILED: exit_code}.get(phase),
        attempts=max((state.get("failed") or 0) + (not is_last_counted), 1),
        raw=_raw(rayjob),
        seen_at=now,
        ray_state=RayState(state["jobStatus"]) if state.get("jobStatus") else None,
        rayjob=facts,
    )


def _facts(rayjob: Json) -> RayJobFacts:
    spec, state = rayjob.get("spec") or {}, rayjob.get("status") or {}
    return RayJobFacts(
        uid=rayjob["metadata"].get("uid", ""),
        deployment=Deployment(state.get("jobDeploymentStatus") or ""),
        mode=SubmissionMode(spec.get("submissionMode") or SubmissionMode.K8S_JOB),
        queue=dig(rayjob, "metadata", "labels", QUEUE_LABEL),
        existing_cluster=dig(spec, "clusterSelector", CLUSTER_LABEL),
        shuts_down=bool(spec.get("shutdownAfterJobFinishes")),
        has_submitter_failed=state.get("reason") == "SubmissionFailed",
        admitted_at=_moment(state.get("startTime")),
        reached_ray_at=_moment(dig(state, "rayJobInfo", "startTime")),
    )


def _raw(rayjob: Json) -> dict[str, str]:
    spec, state = rayjob.get("spec") or {}, rayjob.get("status") or {}
    raw = {
        **{key: state.get(key) for key in ("jobDeploymentStatus", "jobStatus", "reason")},
        "submissionMode": spec.get("submissionMode") or "K8sJobMode",
        "queue": dig(rayjob, "metadata", "labels", QUEUE_LABEL),
        "clusterSelector": dig(spec, "clusterSelector", CLUSTER_LABEL),
        "shutdownAfterJobFinishes": spec.get("shutdownAfterJobFinishes"),
        "startTime": state.get("startTime"),
        "rayStartTime": dig(state, "rayJobInfo", "startTime"),
        "uid": rayjob["metadata"].get("uid"),
    }
    return {key: str(value) for key, value in raw.items() if value}


def _phase(rayjob: Json, message: str, exit_code: int | None, now: datetime) -> tuple[Phase, str]:
    spec, state = rayjob.get("spec") or {}, rayjob.get("status") or {}
    deployment, job = state.get("jobDeploymentStatus") or "", state.get("jobStatus") or ""
    existing = dig(spec, "clusterSelector", CLUSTER_LABEL)
    queue = None if existing else dig(rayjob, "metadata", "labels", QUEUE_LABEL)
    is_held = deployment in {"Suspending", "Suspended"} or spec.get("suspend")
    match deployment, job:
        case "ValidationFailed", _:
            return Phase.FAILED, rejection(message)
        case ("Failed", _) | ("Complete", "FAILED"):
            return Phase.FAILED, _failure(rayjob, message, exit_code)
        case "Complete", _:
            return _RAY_PHASES["STOPPED" if job == "STOPPED" else "SUCCEEDED"]
        case _ if dig(rayjob, "metadata", "annotations", STOPPED_ANNOTATION):
            if deployment == "Suspended" or (is_held and not deployment):
                return _RAY_PHASES["STOPPED"]
            return Phase.STOPPING, "KubeRay is removing the cluster."
        case _ if is_held and queue:
            return Phase.QUEUED, f"Waiting in the queue {queue}."
        case "Suspending", _:
            return Phase.STOPPING, "Suspending: KubeRay is removing the cluster."
        case "Suspended", _ if spec.get("suspend"):
            return Phase.SUSPENDED, "Suspended. Resuming starts it again from the beginning."
        case "Suspended", _:
            return Phase.STARTING, "Resuming."
        case "", _:
            return Phase.STARTING, _awaiting_operator(rayjob, now)
        case "Initializing", _:
            step = f"Waiting for the cluster {existing}." if existing else "Starting the cluster."
            return Phase.STARTING, step
        case ("Waiting", _) | ("Running", "") if spec.get("submissionMode") == "InteractiveMode":
            return Phase.STARTING, (
                "The cluster is waiting for the client that made this RayJob to submit. "
                "If that client is gone, stop the job."
            )
        case "Running", "":
            return Phase.STARTING, "Submitting the job to Ray."
        case "Running", "FAILED" if (state.get("failed") or 0) >= (spec.get("backoffLimit") or 0):
            return Phase.FAILED, failure_reason(message, exit_code)
        case ("Retrying", _) | ("Running", "FAILED"):
            return Phase.STARTING, "The last attempt failed. KubeRay is starting another."
        case "Running", _ if job in _RAY_PHASES:
            return _RAY_PHASES[job]
        case _:
            states = shorten(" and ".join(filter(None, [deployment, job])), 80)
            return Phase.UNKNOWN, f"KubeRay reports {states}, which is new to us."


def rejection(message: str) -> str:
    return f"KubeRay will never run this RayJob: {shorten(message, 300).rstrip('.')}. Delete it."


def _failure(rayjob: Json, message: str, exit_code: int | None) -> str:
    state = rayjob["status"]
    match state.get("reason"):
        case "DeadlineExceeded":
            seconds = dig(rayjob, "spec", "activeDeadlineSeconds") or 0
            cause = f"Its deadline of {format_duration(timedelta(seconds=seconds))} passed."
        case "SubmissionFailed":
            cause = "The submitter pod failed."
        case "AppFailed" | None | "":
            cause = failure_reason(message, exit_code)
        case other:
            cause = f"{other}: {shorten(message)}"
    is_active = state.get("jobStatus") in {"PENDING", "RUNNING"}
    our_submitter_stops_it = is_ours(rayjob) and state.get("reason") == "DeadlineExceeded"
    may_run = is_active and dig(rayjob, "spec", "clusterSelector") and not our_submitter_stops_it
    return cause + (
        " The driver may still be running: delete the job to end it." if may_run else ""
    )


def _awaiting_operator(rayjob: Json, now: datetime) -> str:
    created = _moment(rayjob["metadata"].get("creationTimestamp"))
    is_late = created and now - created > _OPERATOR_TIMEOUT
    hint = " It is slow to answer: ask an administrator whether it runs." if is_late else ""
    return f"Waiting for the KubeRay operator.{hint}"


def _moment(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None
