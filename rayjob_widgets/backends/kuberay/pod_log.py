"""Reads a job's output from its submitter pod, which outlives the cluster."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.backends.kuberay import wait_reason
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.manifest import SUBMITTER
from rayjob_widgets.backends.kuberay.objects import CLUSTER_LABEL, dig, name_of, newest
from rayjob_widgets.errors import LogGoneError, UnauthorizedError
from rayjob_widgets.remote.submitter import BANNER
from rayjob_widgets.state import Deployment, JobState, SubmissionMode

# What Ray's own command prints before a job's output.
_RAY_BANNER = re.compile(
    rb"Tailing logs until the job exits.*\n|\A(?:.*\n){0,3}.*Job submission server address.*\n"
    rb"(?![\s\S]*submitted successfully)"
)
_BANNER_BYTES = 16 * 1024


@asynccontextmanager
async def open_log(api: KubeApi, status: JobState, *, follow: bool) -> AsyncIterator[FallbackLog]:
    try:
        pod = await _pod(api, status)
        query = {"container": SUBMITTER}
        route = api.pod_log_route(pod, {**query, "limitBytes": str(_BANNER_BYTES)})
        async with api.open("GET", route) as response:
            start = await response.read()
        ray_banner = _RAY_BANNER.search(start)
        is_ours = start.startswith(BANNER)
        skipped = len(BANNER) if is_ours else ray_banner.end() if ray_banner else None
        if skipped is None and len(start) < _BANNER_BYTES and not status.phase.is_final:
            raise LogGoneError("The submitter pod has printed none of the job's output yet.")
        # Ray's word that the job is over can come before the submitter has printed it all.
        is_finishing = status.phase.is_final and status.rayjob.deployment is Deployment.RUNNING
        if (follow or is_finishing) and skipped is not None:
            query["follow"] = "true"
        async with api.open("GET", api.pod_log_route(pod, query)) as response:
            chunks = _after(skipped or 0, response.content.iter_any())
            yield FallbackLog(
                f"the submitter pod {pod}", chunks, is_whole=skipped is not None, is_exact=is_ours
            )
    except NoSuchObjectError:
        raise LogGoneError("The submitter pod is gone.") from None
    except UnauthorizedError:
        raise LogGoneError("You may not read the submitter pod's log.") from None


async def _pod(api: KubeApi, status: JobState) -> str:
    match status.rayjob.mode:
        case SubmissionMode.K8S_JOB:
            pods = await wait_reason.submitter_pods(api, status)
        case SubmissionMode.SIDECAR:
            labels = f"{CLUSTER_LABEL}={status.cluster},ray.io/node-type=head"
            pods = await api.list("pods", labelSelector=labels)
        case _:
            pods = []
    # An earlier attempt's pod may still be on its way out.
    ours = [
        pod
        for pod in pods
        if dig(pod, "status", "phase") not in {None, "Pending"}
        and not dig(pod, "metadata", "deletionTimestamp")
    ]
    if (pod := newest(ours)) is None:
        raise LogGoneError("No submitter pod has a copy.")
    return name_of(pod)


async def _after(count: int, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        if rest := chunk[count:]:
            yield rest
        count = max(count - len(chunk), 0)
