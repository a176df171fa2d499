"""Reads a job's output from its submitter pod, which outlives the cluster."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.backends.kuberay.api.kube_api import (
    KubeApi,
    NoSuchObjectError,
    RefusedObjectError,
)
from rayjob_widgets.backends.kuberay.api.objects import Json, created_at, dig, name_of, parse_time
from rayjob_widgets.backends.kuberay.logs import pod_results
from rayjob_widgets.backends.kuberay.manifest.submitter_pod import SUBMITTER
from rayjob_widgets.backends.kuberay.memory import ReportedEnd
from rayjob_widgets.backends.kuberay.status import cluster_health, wait_reason
from rayjob_widgets.model.errors import LogGoneError, UnauthorizedError
from rayjob_widgets.model.state import Deployment, JobState, RayState, SubmissionMode
from rayjob_widgets.remote.submitter import BANNER, OUTCOME, RESULTS_START
from rayjob_widgets.tracing import ignoring

# What Ray's own command prints before a job's output.
_RAY_BANNER = re.compile(
    rb"Tailing logs until the job exits.*\n|\A(?:.*\n){0,3}.*Job submission server address.*\n"
    rb"(?![\s\S]*submitted successfully)"
)
_BANNER_BYTES = 16 * 1024
_NO_RESULTS = "No submitter pod has the job's results."


@asynccontextmanager
async def open_log(api: KubeApi, status: JobState, *, follow: bool) -> AsyncIterator[FallbackLog]:
    try:
        pod, start = await _pod_with_output(api, status)
        query, skipped, is_ours = (
            {"container": SUBMITTER},
            _banner_length(start),
            start.startswith(BANNER),
        )
        if skipped is None and len(start) < _BANNER_BYTES and not status.phase.is_final:
            raise LogGoneError("The submitter pod has printed none of the job's output yet.")
        # Ray can report the job's end before the submitter has printed all of its output.
        is_finishing = _has_ended_on_ray(status) and status.rayjob.deployment is Deployment.RUNNING
        if (follow or is_finishing) and skipped is not None:
            query["follow"] = "true"
        async with api.open("GET", api.pod_log_route(pod, query)) as response:
            chunks = _after(skipped or 0, pod_results.before_results(response.content.iter_any()))
            yield FallbackLog(
                f"the submitter pod {pod}", chunks, is_whole=skipped is not None, is_exact=is_ours
            )
    except NoSuchObjectError:
        raise LogGoneError("The submitter pod is gone.") from None
    except UnauthorizedError:
        raise LogGoneError("You may not read the submitter pod's log.") from None


async def carried_files(api: KubeApi, status: JobState) -> dict[str, bytes]:
    if not _has_ended_on_ray(status):
        raise LogGoneError(_NO_RESULTS)
    _, printed = await _printed_results(api, status)
    return pod_results.files_in(printed)


def log_in(end: ReportedEnd) -> FallbackLog:
    async def chunks() -> AsyncIterator[bytes]:
        yield end.printed.removeprefix(BANNER).partition(RESULTS_START)[0]

    is_whole = end.printed.startswith(BANNER)
    return FallbackLog(f"the submitter pod {end.pod}", chunks(), is_whole=is_whole, is_exact=True)


async def reported_end(api: KubeApi, status: JobState) -> ReportedEnd:
    """How and when Ray ended an attempt, if that was before its pods were told to go.

    Many scripts exit with 0 when they are interrupted. This waits while the pod runs.
    """
    pod, printed = await _printed_results(api, status)
    files = pod_results.files_in(printed)
    try:
        outcome = json.loads(files[OUTCOME])
        ended_at = datetime.fromtimestamp(outcome["end_time"] // 1000, UTC)
        state = RayState(outcome["status"])
        is_late = outcome["end_time"] >= (outcome.get("sigterm_time") or float("inf"))
    except (LookupError, ValueError, TypeError):
        raise LogGoneError("The submitter pod reports no end.") from None
    # Kubernetes counts in whole seconds, but its signal can come late.
    if killed_at := parse_time(dig(pod, "metadata", "deletionTimestamp")):
        grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds") or 0)
        is_late = is_late or ended_at > killed_at - grace
    if is_late:
        raise LogGoneError("The job ended only once its cluster was being removed.")
    return ReportedEnd(state, ended_at, name_of(pod), printed)


def _has_ended_on_ray(status: JobState) -> bool:
    return bool(status.ray_state and status.ray_state.is_final)


async def _printed_results(api: KubeApi, status: JobState) -> tuple[Json, bytes]:
    query = {"container": SUBMITTER, "tailLines": str(pod_results.TAIL_LINES), "follow": "true"}
    with ignoring(NoSuchObjectError, RefusedObjectError, UnauthorizedError):
        for pod in (await _pods(api, status))[:1]:
            async with api.open("GET", api.pod_log_route(name_of(pod), query)) as response:
                return pod, await pod_results.through_results(response.content.iter_any())
    raise LogGoneError(_NO_RESULTS)


async def _pod_with_output(api: KubeApi, status: JobState) -> tuple[str, bytes]:
    """Returns the name of the pod that has the job's output, and the start of its log.

    A Job makes another pod when one fails. That prints the whole log again if it still finds
    the job, and else none of it.
    """
    starts = {}
    for pod in map(name_of, await _pods(api, status)):
        query = {"container": SUBMITTER, "limitBytes": str(_BANNER_BYTES)}
        with ignoring(NoSuchObjectError, RefusedObjectError):  # An evicted pod has no log.
            async with api.open("GET", api.pod_log_route(pod, query)) as response:
                starts[pod] = start = await response.read()
            if (skipped := _banner_length(start)) is not None and len(start) > skipped:
                return pod, start
    if not starts:
        raise LogGoneError("No submitter pod has a copy.")
    return starts.popitem()


async def _pods(api: KubeApi, status: JobState) -> list[Json]:
    """Returns the pods that may have this attempt's output, newest first."""
    match status.rayjob.mode:
        case SubmissionMode.K8S_JOB:
            pods = await wait_reason.submitter_pods(api, status)
        case SubmissionMode.SIDECAR:
            pods = await cluster_health.head_pods(api, status.cluster)
        case _:
            pods = []
    return [
        pod
        for pod in sorted(pods, key=created_at)[::-1]
        if dig(pod, "status", "phase") not in {None, "Pending"} and _is_of_attempt(pod, status)
    ]


def _is_of_attempt(pod: Json, status: JobState) -> bool:
    """Whether the pod is this attempt's. An earlier attempt's pod may still be terminating."""
    variables = dig(pod, "spec", "containers", 0, "env") or []
    ids = [
        variable.get("value")
        for variable in variables
        if variable["name"] == "RAY_JOB_SUBMISSION_ID"
    ]
    if ids and status.rayjob.mode is SubmissionMode.K8S_JOB:
        return status.submission_id in ids
    return not dig(pod, "metadata", "deletionTimestamp")


def _banner_length(start: bytes) -> int | None:
    if start.startswith(BANNER):
        return len(BANNER)
    return banner.end() if (banner := _RAY_BANNER.search(start)) else None


async def _after(count: int, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        if rest := chunk[count:]:
            yield rest
        count = max(count - len(chunk), 0)
