"""Clusters that vanish or forget their jobs, of which KubeRay takes no notice."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay import backend
from tests.support.jobs import own_output, running, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.proxy import always
from tests.support.waiting import Tail, wait_until

pytestmark = pytest.mark.extended


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(backend.KubeRayBackend, "poll_seconds", 0.5)


def start(kube, operator, puppet, place):
    operator.add_cluster("main")
    if "Kueue" in place:
        operator.objects.create("LocalQueue", "default", spec={})
    options = {"cluster": "main"} if "existing" in place else {"ttl_seconds": 600}
    job = kube.submit(rw.JobSpec(puppet.entrypoint), **options)
    puppet.say("work\n")
    wait_for_output(job, "work\n")
    return job, running(job).cluster


@pytest.mark.parametrize("place", ["existing", "existing, with Kueue", "own, with Kueue"])
@pytest.mark.parametrize("mishap", ["deleted", "restart"])
def test_the_job_ends_once_and_leaves_no_cluster(kube, operator, puppet, place, mishap):
    job, name = start(kube, operator, puppet, place)
    head = operator.clusters.heads[name]
    with Tail(job) as tail:
        if mishap == "deleted":
            operator.objects.delete("RayCluster", name)
        else:
            operator.restart_head(name)
        status = job.wait(30)
        assert own_output(tail.result()).startswith("work\n")
    assert status.phase in {rw.Phase.FAILED, rw.Phase.LOST}
    assert (mishap in status.reason, len(head.submissions)) == (True, 1)
    wait_until(lambda: operator.clusters.heads.keys() <= {"main"})
    new_kernel()
    found = kube.job(job.id)
    assert found.status().phase.is_final
    assert own_output(found.logs()).startswith("work\n")


def test_with_no_kernel_the_submitter_gives_up_and_says_why(kube, operator, puppet):
    job, _ = start(kube, operator, puppet, "existing")
    new_kernel()
    operator.restart_head("main")
    wait_until(lambda: operator.objects.get("RayJob", job.id)["status"].get("reason"))
    [listed] = kube.jobs()
    assert "no longer knows the job, as after a restart of its head" in listed.status().reason
    assert len(operator.clusters.heads["main"].submissions) == 1


def test_the_list_shows_a_loss_and_another_tools_rayjob_is_left_as_it_is(kube, objects):
    spec = {"entrypoint": "x", "clusterSelector": {"ray.io/cluster": "gone"}}
    state = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": "gone"}
    theirs = objects.create("RayJob", "theirs", spec=spec, status={**state, "jobId": "id"})
    [job] = kube.jobs()
    assert job._async.status.phase is rw.Phase.LOST
    assert job.wait(30).reason.startswith("Its cluster gone was deleted.")
    assert objects.get("RayJob", "theirs") == theirs
    job.delete()
    assert objects.list("RayJob") == []


def test_a_log_that_streams_from_the_pod_ends_with_the_cluster(kube, operator, puppet):
    operator.clusters.makes_routes = False
    job, name = start(kube, operator, puppet, "existing")
    with Tail(job) as tail:
        puppet.say("more\n")
        wait_until(lambda: "more\n" in tail.text)
        operator.objects.delete("RayCluster", name)
        assert own_output(tail.result()) == "work\nmore\n"


def test_a_head_that_is_only_out_of_reach_loses_nothing(kube, operator, puppet):
    job, name = start(kube, operator, puppet, "own")
    head = operator.clusters.heads[name]
    head.fault = always(503)
    assert [job.status().phase for _ in range(3)] == [rw.Phase.RUNNING] * 3
    head.fault = None
    puppet.end()
    assert job.wait(30).phase is rw.Phase.SUCCEEDED


def test_a_job_that_waits_for_a_deleted_cluster_ends(kube, operator):
    operator.add_cluster("main")
    with operator.paused:
        job = kube.submit(rw.JobSpec("true"), cluster="main")
        operator.objects.delete("RayCluster", "main")
    assert job.wait(30).reason == "Its cluster main was deleted. Run the job again."
