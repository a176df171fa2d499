"""Reads one ``JobState`` from a RayJob's two status fields."""

import json
import re
from datetime import datetime, timedelta

from rayjob_widgets.backends.kuberay.api.objects import (
    CHECKPOINTS_ANNOTATION,
    CLUSTER_LABEL,
    LOST_ANNOTATION,
    NAME_ANNOTATION,
    OUTCOME_ANNOTATION,
    QUEUE_LABEL,
    STOPPED_ANNOTATION,
    Json,
    annotation,
    dig,
    name_of,
    parse_time,
)
from rayjob_widgets.backends.kuberay.manifest import as_submitted, submitter_pod
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import (
    has_secret,
    is_ours,
    secret_name_of,
)
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in
from rayjob_widgets.backends.ray.job_info import failure_reason, secrets_of
from rayjob_widgets.formatting import format_duration, shorten
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.state import (
    PLAINLY_RUNNING,
    CheckpointHome,
    Deployment,
    JobState,
    RayJobFacts,
    RayState,
    SubmissionMode,
)
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import on_volume
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.wrappers import has_runner, shown_command, sweep_facts

_OPERATOR_TIMEOUT = timedelta(seconds=30)
_RETRYING = "The last attempt failed. KubeRay is starting another."
_EXIT_CODE = re.compile(r"failed with exit code (-?\d+)")
_RAY_PHASES = {
    "RUNNING": (Phase.RUNNING, PLAINLY_RUNNING),
    "PENDING": (Phase.STARTING, "Ray is setting up the job."),
    "SUCCEEDED": (Phase.SUCCEEDED, "The entrypoint finished."),
    "STOPPED": (Phase.STOPPED, "Stopped on request."),
}
# Our submitter stops a job this long after its deadline, if KubeRay has not yet reported it.
_DEADLINE_SLACK = timedelta(seconds=4)
_KUBERAYS_REASONS = {
    "SubmissionFailed": "The submitter pod failed.",
    "PreRunningDeadlineExceeded": "It did not start within its preRunningDeadlineSeconds.",
    "JobDeploymentStatusTransitionGracePeriodExceeded": (
        "KubeRay did not see Ray and the submitter pod both end in time, and so calls it failed."
    ),
    "JobStatusCheckTimeoutExceeded": "KubeRay gave up, since Ray's dashboard stopped answering.",
}
_SUBMITTER_REASONS = {"SubmissionFailed", "JobDeploymentStatusTransitionGracePeriodExceeded"}


def status_of(
    rayjob: Json,
    address: str,
    now: datetime,
    secrets: list[str] | None = None,
    loss: str | None = None,
) -> JobState:
    """Without the job's ``secrets``, only those that the RayJob shows can be masked.

    ``loss`` says why the job is lost, whatever the RayJob says.
    """
    raw, attempts, rayjob = _raw(rayjob), _attempts(rayjob), _with_recorded_outcome(rayjob)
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
    if phase is Phase.SUCCEEDED and state.get("reason"):
        message = ""  # KubeRay's complaint came after the end.
    elif cause := annotation(rayjob, LOST_ANNOTATION):
        phase, reason, message = Phase.FAILED, f"{shorten(cause)} Run the job again.", ""
    elif loss and phase in {Phase.STARTING, Phase.RUNNING}:
        phase, reason = _lost(rayjob, loss)
    if metadata.get("deletionTimestamp") and not phase.is_final:
        phase, reason = Phase.STOPPING, "The RayJob is being deleted."
    facts = _facts(rayjob)
    ended_at = parse_time(state.get("endTime") or dig(state, "rayJobInfo", "endTime"))
    stopped_at = parse_time(dig(metadata, "annotations", STOPPED_ANNOTATION))
    return JobState(
        job_id=name_of(rayjob),
        name=dig(metadata, "annotations", NAME_ANNOTATION) or name_of(rayjob),
        address=address,
        namespace=metadata.get("namespace"),
        cluster=state.get("rayClusterName") or facts.existing_cluster,
        submission_id=state.get("jobId") or None,
        entrypoint=mask_text(shown_command(spec.get("entrypoint") or ""), secrets),
        phase=phase,
        reason=reason,
        message=message,
        started_at=parse_time(metadata.get("creationTimestamp")),
        ended_at=(ended_at or stopped_at) if phase.is_final else None,
        exit_code={Phase.SUCCEEDED: 0, Phase.FAILED: exit_code}.get(phase),
        attempts=attempts,
        raw=raw,
        seen_at=now,
        ray_state=RayState(state["jobStatus"]) if state.get("jobStatus") else None,
        has_runner=has_runner(spec.get("entrypoint") or ""),
        rayjob=facts,
        sweep=sweep_facts(spec.get("entrypoint") or ""),
        checkpoints=_checkpoint_home(rayjob),
    )


