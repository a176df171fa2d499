"""What happens to a RayJob after its job's end can neither undo nor repeat that job."""

import signal
import time
from datetime import datetime

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.manifest import cluster_hold
from rayjob_widgets.client.tracking import job_tracker
from tests.support.jobs import own_output, running
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

OUTPUTS = "head -c 3000000 /dev/zero > $RAYJOB_OUTPUT_DIR/large; echo 1 > $RAYJOB_OUTPUT_DIR/small"


class Run:
    """A job in a queue, which runs until its puppet ends."""

    def __init__(self, kube, operator, puppet, folder):
        self.objects, self._operator, self._counter = operator.objects, operator, folder / "runs"
        self.objects.create("LocalQueue", "default", spec={})
        command = f"echo run >> {self._counter}; {OUTPUTS}; {puppet.entrypoint}"
        self.job = kube.submit(rw.JobSpec(command))
        running(self.job)
        self.id, self.submitter = self.job.id, operator.submitters.process(self.job.id)

    @property
    def count(self):
        return self._counter.read_text().count("run")

    def wait_for(self, **fields):
        wait_until(lambda: fields.items() <= self.objects.get("RayJob", self.id)["status"].items())

    def preempt(self):
        self._operator.kueue.has_quota = False
        self.wait_for(jobDeploymentStatus="Suspended")

    def pass_deadline(self):
        self.objects.patch("RayJob", self.id, spec={"activeDeadlineSeconds": 1})

    def wait_until_out_of_the_queue(self):
        wait_until(lambda: self.objects.list("Workload")[0]["spec"].get("active") is False)


@pytest.fixture
def run(kube, operator, puppet, tmp_path):
    return Run(kube, operator, puppet, tmp_path)


def test_the_wait_for_a_kernel_comes_after_the_end(run, kube, operator, puppet, tmp_path):
    new_kernel()
    puppet.end()
    run.wait_for(jobDeploymentStatus="Complete")
    with operator.paused:  # So that the wait cannot run out.
        spec = run.objects.get("RayJob", run.id)["spec"]
        assert spec["ttlSecondsAfterFinished"] == cluster_hold.GRACE_SECONDS
        operator.kueue.has_quota = False
        run.pass_deadline()
        job = kube.job(run.id)
        assert (job.download(tmp_path / "out") / "large").stat().st_size == 3_000_000
    wait_until(lambda: not operator.clusters.heads)
    run.wait_for(jobDeploymentStatus="Complete")
    assert run.objects.get("RayJob", run.id)["spec"]["ttlSecondsAfterFinished"] == 0
    assert (job.status().phase, run.count) == (rw.Phase.SUCCEEDED, 1)
    copy = run.objects.get("RayJob", job.resubmit().id)["spec"]
    assert copy["ttlSecondsAfterFinished"] == cluster_hold.GRACE_SECONDS


@pytest.mark.parametrize(("code", "phase"), [(0, rw.Phase.SUCCEEDED), (3, rw.Phase.FAILED)])
def test_a_preemption_after_the_end(run, kube, puppet, code, phase):
    run.submitter.send_signal(signal.SIGSTOP)
    puppet.end(code)
    assert run.job.wait(60).phase is phase
    run.preempt()
    run.wait_until_out_of_the_queue()
    new_kernel()
    [job] = kube.jobs()
    assert (job.status().phase, job.status().exit_code) == (phase, code)
    job.delete()
    assert run.objects.list("RayJob") == []


