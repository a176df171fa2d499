"""The phase and reason at each step of what the real KubeRay and Kueue did."""

import asyncio
import re
from email.utils import formatdate

import pytest
from aiohttp import web

from rayjob_widgets.client.connection import connection_to
from tests.support.traces import Trace, trace_folder

# Each step is a whole phase and reason, in which * stands for any text.
NEW = "STARTING: Waiting for the KubeRay operator."
CLUSTER = "STARTING: Starting the cluster."
PULLING = (
    "STARTING: The {} pod has a node, and is being created. Pulling an image can take minutes."
)
BOOTING = "STARTING: The {} pod runs, and Ray is starting in it."
CRASH = "STARTING: The {} (Error, exit code 1). See `oc logs --previous *`."
HEAD = [CLUSTER, PULLING.format("head"), BOOTING.format("head")]
WORKER = BOOTING.format("worker")
SUBMITTING = "STARTING: Submitting the job to Ray."
SETUP = "STARTING: Setting up the job."
SUBMIT = [SUBMITTING, PULLING.format("submitter"), SUBMITTING, SETUP]
UPLOAD = [
    "STARTING: The cluster is waiting for the client that made this RayJob to submit.*",
    SETUP,
]
SHARED_IS_READY = "STARTING: Waiting for the cluster main."
SHARED_IS_STARTING = f"{SHARED_IS_READY} The head of the cluster main is not ready."
SHARED = [NEW, SHARED_IS_STARTING, CRASH.format("worker pod has crashed"), SHARED_IS_STARTING]
QUEUED = "QUEUED: Waiting in the queue default."
SHORT = "It can start once other jobs free {}."
NO_QUOTA = f"{QUEUED} {SHORT.format('1.1 CPUs')}"
NEVER_FITS = (
    "QUEUED: It can never start in the queue default: it needs 10 CPUs and 40Gi of memory with its "
    "head, and the queue allows 4 and 20Gi. Ask for less, or choose another queue."
)
DEACTIVATED = "QUEUED: Its Workload is deactivated, so it will not start."
EVICTED = (
    "QUEUED: A job of higher priority took its place. It is back in the queue default, and will "
    "run again from the start."
)
PREEMPTION = [EVICTED, f"{EVICTED} {SHORT.format('*')}", QUEUED]
ADMITTED = "STARTING: The queue default has admitted it."
RUNNING = "RUNNING: The entrypoint is running."
SUCCEEDED = "SUCCEEDED: The entrypoint finished."
STOPPED = "STOPPED: Stopped on request."
BAD_RATE = "FAILED: Exited with code 1: ValueError: bad learning rate"

STEPS = {
    "deadline-after-success": [QUEUED, ADMITTED, *HEAD, CLUSTER, *SUBMIT, RUNNING, SUCCEEDED],
    "existing-cluster": [*SHARED, SHARED_IS_READY, *SUBMIT, RUNNING, SUCCEEDED],
    "head-without-token": [
        *(NEW, CLUSTER, CRASH.format("head pod has crashed")),
        CRASH.format("head pod keeps crashing"),
        *("STOPPING: KubeRay is removing the cluster.", STOPPED),
    ],
    "held-for-outputs": [
        *(NEW, *HEAD, WORKER, CRASH.format("worker pod has crashed")),
        *(CLUSTER, PULLING.format("worker")),
        "STARTING: The worker pod is running its init containers, which wait for the head.",
        *(WORKER, CLUSTER, *SUBMIT, RUNNING, SUCCEEDED),
    ],
    "idle-cluster-http-mode": [
        *(QUEUED, ADMITTED, *HEAD, WORKER, CLUSTER),
        *(SUBMITTING, SETUP, RUNNING, SUCCEEDED),
    ],
    "interactive-mode": [NEW, *HEAD, CLUSTER, *UPLOAD, RUNNING, SUCCEEDED],
    "job-fails": [*SHARED, SHARED_IS_READY, *SUBMIT, RUNNING, BAD_RATE],
    "larger-than-quota": [QUEUED, NEVER_FITS, DEACTIVATED, STOPPED],
    "new-cluster": [NEW, *HEAD, WORKER, CLUSTER, *SUBMIT, RUNNING, SUCCEEDED],
    "own-head-deleted": [
        *(NEW, *HEAD, WORKER, CLUSTER, *SUBMIT, RUNNING),
        "FAILED: The head of its cluster * died or restarted. Run the job again.",
    ],
    "preempted": [
        *(QUEUED, NO_QUOTA, QUEUED, ADMITTED, *HEAD, CLUSTER, *SUBMIT, RUNNING),
        *(*PREEMPTION, ADMITTED, *HEAD, CLUSTER, *SUBMIT, RUNNING, SUCCEEDED),
    ],
    "preempted-after-success": [QUEUED, ADMITTED, *HEAD, CLUSTER, *SUBMIT, RUNNING, SUCCEEDED],
    "preempted-interactive-kuberay-1.4": [
        *(QUEUED, ADMITTED, *HEAD, CLUSTER, *UPLOAD, RUNNING),
        *(*PREEMPTION, ADMITTED, *HEAD, CLUSTER, *UPLOAD, RUNNING, SUCCEEDED),
    ],
    "retries-kuberay-1.4": [
        *(NEW, *HEAD, CLUSTER, *SUBMIT),
        "STARTING: The last attempt failed. KubeRay is starting another.",
        *(*HEAD, CLUSTER, *SUBMIT, BAD_RATE),
    ],
    "stop-on-existing-cluster": [*SHARED, SHARED_IS_READY, *SUBMIT, RUNNING, STOPPED],
    "stop-while-queued": [QUEUED, NO_QUOTA, DEACTIVATED, STOPPED],
    "stop-with-ttl": [QUEUED, ADMITTED, *HEAD, CLUSTER, *SUBMIT, RUNNING, STOPPED],
    "worker-deleted": [NEW, SHARED_IS_READY, *SUBMIT, RUNNING, "FAILED: *"],
}


async def replay(world, name):
    """The phase and reason after each change, without repeats. A list must give the same phase."""

    async def answer(request):
        if "/proxy/" in request.path:  # A trace has nothing of Ray's own.
            return web.Response(status=503)
        response = await world.kube.handle(request)
        response.headers["Date"] = formatdate(world.wall_time(), usegmt=True)
        return response

    world.fault, trace, seen = answer, Trace(name, world.kube), []
    world.epoch = trace.began_at - world.loop.time()
    backend = connection_to(world.kube_client().target.endpoint).backend
    for now in trace.steps():
        await asyncio.sleep(now - world.wall_time())
        if trace.job_id in world.kube.objects["rayjobs"]:
            status = await backend.status(trace.job_id)
            if seen[-1:] != [step := f"{status.phase}: {status.reason}"]:
                seen.append(step)
                assert [listed.phase for listed in await backend.statuses()] == [status.phase]
    return seen


def as_expected(step, patterns):
    """The pattern that fits ``step``, so that a failure shows only true differences."""
    fits = patterns and re.fullmatch(re.escape(patterns[0]).replace(r"\*", ".*"), step)
    return patterns[0] if fits else step


def test_no_trace_is_left_out():
    assert {path.stem for path in trace_folder().glob("*.jsonl")} == STEPS.keys()


@pytest.mark.parametrize("name", STEPS)
async def test_each_step(world, name):
    seen = await replay(world, name)
    assert [as_expected(step, STEPS[name][n:]) for n, step in enumerate(seen)] == STEPS[name]
