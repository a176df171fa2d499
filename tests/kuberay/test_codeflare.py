"""A CodeFlare notebook, with its import changed."""

import time

import pytest

import rayjob_widgets as rw
from rayjob_widgets.codeflare import ClusterConfiguration, ManagedClusterConfig, RayJob
from rayjob_widgets.codeflare import CodeflareRayJobStatus as State
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.proxy import always
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


def test_a_job_with_its_own_cluster(objects, kubeconfig, operator, puppet, capsys):
    config = ManagedClusterConfig(num_workers=2, worker_memory_limits=4, head_cpu_requests="500m")
    job = RayJob("mnist", puppet.entrypoint, cluster_config=config, runtime_env={"env_vars": {}})
    assert job.status() == (State.UNKNOWN, False)
    assert job.submit() == "mnist"
    [workers] = objects.get("RayJob", "mnist")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    resources = workers["template"]["spec"]["containers"][0]["resources"]
    assert (workers["replicas"], resources["requests"]["memory"]) == (2, "2G")
    assert resources["limits"]["memory"] == "4G"

    wait_until(lambda: job.status(print_to_console=False) == (State.RUNNING, False))
    job.stop()
    wait_until(lambda: job.status(False) == (State.SUSPENDED, False))
    puppet.end()
    job.resubmit()
    job.job.wait(60)
    capsys.readouterr()
    assert job.status() == (State.COMPLETE, True)
    assert capsys.readouterr().out.startswith("SUCCEEDED  mnist")
    assert (job.delete(), job.delete()) == (True, False)
    assert job.status() == (State.UNKNOWN, False)


def test_a_lone_script_is_sent_and_an_ended_job_runs_again(
    objects, kubeconfig, operator, tmp_path, monkeypatch
):
    operator.add_cluster("main")
    files = {"src/a.py": "import os; print(os.listdir())", "unsent.txt": ""}
    monkeypatch.chdir(write_files(tmp_path, files))
    job = RayJob(job_name="a", entrypoint="python src/a.py", cluster_name="main")
    job.submit()
    first = job.job.wait(60)
    job.resubmit()
    assert job.job.wait(60).submission_id != first.submission_id
    assert own_output(job.job.logs()) == "['src']\n"


def test_an_earlier_job_of_the_same_name_does_not_count(objects, kubeconfig):
    def new_job():
        return RayJob("same", "true", cluster_config=ClusterConfiguration())

    first = new_job()
    first.submit()
    end = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "own"}
    objects.set_status("RayJob", "same", **end)
    assert (first.status(), first.cluster_name) == ((State.COMPLETE, True), "own")
    objects.delete("RayJob", "same")
    assert first.status() == new_job().status() == (State.UNKNOWN, False)
    new_job().submit()
    assert first.status() == (State.STARTING, False)


def test_a_job_that_went_to_the_dashboard_is_not_mistaken_for_none(kubeconfig, objects, operator):
    objects.create("LocalQueue", "default", spec={})
    head = operator.add_cluster("main")
    job = RayJob("direct", "sleep 600", cluster_name="main")
    job.submit()
    with pytest.raises(rw.DuplicateJobError, match="The cluster main already has"):
        job.submit()
    # A RayJob's time is in whole seconds, and the namesake is to be the later run.
    started_at = job.job.status().started_at.timestamp()
    wait_until(lambda: time.time() > started_at + 1)
    with operator.paused:
        namesake = RayJob("direct", "true", cluster_config=ClusterConfiguration())
        namesake.submit()
        assert (namesake.delete(), namesake.status()) == (True, (State.UNKNOWN, False))

    head.fault = always(503)
    for call in (job.status, RayJob("direct", "true", cluster_name="main").delete):
        with pytest.raises(rw.UnreachableError):
            call()
    assert RayJob("unsent", "true", cluster_name="main").status() == (State.UNKNOWN, False)
    objects.delete("RayCluster", "main")
    wait_until(lambda: not operator.clusters.heads)
    operator.add_cluster("main")
    wait_until(lambda: job.status(False) == (State.FAILED, False))
    assert job.job.status().reason == "Its cluster main was deleted."


@pytest.mark.parametrize("field", ["enable_gcs_ft", "write_to_file", "appwrapper"])
def test_a_field_that_cannot_be_honoured_is_named(kubeconfig, field):
    with pytest.raises(rw.InvalidInputError, match=f"cannot have {field}"):
        RayJob("a", "true", cluster_config=ClusterConfiguration(**{field: True}))


def test_bad_arguments_are_refused():
    with pytest.raises(rw.InvalidInputError, match="either cluster_name"):
        RayJob("a", "true")
    with pytest.raises(rw.InvalidInputError, match="at most 47"):
        RayJob("a" * 48, "true", cluster_name="main")