def _checkpoint_home(rayjob: Json) -> CheckpointHome | None:
    if (volume := annotation(rayjob, CHECKPOINTS_ANNOTATION)) is None:
        return None
    return CheckpointHome(on_volume(volume, secret_name_of(rayjob)) if volume else None)


def _attempts(rayjob: Json) -> int:
    is_last_counted = dig(rayjob, "status", "jobDeploymentStatus") == "Failed"
    return max(int(dig(rayjob, "status", "failed") or 0) + (not is_last_counted), 1)


def recorded_outcome(rayjob: Json) -> Json | None:
    try:
        return dict(json.loads(annotation(rayjob, OUTCOME_ANNOTATION) or ""))
    except (ValueError, TypeError):
        return None


def _with_recorded_outcome(rayjob: Json) -> Json:
    """The RayJob as it would be, had nothing come between its job's end and KubeRay's."""
    outcome, state = recorded_outcome(rayjob), rayjob.get("status") or {}
    if outcome is None:
        return rayjob
    is_same_end = all(state.get(key) == outcome.get(key) for key in ("jobId", "jobStatus"))
    is_undisturbed = state.get("jobDeploymentStatus") in {"Running", "Complete"}
    if is_same_end and (is_undisturbed or state.get("reason") == "AppFailed"):
        return rayjob
    end = "Failed" if outcome.get("jobStatus") == "FAILED" else "Complete"
    return {**rayjob, "status": {**state, **outcome, "jobDeploymentStatus": end, "reason": None}}


def _facts(rayjob: Json) -> RayJobFacts:
    spec, state = rayjob.get("spec") or {}, rayjob.get("status") or {}
    return RayJobFacts(
        uid=rayjob["metadata"].get("uid", ""),
        deployment=Deployment(state.get("jobDeploymentStatus") or ""),
        mode=SubmissionMode(spec.get("submissionMode") or SubmissionMode.K8S_JOB),
        queue=dig(rayjob, "metadata", "labels", QUEUE_LABEL),
        existing_cluster=dig(spec, "clusterSelector", CLUSTER_LABEL),
        shuts_down=bool(spec.get("shutdownAfterJobFinishes")),
        ttl_seconds=as_submitted.ttl_of(rayjob),
        deadline_seconds=as_submitted.deadline_of(rayjob),
        has_submitter_failed=state.get("reason") in _SUBMITTER_REASONS
        and state.get("jobStatus") != "SUCCEEDED"
        and not is_ended_by_us(rayjob),
        may_still_run=_may_still_run(rayjob),
        admitted_at=parse_time(state.get("startTime")),
        reached_ray_at=parse_time(dig(state, "rayJobInfo", "startTime")),
    )


def has_retries_left(rayjob: Json) -> bool:
    return (dig(rayjob, "status", "failed") or 0) < (dig(rayjob, "spec", "backoffLimit") or 0)


def deadline_passed(seconds: int) -> str:
    return f"Its deadline of {format_duration(timedelta(seconds=seconds))} passed."


def is_ended_by_us(rayjob: Json) -> bool:
    return any(annotation(rayjob, key) for key in (LOST_ANNOTATION, STOPPED_ANNOTATION))


def _may_still_run(rayjob: Json) -> bool:
    spec, state = rayjob.get("spec") or {}, rayjob.get("status") or {}
    has_given_up = state.get("jobDeploymentStatus") == "Failed" and not is_ended_by_us(rayjob)
    is_removed = spec.get("shutdownAfterJobFinishes") and not as_submitted.ttl_of(rayjob)
    stays = bool(spec.get("clusterSelector")) or not is_removed
    return has_given_up and stays and state.get("jobStatus", "") in {"", "PENDING", "RUNNING"}


def _lost(rayjob: Json, cause: str) -> tuple[Phase, str]:
    if has_retries_left(rayjob):
        return Phase.STARTING, f"{cause} KubeRay tries again once the submitter pod has given up."
    return Phase.LOST, f"{cause} KubeRay has not noticed. Delete the job to free what it holds."