def test_a_preemption_after_the_kernel_has_left(run, kube, operator, puppet):
    run.submitter.send_signal(signal.SIGSTOP)
    puppet.end()
    run.job.wait(60)
    new_kernel()
    run.preempt()
    operator.kueue.has_quota = True
    run.wait_for(jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    assert (kube.job(run.id).status().phase, run.count) == (rw.Phase.SUCCEEDED, 1)


def test_a_preemption_before_kuberay_has_seen_the_success(run, operator, puppet):
    operator.rayjobs.is_behind = True
    with operator.paused:
        puppet.end()
        run.submitter.wait(60)
        run.objects.patch("RayJob", run.id, spec={"suspend": True})
        wait_until(lambda: run.job.status().phase is rw.Phase.SUCCEEDED)
        operator.kueue.has_quota = False
    run.wait_until_out_of_the_queue()


def test_an_exit_with_0_that_a_preemption_caused_is_no_success(run, operator, puppet):
    pod = operator.submitters.running_pod(run.id)
    with operator.paused:
        run.objects.delete("Pod", pod, grace_seconds=30)
        run.submitter.terminate()
        puppet.end()
        run.submitter.wait(60)
        run.objects.patch("RayJob", run.id, spec={"suspend": True})
        wait_until(lambda: run.job.status().phase is not rw.Phase.RUNNING)
        assert run.job.status().phase is rw.Phase.QUEUED


def test_a_deadline_before_kuberay_has_seen_the_success(run, kube, operator, puppet):
    new_kernel()
    operator.rayjobs.is_behind = True
    puppet.end()
    run.submitter.wait(60)
    run.pass_deadline()
    run.wait_for(jobDeploymentStatus="Failed", jobStatus="RUNNING")
    job = kube.job(run.id)
    assert (job.wait(60).phase, job.wait().reason) == ("SUCCEEDED", "The entrypoint finished.")
    assert (job.files().keys(), job.wait().attempts) == ({"small", "large"}, 1)


@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_deadline_at_which_kueue_deletes_the_submitter(run, kube, operator, puppet, ends_in_time):
    new_kernel()
    run.objects.patch("RayJob", run.id, spec={"ttlSecondsAfterFinished": 600})
    state = run.objects.get("RayJob", run.id)["status"]
    head = operator.clusters.heads[state["rayClusterName"]]

    def succeed():
        puppet.end()
        wait_until(lambda: head.job_info(state["jobId"])["status"] == "SUCCEEDED")

    operator.rayjobs.is_behind = True
    run.submitter.send_signal(signal.SIGSTOP)
    if ends_in_time:
        succeed()
    run.pass_deadline()
    wait_until(lambda: operator.submitters.outcome(run.id) == "Suspended")
    run.submitter.kill()
    wait_until(lambda: not any("ray-job-submitter" in str(p) for p in run.objects.list("Pod")))
    if not ends_in_time:
        failed_at = datetime.fromisoformat(run.objects.get("RayJob", run.id)["status"]["endTime"])
        wait_until(lambda: time.time() > failed_at.timestamp() + 1)
        succeed()
    assert kube.job(run.id).wait(60).phase == ("SUCCEEDED" if ends_in_time else "FAILED")


def test_a_preempted_attempt_keeps_its_last_lines(
    kube, operator, kubelet, puppet, tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(job_tracker, "_VISIT_SECONDS", 600)
    run = Run(kube, operator, puppet, tmp_path)
    run.job.logs()
    pod_log = kubelet.log_path(run.objects.name, operator.submitters.running_pod(run.id))
    puppet.say("the last line\n")
    wait_until(lambda: "the last line" in pod_log.read_text())
    run.preempt()
    assert run.submitter.wait(60) == 1  # It was not killed.
    wait_until(lambda: run.objects.list("Pod") == [])
    assert own_output(run.job.logs()).startswith("the last line\n")


@pytest.mark.parametrize("fate", ["deleted", "suspended"])
def test_a_cluster_that_went_is_not_taken_for_a_refusal(
    run, kube, operator, puppet, tmp_path, fate
):
    name = run.job.status().cluster
    new_kernel()
    puppet.end()
    run.wait_for(jobDeploymentStatus="Complete")
    with operator.paused:
        kube.dashboard(name)
        operator.clusters.heads[name].tokens = {"what still answers there wants another"}
        if fate == "deleted":
            run.objects.delete("RayCluster", name)
        else:
            run.objects.patch("RayCluster", name, spec={"suspend": True})
        with pytest.raises(
            rw.RayJobError, match=r"fetch large\. The job's cluster or node is gone"
        ):
            kube.job(run.id).download(tmp_path / "out")
