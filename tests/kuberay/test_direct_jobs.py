"""Jobs on an existing cluster, where a queue named `default` would block their RayJobs."""

import shutil

import pytest

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.kernels import new_kernel
from tests.support.waiting import collect

pytestmark = pytest.mark.extended


def add_default_queue(operator):
    operator.objects.create("LocalQueue", "default", spec={})


@pytest.mark.parametrize("kueue", ["refuses", "suspends"])
def test_it_is_listed_and_found_from_another_machine(kube, operator, webhook, home, kueue):
    if kueue == "refuses":
        webhook.old_namespaces.add(kube.namespace)
    add_default_queue(operator)
    operator.add_cluster("main")
    operator.add_cluster("other")
    kube.dashboard("main").submit(rw.JobSpec("true")).wait(60)
    job = kube.submit(rw.JobSpec("echo direct"), cluster="main")
    assert job.wait(60).phase is rw.Phase.SUCCEEDED
    assert operator.objects.list("RayJob") == []

    new_kernel()
    for folder in home.iterdir():
        shutil.rmtree(folder)
    found = kube.job(job.id)
    assert (found.status().cluster, found.status().namespace) == ("main", kube.namespace)
    assert own_output(found.logs()) == "direct\n"
    assert [listed.id for listed in kube.jobs()] == [job.id]


def test_without_a_way_to_the_dashboard_it_is_refused(kube, operator):
    add_default_queue(operator)
    operator.clusters.makes_routes = False
    operator.add_cluster("main")
    with pytest.raises(rw.UnreachableError, match=r"Kueue blocks RayJobs.*on a new cluster"):
        kube.submit(rw.JobSpec("true"), cluster="main")
    assert kube.jobs() == []


def test_its_deadline_holds(kube, operator, puppet):
    add_default_queue(operator)
    operator.add_cluster("main")
    status = kube.submit(rw.JobSpec(puppet.entrypoint), cluster="main", deadline_seconds=2).wait(60)
    assert (status.phase, status.reason) == (rw.Phase.FAILED, "Its deadline of 2s passed.")
    assert status.entrypoint == puppet.entrypoint


def test_a_rayjob_that_kueue_has_blocked_runs_again_with_its_files(kube, operator, home, tmp_path):
    operator.add_cluster("main")
    write_files(tmp_path, {"file": "sent\n"})
    with operator.paused:
        stuck = kube.submit(rw.JobSpec("cat file", working_dir=tmp_path), cluster="main")
        operator.objects.patch("RayJob", stuck.id, spec={"suspend": True})
        assert "a queue named default" in stuck.status().reason
    add_default_queue(operator)
    new_kernel()
    shutil.rmtree(home / "data")
    assert own_output(collect(kube.job(stuck.id).resubmit().tail())) == "sent\n"
