"""Deadlines beside slow and repeated submitter pods, the first release's included."""

import json
import time
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.manifest import rayjob_manifest
from rayjob_widgets.backends.kuberay.submit import deferred_upload, delivery
from tests.support.jobs import own_output, running
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

SAMPLES = Path(__file__).parents[1] / "samples/rayjob_v1"


def create_sample(objects, name, **changes):
    rayjob = json.loads((SAMPLES / f"{name}.json").read_text())
    metadata = {key: rayjob["metadata"].get(key) for key in ("labels", "annotations")}
    objects.create("RayJob", name, spec=rayjob["spec"] | changes, **metadata)


def test_after_a_deadline_the_log_is_that_of_the_first_of_three_pods(kube, operator, kubelet):
    objects, name, submitters = operator.objects, "own-cluster", operator.submitters
    objects.create("LocalQueue", "gpu", spec={})
    operator.kueue.suspends_leftovers = False
    create_sample(objects, name)
    first = wait_until(lambda: submitters.running_pod(name))
    wait_until(lambda: "started" in own_output(kubelet.log_path(objects.name, first).read_text()))
    objects.patch("RayJob", name, spec={"activeDeadlineSeconds": 1})
    wait_until(lambda: not operator.clusters.heads)
    for _ in range(3):
        pod = wait_until(lambda: submitters.running_pod(name))
        wait_until(kubelet.log_path(objects.name, pod).read_bytes)
        submitters.fail_pod(name)
        wait_until(lambda pod=pod: submitters.running_pod(name) != pod)
    wait_until(lambda: submitters.outcome(name))

    job = kube.job(name)
    assert job.status().reason == "Its deadline of 1s passed."
    assert own_output(job.logs()) == "started\n"

    operator.kueue.has_quota = False
    copy = objects.get("RayJob", job.resubmit().id)["spec"]
    assert copy["submitterConfig"] == {"backoffLimit": 0}
    assert "flavor" not in str(copy)


def test_a_pod_that_starts_after_the_deadline_submits_nothing(kube, operator):
    head = operator.add_cluster("main")
    operator.submitters.is_pulling = True
    job = kube.submit(rw.JobSpec("true"), cluster="main", deadline_seconds=3)
    wait_until(lambda: "Pulling an image can take minutes" in job.status().reason)
    assert job.wait(30).reason == "Its deadline of 3s passed."
    new_kernel()
    late = operator.objects.get("RayJob", job.id)["spec"]["submitterPodTemplate"]["spec"]
    [made_at] = (v["value"] for v in late["containers"][0]["env"] if "CREATED" in v["name"])
    wait_until(lambda: time.time() > float(made_at) + 3)
    operator.submitters.is_pulling = False
    wait_until(lambda: operator.submitters.outcome(job.id))
    assert head.submissions == []


def test_the_first_releases_late_pod_is_removed(kube, operator):
    head = operator.add_cluster("main")
    operator.submitters.is_pulling = True
    create_sample(operator.objects, "existing-cluster", activeDeadlineSeconds=2)
    job = kube.job("existing-cluster")
    assert job.wait(30).phase is rw.Phase.FAILED
    job.stop()
    assert (operator.objects.list("Job"), head.submissions) == ([], [])


def test_stop_ends_a_driver_that_started_late(kube, operator):
    head, name = operator.add_cluster("main"), "existing-cluster"
    operator.submitters.is_pulling = True
    create_sample(operator.objects, name, activeDeadlineSeconds=2)
    wait_until(lambda: operator.objects.get("RayJob", name).get("status", {}).get("reason"))
    operator.submitters.is_pulling = False
    [ray_id] = wait_until(lambda: head.submissions)
    wait_until(lambda: (head.job_info(ray_id) or {}).get("status") == "RUNNING")
    kube.job(name).stop()
    wait_until(lambda: head.job_info(ray_id)["status"] == "STOPPED")


def test_waiting_for_nodes_does_not_use_up_the_uploads_deadline(
    kube, operator, puppet, large_folder, monkeypatch
):
    for module in (rayjob_manifest, deferred_upload):
        monkeypatch.setattr(module, "UPLOAD_DEADLINE_SECONDS", 6)
    for module in (deferred_upload, delivery):
        monkeypatch.setattr(module, "RENEWAL_SECONDS", 0.5)
    operator.clusters.taint = ("provisioning", "true")
    job = kube.submit(rw.JobSpec(puppet.entrypoint, working_dir=large_folder))
    wait_until(lambda: job.status().duration.total_seconds() > 8)
    assert job.status().phase is rw.Phase.STARTING
    operator.clusters.taint = None
    operator.objects.delete("RayCluster", job.status().cluster)  # So its pods are made again.
    running(job)
