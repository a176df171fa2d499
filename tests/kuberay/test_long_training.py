"""Inputs, checkpoints and preemption, for RayJobs. A folder of this machine is their volume."""

from dataclasses import replace

import pytest

import rayjob_widgets as rw
from tests.support.jobs import checkpoint_of, resumable_spec, wait_for_checkpoint, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def volume(tmp_path):
    return tmp_path / "volume"


@pytest.fixture
def mounting(volume, operator):
    operator.objects.create("LocalQueue", "default", spec={})
    operator.objects.create("PersistentVolumeClaim", "work", spec=CLAIM)
    return rw.ClusterSpec(
        volumes=[{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}],
        volume_mounts=[{"name": "work", "mountPath": str(volume)}],
    )


def state_of(operator, name):
    return operator.objects.get("RayJob", name)["status"]["jobDeploymentStatus"]


def preempt(operator, name):
    """With no kernel. The quota comes back at once, while the old pods may still be saving."""
    new_kernel()
    operator.kueue.has_quota = False
    wait_until(lambda: state_of(operator, name) == "Suspended")
    operator.kueue.has_quota = True


def test_a_preempted_job_saves_and_goes_on_from_its_volume(
    kube, operator, mounting, volume, gate, tmp_path
):
    spec = resumable_spec(tmp_path / "code", gate, env={"SAVE_SECONDS": "10"}, output_volume=volume)
    wait_for_checkpoint(job := kube.submit(spec, cluster=mounting), {"state": "2"})
    preempt(operator, job.id)
    wait_until(lambda: state_of(operator, job.id) == "Complete")
    job = kube.job(job.id)
    assert job.wait().phase is rw.Phase.SUCCEEDED
    assert "starts at 11" in job.logs()
    assert [state.read_text() for state in volume.glob("checkpoints/*/state")] == ["13"]
    wait_for_output(job.resubmit(resume=True), "starts at 14")
    wait_for_output(job.resubmit(), "starts at 0")


@pytest.mark.exhaustive
def test_a_preempted_sweep_goes_on_from_its_finished_trials(
    kube, operator, mounting, volume, gate, tmp_path
):
    command = "echo {n} >> $GATE/runs; echo loss=0.{n}; [ {n} = 1 ] || python resumable.py"
    spec = resumable_spec(tmp_path / "code", gate, command, output_volume=volume)
    sweep = kube.submit_sweep(spec, {"n": [1, 2]}, max_parallel=1, cluster=mounting)
    wait_for_checkpoint(sweep.jobs[1], {"state": "2"})
    preempt(operator, sweep.id)
    wait_until(lambda: state_of(operator, sweep.id) == "Complete")
    first, second = kube.sweep(sweep.id).jobs
    assert (first.wait().phase, second.wait().phase) == (rw.Phase.SUCCEEDED, rw.Phase.SUCCEEDED)
    assert (gate.folder / "runs").read_text().split() == ["1", "2", "2"]
    assert ("loss=0.1" in first.logs(), "starts at 11" in second.logs()) == (True, True)


def test_without_a_volume_the_kernel_carries_the_checkpoint_to_the_next_cluster(
    kube, operator, gate, tmp_path, caplog
):
    operator.objects.create("PersistentVolumeClaim", "shared", spec=CLAIM)
    (data := tmp_path / "cats.txt").write_text("cats")
    spec = resumable_spec(tmp_path / "code", gate, inputs={"data": data}, restarts=1)
    wait_for_checkpoint(job := kube.submit(spec), {"state": "2"})
    for words in (
        "a preemption removes the head",
        "the claims shared.",
        "Keep this kernel running",
    ):
        assert words in caplog.text
    job.stop()
    assert job.wait().phase is rw.Phase.STOPPED
    wait_until(lambda: not operator.clusters.heads)
    assert checkpoint_of(job) == {"state": "10"}
    assert (resumed := job.resubmit(resume=True)).wait().phase is rw.Phase.SUCCEEDED
    assert "starts at 11" in resumed.logs()

    operator.add_cluster("main")
    reader = replace(spec, entrypoint="cat data data", checkpoints=None, restarts=None)
    wait_for_output(kube.submit(reader, cluster="main"), "catscats")
