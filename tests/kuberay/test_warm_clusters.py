"""A cluster that stays for further jobs, with its real idle timer on a real Ray."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import requests

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from tests.support.files import write_files
from tests.support.jobs import own_output, python, running, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.kube_fixtures import documented_rules
from tests.support.waiting import wait_until

WARM = rw.ClusterSpec(idle_minutes=20)
BRIEF = rw.ClusterSpec(idle_minutes="2s")
TRUE = rw.JobSpec("true")


def described(kube):
    return loop.run(kube._async.warm_clusters())


def state_of(objects, number=-1):
    return objects.list("RayJob")[number].get("status", {}).get("jobDeploymentStatus")


@pytest.fixture
def queued(operator):
    operator.objects.create("LocalQueue", "default", spec={})
    operator.kueue.has_quota = False
    return operator


@pytest.mark.extended
def test_later_jobs_go_to_it_from_any_kernel_and_the_terminal(kube, operator, tmp_path):
    write_files(tmp_path, {"word": "first\n", "job.yaml": "version: 1\nentrypoint: echo third"})
    spec = rw.JobSpec("cat word", working_dir=tmp_path)
    with operator.paused:
        first = kube.submit(spec, cluster=WARM)
        write_files(tmp_path, {"word": "second\n"})
    cluster = first.wait(60).cluster
    assert own_output(first.logs()) == "first\n"

    new_kernel()
    second = rw.KubeRayClient().submit(spec, cluster=rw.ClusterSpec(idle_minutes="20m"))
    assert (second.wait(60).cluster, own_output(second.logs())) == (cluster, "second\n")
    command = ["submit", tmp_path / "job.yaml", "--keep-warm", "20m"]
    program = Path(sys.executable).with_name("rayjob-widgets")
    third = subprocess.check_output([program, *command], text=True).strip()
    assert kube.job(third).wait(60).cluster == cluster
    assert [job.id for job in kube.jobs()] == [third, second.id, first.id]
    assert kube.job(first.id).status().started_at == first.status().started_at
    again = kube.job(first.id).resubmit()
    assert (again.wait(60).cluster, own_output(again.logs())) == (cluster, "first\n")
    assert len(operator.objects.list("RayJob")) == 1


@pytest.mark.extended
def test_it_ends_with_no_kernel_and_says_how_its_jobs_ended(kube, operator, puppet):
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster=BRIEF)
    head = operator.clusters.heads[running(job).cluster]
    request = {"entrypoint": "sleep 5", "submission_id": f"other-{job.id}"}
    requests.post(
        f"{head.address}/api/jobs/", json=request, headers=head.upstream_headers
    ).raise_for_status()
    new_kernel()
    puppet.end(3)
    wait_until(lambda: not operator.objects.list("RayCluster"))
    [rayjob] = operator.objects.list("RayJob")
    assert state_of(operator.objects) == "Complete"
    assert f'"other-{job.id}","SUCCEEDED"' in rayjob["status"]["message"]
    status = kube.job(job.id).status()
    assert (status.phase, status.exit_code) == (rw.Phase.FAILED, 3)
    assert "Its warm cluster has since ended" in status.reason


@pytest.mark.extended
def test_a_submit_that_races_its_end_gets_a_new_cluster(kube, operator):
    first = kube.submit(TRUE, cluster=BRIEF).wait(60).cluster
    operator.rayjobs.is_behind = True
    timer = operator.objects.list("RayJob")[0]["status"]["jobId"]
    wait_until(lambda: operator.clusters.heads[first].job_info(timer)["end_time"])
    late = kube.submit(TRUE, cluster=BRIEF)
    operator.rayjobs.is_behind = False
    assert late.wait(60).phase is rw.Phase.SUCCEEDED
    assert late.status().cluster != first


@pytest.mark.extended
def test_a_preemption_ends_its_jobs_and_brings_back_no_cluster(kube, queued, puppet):
    queued.kueue.has_quota = True
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster=WARM)
    running(job)
    queued.kueue.has_quota = False
    status = job.wait(60)
    assert status.phase is rw.Phase.FAILED
    assert status.reason.startswith("Its warm cluster was preempted. A job of higher priority")
    assert queued.objects.list("Workload")[0]["spec"]["active"] is False
    queued.kueue.has_quota = True
    puppet.end()
    assert job.resubmit().wait(60).phase is rw.Phase.SUCCEEDED


@pytest.mark.extended
def test_a_preemption_with_no_kernel_leaves_no_idle_cluster(kube, queued, puppet):
    queued.kueue.has_quota = True
    running(job := kube.submit(rw.JobSpec(puppet.entrypoint), cluster=WARM))
    new_kernel()
    queued.kueue.has_quota = False
    wait_until(lambda: state_of(queued.objects) == "Suspended")
    queued.kueue.has_quota = True
    wait_until(lambda: state_of(queued.objects) == "Complete")
    wait_until(lambda: not queued.objects.list("RayCluster"))
    assert "Its warm cluster was preempted." in kube.job(job.id).wait(30).reason


@pytest.mark.extended
def test_it_gets_more_time_and_is_ended_with_its_outputs_saved(kube, operator, puppet, tmp_path):
    write = python("open('model.bin', 'wb').write(bytes(11 * 10**6))")
    done = kube.submit(rw.JobSpec(write, outputs=["model.bin"]), cluster=WARM)
    cluster = done.wait(60).cluster
    [before] = wait_until(lambda: [warm for warm in described(kube) if warm.ends_at])
    assert before.size == "3 CPUs, 12Gi of memory"
    assert abs(before.ends_at - done.status().ended_at - timedelta(minutes=20)).seconds < 10
    loop.run(loop.call(kube._async.warm_cluster, before.name).extend(3600))
    [after] = described(kube)
    assert (after.ends_at - before.ends_at).seconds in range(3600, 3603)
    assert after.limit_at - before.limit_at == timedelta(hours=1)

    with pytest.raises(rw.InvalidInputError, match="Needs 1 GPU where the cluster has none"):
        kube.submit(rw.JobSpec("true", num_gpus=1), cluster=before.name)
    spec = rw.JobSpec(f"echo half > half.txt; {puppet.entrypoint}", outputs=["half.txt"])
    busy = kube.submit(spec, cluster=before.name, deadline_seconds="2d")
    puppet.say("so far\n")
    wait_for_output(busy, "so far")
    [warm] = wait_until(lambda: [warm for warm in described(kube) if warm.jobs == (busy.id,)])
    assert warm.limit_at > busy.status().started_at + timedelta(days=2)
    kube.end_warm_cluster(cluster)
    status = busy.wait(60)
    assert (status.phase, status.reason) == ("STOPPED", "Its warm cluster was ended on request.")
    wait_until(lambda: not operator.objects.list("RayCluster"))
    new_kernel()
    assert kube.job(busy.id).logs().endswith("so far\n")
    assert (kube.job(busy.id).download(tmp_path) / "half.txt").read_text() == "half\n"
    assert (kube.job(done.id).download(tmp_path) / "model.bin").stat().st_size == 11 * 10**6
    assert kube.submit(TRUE, cluster=before.name).wait(60).cluster not in {cluster, None}


@pytest.mark.extended
def test_the_clusters_secrets_are_masked_and_a_lost_head_is_named(kube, operator, puppet):
    cluster = rw.ClusterSpec(idle_minutes=5, image="ray:2.61.0", env={"A_TOKEN": "planted-word"})
    failed = kube.submit(rw.JobSpec("echo planted-$(echo word); exit 1"), cluster=cluster)
    status = failed.wait(60)
    assert "planted-word" not in f"{status} {status.message} {failed.logs()}"
    assert "planted-word" not in str(operator.objects.list("RayJob"))
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster=cluster)
    operator.restart_head(running(job).cluster)
    assert "head" in job.wait(60).reason
    wait_until(lambda: not operator.objects.list("RayCluster"))


def test_kernels_that_submit_at_once_make_one_and_see_the_wait(kube, queued, plane):
    clients = [rw.KubeRayClient(token=lambda: plane.tokens["scientist"]) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda client: client.submit(TRUE, cluster=WARM), clients))
    assert len(queued.objects.list("RayJob")) == 1
    wait_until(lambda: "once other jobs free 2 CPUs" in jobs[0].status().reason)
    assert jobs[0].status().phase is rw.Phase.QUEUED
    assert jobs[0].status().reason.endswith("until the job starts: it sends the job.")
    assert {job.id for job in kube.jobs()} == {job.id for job in jobs}
    assert sorted(described(kube)[0].jobs) == sorted(job.id for job in jobs)
    assert jobs[0].logs() == ""

    for job in jobs:
        assert queued.objects.list("Workload")[0]["spec"].get("active", True)
        kube.job(job.id).stop()
        assert job.wait(30).phase is rw.Phase.STOPPED
    assert queued.objects.list("Workload")[0]["spec"]["active"] is False
    assert described(kube) == []
    jobs[0].delete()
    assert len(kube.jobs()) == 2


def test_another_user_spec_or_queue_gets_a_cluster_of_its_own(kube, queued, plane):
    queued.objects.create("LocalQueue", "gpu", spec={})
    admin = rw.KubeRayClient(token=plane.tokens["admin"])
    kube.submit(TRUE, cluster=WARM)
    kube.submit(TRUE, cluster=WARM, queue="default", deadline_seconds=60)
    kube.submit(TRUE, cluster=WARM, queue="gpu")
    kube.submit(TRUE, cluster=rw.ClusterSpec(idle_minutes=20, workers=2))
    admin.submit(TRUE, cluster=WARM)
    assert (len(described(kube)), len(described(admin))) == (3, 1)


def test_a_kernel_that_ends_first_takes_its_cluster_out_of_the_queue(kube, queued):
    job = kube.submit(TRUE, cluster=WARM)
    wait_until(lambda: queued.objects.list("Workload"))
    new_kernel()
    status = kube.job(job.id).status()
    assert status.phase is rw.Phase.FAILED
    assert status.reason.startswith("The kernel that was to send it ended")
    assert queued.objects.list("Workload")[0]["spec"]["active"] is False


def test_the_job_of_a_killed_kernel_is_lost(kube, queued, monkeypatch):
    code = (
        "import os, rayjob_widgets as rw; cluster = rw.ClusterSpec(idle_minutes=20); "
        "print(rw.KubeRayClient().submit(rw.JobSpec('true'), cluster=cluster).id, flush=True); "
        "os._exit(0)"
    )
    job = kube.job(subprocess.check_output([sys.executable, "-c", code], text=True).strip())
    assert job.status().reason.endswith("The kernel that submitted it must stay.")
    monkeypatch.setattr("rayjob_widgets.backends.kuberay.warm.tickets._LEASE", timedelta())
    assert job.wait(30).phase is rw.Phase.LOST
    assert described(kube) == []


def test_with_no_way_to_its_dashboard_nothing_is_made(bare_objects, kubeconfig):
    bare_objects.allow("scientist", documented_rules()[0])
    with pytest.raises(rw.UnreachableError, match="no way from here"):
        rw.KubeRayClient().submit(TRUE, cluster=WARM)
    assert bare_objects.list("RayJob") == rw.history() == []


def test_in_a_pod_the_least_role_is_enough(bare_objects, kubeconfig, queued, monkeypatch):
    bare_objects.allow("scientist", documented_rules()[0])
    kube = rw.KubeRayClient()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    job = kube.submit(TRUE, cluster=WARM)
    assert job.status().phase is rw.Phase.QUEUED
    kube.end_warm_cluster(described(kube)[0].name)
    assert job.wait(30).phase is rw.Phase.STOPPED
    assert bare_objects.list("RayJob") == []


@pytest.mark.parametrize("option", [{"ttl_seconds": 60}, {"retries": 1}])
def test_what_it_cannot_do_is_refused(kube, option):
    with pytest.raises(rw.InvalidInputError, match="does not apply to a warm cluster"):
        kube.submit(TRUE, cluster=WARM, **option)


@pytest.mark.extended
def test_its_end_stops_a_sweep_with_its_trials(kube, operator):
    spec = rw.JobSpec("sleep {seconds}", params={"seconds": 1})
    sweep = kube.submit_sweep(spec, {"seconds": [600, 601]}, max_parallel=1, cluster=WARM)
    wait_until(lambda: sweep.jobs[0].status().phase is rw.Phase.RUNNING)
    kube.end_warm_cluster(sweep)
    wait_until(lambda: not operator.objects.list("RayCluster"))
    assert sweep.wait(30).reason == "Its warm cluster was ended on request."
    assert [job.status().phase for job in sweep.jobs] == [rw.Phase.STOPPED] * 2


def test_it_is_ended_by_a_job_that_still_waits(kube, queued):
    job = kube.submit(TRUE, cluster=WARM)
    with pytest.raises(rw.InvalidInputError, match=r"no warm cluster.* You have: warm-"):
        kube.end_warm_cluster(job.status().cluster)
    kube.end_warm_cluster(job)
    assert job.wait(60).phase is rw.Phase.STOPPED
    assert described(kube) == []
