"""A preemption that comes between a job's end and KubeRay's next question to Ray."""

import asyncio
import base64
import io
import json
import zipfile
from datetime import UTC, datetime

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.remote import submitter
from rayjob_widgets.spec.cluster.placement import Placement
from tests.support.virtual_time import until

GRACE_SECONDS = 30
REPORT = {"files": []}


def pod_log(**outcome):
    with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
        archive.writestr(submitter.OUTCOME, json.dumps({"status": "SUCCEEDED", **outcome}))
        archive.writestr("report.json", json.dumps(REPORT))
    results = [submitter.RESULTS_START, base64.b64encode(bundle.getvalue()), submitter.RESULTS_END]
    return b"".join([submitter.BANNER, b"the last line\n", *results])


async def preempted(world, *, ended, sigterm):
    """Both are milliseconds after the start of the second in which the pod was deleted.

    The pod's log can be read once, and then the pod is gone.
    """
    job = await world.submit("true", world.kube_client(), Placement())
    name = job.status.job_id
    attempt = world.kube.start(name).info["submission_id"]
    await job.refresh()
    second = int(world.wall_time())
    metadata = {
        "name": "pod",
        "labels": {"batch.kubernetes.io/job-name": name},
        "deletionTimestamp": datetime.fromtimestamp(second + GRACE_SECONDS, UTC).isoformat(),
        "deletionGracePeriodSeconds": GRACE_SECONDS,
    }
    container = {"env": [{"name": "RAY_JOB_SUBMISSION_ID", "value": attempt}]}
    pod = {"metadata": metadata, "spec": {"containers": [container]}}
    pods = world.kube.objects["pods"] = {"pod": {**pod, "status": {"phase": "Running"}}}
    log = pod_log(end_time=second * 1000 + ended, sigterm_time=sigterm and second * 1000 + sigterm)

    async def answer(request):
        if "/proxy/" in request.path:
            return web.Response(status=503)
        if request.method == "PATCH":
            await asyncio.sleep(1)
        if "tailLines" in request.query and pods.pop("pod", None):
            return web.Response(body=log)
        return None

    world.fault = answer
    world.kube.objects["rayjobs"][name]["spec"]["suspend"] = True
    world.kube.remove_cluster(name, jobDeploymentStatus="Suspended")
    return job


@pytest.mark.parametrize(
    ("ended", "sigterm", "phase"),
    [
        (-500, None, rw.Phase.SUCCEEDED),
        (200, None, rw.Phase.SUCCEEDED),
        (200, 700, rw.Phase.SUCCEEDED),
        (700, 200, rw.Phase.SUSPENDED),
        (1200, 1700, rw.Phase.SUSPENDED),
    ],
)
async def test_only_an_end_before_the_removal_is_a_success(world, ended, sigterm, phase):
    job = await preempted(world, ended=ended, sigterm=sigterm)
    await asyncio.sleep(10)
    assert (await job.refresh()).phase is phase


async def test_it_reads_as_a_success_while_that_is_being_recorded(world):
    job = await preempted(world, ended=-500, sigterm=None)
    await until(lambda: world.requests(method="PATCH"))
    assert (await job.refresh()).phase is rw.Phase.SUCCEEDED


async def test_its_log_and_results_outlive_the_pod(world):
    job = await preempted(world, ended=-500, sigterm=None)
    await job.wait()
    assert await job.logs() == "the last line\n"
    carried = await job._backend.logs.carried_files(job.status)
    assert json.loads(carried["report.json"]) == REPORT