def _was_stopped_at_its_deadline(rayjob: Json) -> bool:
    began, ended = (
        parse_time(dig(rayjob, "metadata", "creationTimestamp")),
        parse_time(dig(rayjob, "status", "rayJobInfo", "endTime")),
    )
    seconds = as_submitted.deadline_of(rayjob)
    if not (seconds and began and ended and submitter_pod.is_stamped(rayjob)):
        return False
    return ended >= began + timedelta(seconds=seconds) + _DEADLINE_SLACK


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
        case _, "SUCCEEDED":
            return _RAY_PHASES["SUCCEEDED"]
        case "Failed", _ if annotation(rayjob, STOPPED_ANNOTATION):
            return _RAY_PHASES["STOPPED"]
        case "Running" | "Complete", "STOPPED" if _was_stopped_at_its_deadline(rayjob):
            return Phase.FAILED, deadline_passed(as_submitted.deadline_of(rayjob) or 0)
        case ("Failed", _) | ("Complete", "FAILED"):
            return Phase.FAILED, _failure(rayjob, message, exit_code)
        case "Complete", _:
            return _RAY_PHASES["STOPPED" if job == "STOPPED" else "SUCCEEDED"]
        case _ if dig(rayjob, "metadata", "annotations", STOPPED_ANNOTATION):
            if deployment == "Suspended" or (is_held and not deployment):
                return _RAY_PHASES["STOPPED"]
            if existing:
                return Phase.STOPPING, "The RayJob is being deleted."
            return Phase.STOPPING, "KubeRay is removing the cluster."
        case "Running", "STOPPED":
            return _RAY_PHASES["STOPPED"]
        case "Running", "FAILED" if not has_retries_left(rayjob):
            return Phase.FAILED, failure_reason(message, exit_code, spec.get("entrypoint", ""))
        case _ if existing and spec.get("suspend") and not deployment:
            return Phase.STARTING, (
                "It is suspended, as Kueue does in a namespace with a queue named default, and "
                "KubeRay never runs such a job on an existing cluster. Stop it, and run it again."
            )
        case _ if is_held and queue:
            return Phase.QUEUED, f"Waiting in the queue {queue}."
        case "Suspending", _:
            return Phase.STOPPING, "Suspending: KubeRay is removing the cluster."
        case "Suspended", _ if spec.get("suspend"):
            start = (
                "its checkpoint" if annotation(rayjob, CHECKPOINTS_ANNOTATION) else "the beginning"
            )
            return Phase.SUSPENDED, f"Suspended. Resuming starts it again from {start}."
        case "", _ if not state.get("startTime"):
            return Phase.STARTING, _awaiting_operator(rayjob, now)
        case "", _ if state.get("failed"):
            return Phase.STARTING, _RETRYING
        case "Suspended" | "", _:
            return Phase.STARTING, f"The queue {queue} has admitted it." if queue else "Resuming."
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
        case ("Retrying", _) | ("Running", "FAILED"):
            return Phase.STARTING, _RETRYING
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
            cause = _deadline(rayjob)
        case "AppFailed" | None | "":
            cause = failure_reason(message, exit_code, rayjob["spec"].get("entrypoint", ""))
        case other:
            cause = _KUBERAYS_REASONS.get(other) or f"KubeRay reports {other}: {shorten(message)}"
    we_stop_it = is_ours(rayjob) and state.get("reason") == "DeadlineExceeded"
    if _may_still_run(rayjob) and state.get("jobStatus") and not we_stop_it:
        return f"{cause} If its driver still runs, deleting the job ends that."
    return cause


def _deadline(rayjob: Json) -> str:
    seconds, asked = (
        dig(rayjob, "spec", "activeDeadlineSeconds") or 0,
        as_submitted.deadline_of(rayjob),
    )
    is_interactive = dig(rayjob, "spec", "submissionMode") == "InteractiveMode"
    if is_interactive and seconds != asked and not dig(rayjob, "status", "jobStatus"):
        return "The kernel that was to upload its files ended before the job could start."
    return deadline_passed(seconds)


def _awaiting_operator(rayjob: Json, now: datetime) -> str:
    created = parse_time(rayjob["metadata"].get("creationTimestamp"))
    is_late = created and now - created > _OPERATOR_TIMEOUT
    hint = " It is slow to answer: ask an administrator whether it runs." if is_late else ""
    return f"Waiting for the KubeRay operator.{hint}"
