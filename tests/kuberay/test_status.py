"""Phases and reasons, with each state written by hand to a real API server."""

import asyncio
import json
from contextlib import aclosing
from datetime import UTC, datetime

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.backend import KubeRayBackend
from rayjob_widgets.backends.kuberay.status.rayjob_status import status_of
from rayjob_widgets.client import loop
from tests.support.kube_fixtures import documented_rules
from tests.support.operators.kueue import NO_QUOTA, QUEUE_LABEL
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

POD = {"containers": [{"name": "ray", "image": "registry.example.com/ray:nope"}]}


@pytest.mark.parametrize(
    ("deployment", "job", "settings", "phase"),
    [
        (None, None, {}, "STARTING"),
        ("", "", {}, "STARTING"),
        ("", "", {"suspend": True, "queue": "q"}, "QUEUED"),
        ("Initializing", "", {}, "STARTING"),
        ("Waiting", "", {"submissionMode": "InteractiveMode"}, "STARTING"),
        ("Running", "", {}, "STARTING"),
        ("Running", "PENDING", {}, "STARTING"),
        ("Running", "RUNNING", {}, "RUNNING"),
        ("Running", "SUCCEEDED", {}, "SUCCEEDED"),
        ("Running", "STOPPED", {}, "STOPPED"),
        ("Running", "FAILED", {}, "FAILED"),
        ("Running", "FAILED", {"backoffLimit": 1}, "STARTING"),
        ("Running", "PONDERING", {}, "UNKNOWN"),
        ("Retrying", "FAILED", {}, "STARTING"),
        ("Suspending", "RUNNING", {"suspend": True}, "STOPPING"),
        ("Suspending", "STOPPED", {"suspend": True, "queue": "q"}, "QUEUED"),
        ("Suspended", "", {"suspend": True}, "SUSPENDED"),
        ("Suspended", "", {}, "STARTING"),
        ("Suspended", "STOPPED", {"suspend": True, "queue": "q"}, "QUEUED"),
        ("Complete", "SUCCEEDED", {}, "SUCCEEDED"),
        ("Complete", "STOPPED", {}, "STOPPED"),
        ("Complete", "FAILED", {}, "FAILED"),
        ("Failed", "RUNNING", {}, "FAILED"),
        ("Failed", "", {}, "FAILED"),
        ("ValidationFailed", "", {}, "FAILED"),
        ("Hibernating", "", {}, "UNKNOWN"),
    ],
)
def test_the_phase_comes_from_both_fields(deployment, job, settings, phase):
    metadata = {"name": "a", "labels": {QUEUE_LABEL: settings.get("queue")}}
    state = None if deployment is None else {"jobDeploymentStatus": deployment, "jobStatus": job}
    status = status_of(
        {"metadata": metadata, "spec": settings, "status": state}, "here", datetime.now(UTC)
    )
    assert status.phase == phase
    assert status.reason
    assert status.raw.get("jobStatus") == (job or None)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("JobDeploymentStatusTransitionGracePeriodExceeded", "did not see Ray and the submitter"),
        ("JobStatusCheckTimeoutExceeded", "dashboard stopped answering"),
        ("NextYears", "KubeRay reports NextYears: its message"),
    ],
)
def test_kuberays_failures_are_put_in_words(code, words):
    state = {"jobDeploymentStatus": "Failed", "reason": code, "message": "its message"}
    rayjob = {"metadata": {"name": "a"}, "status": state}
    assert words in status_of(rayjob, "here", datetime.now(UTC)).reason


def test_another_tools_secrets_are_masked():
    spec = {"entrypoint": "run planted-key", "runtimeEnvYAML": "env_vars: {API_KEY: planted-key}"}
    state = {"jobDeploymentStatus": "Failed", "message": "bad planted-key"}
    status = status_of(
        {"metadata": {"name": "a"}, "spec": spec, "status": state}, "here", datetime.now(UTC)
    )
    assert "planted" not in f"{status} {status.message}"


@pytest.fixture
def starting(kube, objects):
    job = kube.submit(rw.JobSpec("true", name="My run"))
    state = {"jobDeploymentStatus": "Initializing", "rayClusterName": "own", "jobId": "ray-id"}
    objects.set_status("RayJob", job.id, **state)
    return job


def test_the_card(starting, objects):
    card = str(starting.status())
    for part in ("STARTING", starting.id, "My run", "ray-id", "own", objects.name, "Duration"):
        assert part in card
    assert card.splitlines()[-1].split() == ["Attempts", "1"]


def waiting(reason, **more):
    return {"containerStatuses": [{**POD["containers"][0], "state": {"waiting": reason}, **more}]}


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (
            {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/3 nodes"}]},
            "The head pod cannot be scheduled: 0/3 nodes.",
        ),
        (
            waiting({"reason": "ImagePullBackOff"}),
            "The head pod cannot pull the image registry.example.com/ray:nope.",
        ),
        (
            waiting(
                {"reason": "CrashLoopBackOff"},
                lastState={"terminated": {"reason": "OOMKilled", "exitCode": 137}},
            ),
            "The head pod keeps crashing (OOMKilled, exit code 137).",
        ),
        (
            waiting({"reason": "CreateContainerConfigError", "message": 'secret "x" not found'}),
            'The head pod cannot start: secret "x" not found.',
        ),
    ],
)
def test_a_pods_trouble_is_the_reason(starting, objects, state, reason):
    labels = {"ray.io/cluster": "own", "ray.io/node-type": "head"}
    objects.create("Pod", "head", labels=labels, spec=POD, status=state)
    assert starting.status().reason.startswith(reason)


