"""Logs, attempts, stops and large folders, under the operators' stand-in."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.submit import delivery
from tests.support.jobs import numbered, own_output, python, running, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.kubelet import NODE
from tests.support.proxy import always
from tests.support.waiting import Tail, collect, wait_until

pytestmark = pytest.mark.extended


def test_the_log_moves_to_the_pod_and_then_to_the_saved_copy(kube, operator, puppet):
    job = kube.submit(rw.JobSpec(puppet.entrypoint))
    puppet.say(numbered(0, 100) + "bar\r\n")
    wait_for_output(job, "bar")
    cluster = job.status().cluster
    new_kernel()  # So that nobody reads the end while the cluster still has it.

    puppet.say(numbered(100, 200))
    puppet.end()
    wait_until(lambda: cluster not in operator.clusters.heads)
    whole = numbered(0, 100) + "bar\r\n" + numbered(100, 200)
    assert own_output(kube.job(job.id).logs()) == whole

    operator.objects.delete("RayJob", job.id)
    assert own_output(kube.job(job.id).logs()) == whole


def test_with_no_way_to_the_dashboard_the_pod_is_followed_and_an_overdue_stop_deletes(
    kube, operator, puppet, monkeypatch
):
    monkeypatch.setattr(stopping, "OVERDUE_SECONDS", 2)
    operator.clusters.makes_routes = False
    operator.add_cluster("main")
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster="main")
    with Tail(job) as tail:
        for word in ("first\n", "second\n"):
            puppet.say(word)
            wait_until(lambda word=word: word in own_output(tail.text))
        job.stop()
        assert job.wait(30).reason == "Stopped on request, by deleting the RayJob."
    assert operator.objects.list("RayJob") == []
    assert own_output(job.logs()).startswith("first\nsecond\n")


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("Job 'x' submitted\nTailing logs until the job exits (disable):\none\n", "one\n"),
        (
            "late\n",
            "\n[rayjob_widgets: Output is missing here: Kubernetes kept only the end.]\nlate\n",
        ),
    ],
)
def test_the_log_of_another_tools_rayjob(kube, objects, kubelet, printed, expected):
    state = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "gone"}
    objects.create("RayJob", "theirs", spec={"entrypoint": "x"}, status={**state, "jobId": "id"})
    pod = {"nodeName": NODE, "containers": [{"name": "ray-job-submitter", "image": "ray"}]}
    labels = {"batch.kubernetes.io/job-name": "theirs"}
    objects.create("Pod", "theirs-1", labels=labels, spec=pod, status={"phase": "Succeeded"})
    kubelet.log_path(objects.name, "theirs-1").write_text(printed)
    assert kube.job("theirs").logs() == expected


def test_a_retry_is_a_marked_attempt(kube, operator, tmp_path):
    flag = tmp_path / "failed"
    code = f"""
        import os, time
        print("attempt", 1 + os.path.exists({str(flag)!r}), flush=True)
        if not os.path.exists({str(flag)!r}):
            while not os.path.exists({str(flag)!r}):
                time.sleep(0.05)
            raise SystemExit(1)
    """
    job = kube.submit(rw.JobSpec(python(code)), retries=1)
    with Tail(job) as tail:
        wait_until(lambda: "attempt 1\n" in tail.text)
        flag.touch()
        first, marker, second = filter(None, own_output(tail.result()).splitlines())
    assert (first, second) == ("attempt 1", "attempt 2")
    assert "A new attempt starts here" in marker
    assert (job.wait().phase, job.wait().attempts) == (rw.Phase.SUCCEEDED, 2)


def test_a_preempted_job_is_queued_and_runs_again(kube, operator, puppet):
    operator.objects.create("LocalQueue", "default", spec={})
    job = kube.submit(rw.JobSpec(puppet.entrypoint))
    puppet.say("work\n")
    wait_for_output(job, "work\n")
    before = running(job)
    operator.kueue.has_quota = False
    wait_until(lambda: not job.status().cluster)
    assert job.status().phase is rw.Phase.QUEUED
    operator.kueue.has_quota = True
    assert running(job).cluster != before.cluster
    puppet.end()
    log = own_output(collect(job.tail()))
    assert (log.count("work\n"), log.count("A new attempt")) == (2, 1)


def test_suspend_saves_the_log_and_resume_runs_again(kube, operator, puppet, cache):
    job = kube.submit(rw.JobSpec(f"echo before && {puppet.entrypoint}"))
    status = running(job)
    wait_for_output(kube.dashboard(status.cluster).job(status.submission_id), "before\n")
    job.suspend()
    wait_until(lambda: job.status().phase is rw.Phase.SUSPENDED)
    wait_until(lambda: not operator.clusters.heads)
    assert own_output(job.logs()) == "before\n"
    puppet.end()
    job.resume()
    assert job.wait(60).phase is rw.Phase.SUCCEEDED
    with pytest.raises(rw.RayJobError, match="has ended"):
        job.resume()


def test_a_deadline_ends_a_job_even_on_a_shared_cluster(kube, operator, puppet, client):
    operator.add_cluster("main")
    status = kube.submit(rw.JobSpec(puppet.entrypoint), cluster="main", deadline_seconds=4).wait(30)
    assert (status.phase, status.reason) == (rw.Phase.FAILED, "Its deadline of 4s passed.")
    wait_until(
        lambda: (
            status.submission_id in {j.id for j in client.jobs() if j.status().phase == "STOPPED"}
        )
    )


def test_a_refused_submitter_says_why(kube, operator):
    operator.add_cluster("main").fault = always(401)
    status = kube.submit(rw.JobSpec("true"), cluster="main").wait(30)
    assert status.reason.startswith("The submitter pod failed. Ray's dashboard: HTTP Error 401")


def test_a_large_folder_goes_to_an_existing_clusters_dashboard(kube, operator, large_folder):
    operator.add_cluster("main")
    job = kube.submit(rw.JobSpec("wc -c < data", working_dir=large_folder), cluster="main")
    assert own_output(collect(job.tail())) == "5000000\n"
    assert operator.objects.list("Secret") == []


def test_a_large_folder_is_handed_to_a_new_cluster(kube, operator, large_folder):
    spec = rw.JobSpec(
        "wc -c < data; echo $MY_TOKEN", working_dir=large_folder, env={"MY_TOKEN": "planted"}
    )
    with pytest.raises(rw.InvalidInputError, match="cannot retry"):
        kube.submit(spec, retries=1)
    operator.objects.create("LocalQueue", "default", spec={})
    operator.kueue.has_quota = False
    job = kube.submit(spec)
    assert "Keep this kernel running" in job.status().reason
    sent = operator.objects.get("RayJob", job.id)["spec"]
    assert (sent["submissionMode"], sent["activeDeadlineSeconds"]) == ("InteractiveMode", 1800)
    operator.kueue.has_quota = True
    job._async.binding._bound[0].backend.memory.secrets.clear()  # As in a new kernel.
    assert own_output(collect(job.tail())) == "5000000\n*******\n"
    assert "activeDeadlineSeconds" not in operator.objects.get("RayJob", job.id)["spec"]
    wait_until(lambda: not operator.clusters.heads)
    last = operator.objects.get("RayJob", job.id)["spec"]
    assert (sent["ttlSecondsAfterFinished"], last["ttlSecondsAfterFinished"]) == (30, 0)


def test_a_deferred_upload_that_fails_leaves_nothing(kube, operator, large_folder, monkeypatch):
    monkeypatch.setattr(delivery, "DASHBOARD_TIMEOUT_SECONDS", 0)
    operator.clusters.makes_routes = False
    status = kube.submit(rw.JobSpec("true", working_dir=large_folder)).wait(60)
    assert status.phase is rw.Phase.FAILED
    assert "so the RayJob was deleted. The dashboard of" in status.reason
    assert operator.objects.list("RayJob") == []
