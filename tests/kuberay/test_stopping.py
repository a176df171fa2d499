"""A stop is as mild as it can be, and each question says what will happen."""

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from tests.support.jobs import running
from tests.support.kube_fixtures import documented_rules
from tests.support.proxy import always
from tests.support.waiting import wait_until


def question(job):
    return loop.call(lambda: job._async.stop_warning)


def test_a_second_stop_keeps_the_rayjob(kube, operator, puppet):
    operator.add_cluster("main")
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster="main")
    running(job)
    assert "has not taken the stop after 20 s, its RayJob is deleted" in question(job)
    with operator.paused:
        job.stop()
        job.stop()
    assert job.wait(30).reason == "Stopped on request."
    assert operator.objects.get("RayJob", job.id)


def test_a_stop_outlasts_a_passing_503(kube, operator, puppet):
    head = operator.add_cluster("main")
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster="main")
    running(job)
    head.fault = always(503)
    job.stop()
    assert "If it has not after 20 s, its RayJob is deleted" in job.status().reason
    head.fault = None
    assert job.wait(30).reason == "Stopped on request."
    assert operator.objects.get("RayJob", job.id)


def test_a_kept_cluster_stays_after_a_stop_and_is_shown_until_the_delete(kube, operator, puppet):
    job = kube.submit(rw.JobSpec(puppet.entrypoint), ttl_seconds=600)
    name = running(job).cluster
    assert f"The cluster {name} is kept for 10m" in question(job)
    job.stop()
    assert job.wait(30).phase is rw.Phase.STOPPED
    held = loop.run(job._async.held_cluster())
    assert held.startswith(f"Its cluster {name} still holds 3 CPU, 12Gi of memory until ")
    job.delete()
    wait_until(lambda: operator.objects.list("RayCluster") == [])


def test_a_cluster_that_is_gone_is_not_promised_or_waited_for(kube, objects):
    job = kube.submit(rw.JobSpec("true"), retries=1, ttl_seconds=600)
    state = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": "gone"}
    objects.set_status("RayJob", job.id, **state, jobId="id")
    assert job.status().reason.startswith("Its cluster gone was deleted. KubeRay tries again")
    assert "kept" not in question(job)
    job.stop()
    assert objects.get("RayJob", job.id)["spec"]["suspend"]


def test_a_queued_job_stops_without_the_right_to_its_workload(
    bare_objects, kubeconfig, operator, puppet
):
    bare_objects.allow("scientist", documented_rules()[0])
    bare_objects.create("LocalQueue", "default", spec={})
    operator.clusters.makes_routes = False
    job = rw.KubeRayClient().submit(rw.JobSpec(puppet.entrypoint))
    running(job)
    job.stop()
    assert job.wait(30).reason == "Stopped on request."
    wait_until(lambda: bare_objects.list("RayCluster") == [])
    assert bare_objects.get("RayJob", job.id)