def add_warning(objects, subject, reason, message):
    subject = {**subject, "namespace": objects.name}
    objects.create(
        "Event", "warning", involvedObject=subject, type="Warning", reason=reason, message=message
    )


def test_a_pod_that_cannot_be_made_is_the_reason(starting, objects):
    objects.create(
        "Pod", "head", labels={"ray.io/cluster": "own"}, spec=POD, status={"phase": "Running"}
    )
    add_warning(objects, {"name": "own"}, "FailedToCreateWorkerPod", "exceeded quota: cpu")
    assert starting.status().reason == "Starting the cluster. exceeded quota: cpu."


def test_the_validation_event_of_kuberay_1_4_ends_the_wait(kube, objects):
    job = kube.submit(rw.JobSpec("true"))
    assert job.status().reason == "Waiting for the KubeRay operator."
    add_warning(objects, {"uid": job.status().raw["uid"]}, "InvalidRayJobSpec", "a bad spec")
    assert job.wait(30).reason == "KubeRay will never run this RayJob: a bad spec. Delete it."
    job.delete()


def test_without_rights_the_reason_says_what_is_hidden(bare_objects, kubeconfig):
    bare_objects.allow("scientist", documented_rules()[0][:2])
    job = rw.KubeRayClient().submit(rw.JobSpec("true"))
    bare_objects.set_status(
        "RayJob", job.id, jobDeploymentStatus="Initializing", rayClusterName="c"
    )
    assert "You may not read pods or events" in job.status().reason


def test_kueues_message_is_the_reason_and_a_queued_job_stops(kube, objects, operator):
    objects.create("LocalQueue", "default", spec={})
    operator.kueue.has_quota = False
    job = kube.submit(rw.JobSpec("true"))
    wait_until(lambda: job.status().raw.get("jobDeploymentStatus") == "Suspended")
    status = job.status()
    assert (
        status.reason == "Waiting in the queue default. It can start once other jobs free 2 CPUs."
    )
    assert (status.phase, status.message) == ("QUEUED", f"{NO_QUOTA}.")
    with pytest.raises(rw.RayJobError, match="outside a queue"):
        job.suspend()
    job.stop()
    assert job.wait(30).phase is rw.Phase.STOPPED
    assert objects.list("Workload")[0]["spec"]["active"] is False


def test_a_job_that_kueue_cannot_take_or_gives_up_on(kube, objects):
    objects.create("LocalQueue", "default", spec={})
    job = kube.submit(rw.JobSpec("true"))
    uid = objects.patch("RayJob", job.id, spec={"suspend": True})["metadata"]["uid"]
    add_warning(objects, {"uid": uid}, "ErrWorkloadCompose", 'priority "hihg" not found')
    assert job.status().reason.endswith('priority "hihg" not found.')
    end = {"conditions": [{"type": "Finished", "status": "True", "message": "a conflict"}]}
    objects.create("Workload", "its", labels={"kueue.x-k8s.io/job-uid": uid}, status=end)
    assert job.wait(30).reason == "Kueue has given up on this job: a conflict. Delete it."


def test_the_watch_reports_an_end_without_polling(starting, objects, monkeypatch):
    monkeypatch.setattr(KubeRayBackend, "poll_seconds", 4000)
    waiter = loop.start(starting._async.wait(60))
    for state in ("Running", "Complete"):
        objects.set_status("RayJob", starting.id, jobDeploymentStatus=state)
        wait_until(
            lambda state=state: starting._async.status.raw.get("jobDeploymentStatus") == state
        )
    assert waiter.result().phase is rw.Phase.SUCCEEDED


def test_the_watch_survives_an_expired_version_and_a_dropped_connection():
    def event(kind, **body):
        return web.Response(text=json.dumps({"type": kind, "object": body}) + "\n")

    async def answer(request):
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": f"list {len(server.seen)}"}})
        match len(server.seen):
            case 3:
                return event("ERROR", code=410)
            case 5:
                return web.Response(text='{"type": "MODIFIED", "obj')
        return event("MODIFIED", metadata={"resourceVersion": "event"})

    async def five_changes(api):
        async with asyncio.timeout(30), aclosing(api.watch("rayjobs")) as changes:
            for _ in range(5):
                await anext(changes)

    with Proxy() as server:
        server.fault = answer
        loop.run(
            five_changes(
                rw.KubeRayClient("a", server=server.address, token="t")._async.target.endpoint.api
            )
        )
    versions = [seen.query.get("resourceVersion") for seen in server.seen]
    assert versions == [None, "list 1", "event", None, "list 4", None, "list 6"]


def test_a_deleted_rayjob_is_lost_even_if_its_name_is_taken_again(kube, objects):
    spec = rw.JobSpec("true", submission_id="same")
    first = kube.submit(spec)
    objects.delete("RayJob", "same")
    second = kube.submit(spec)
    assert (first.wait(30).phase, second.status().phase) == (rw.Phase.LOST, rw.Phase.STARTING)
    first.delete()
    assert objects.get("RayJob", "same")
