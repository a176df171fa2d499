"""A job that waits says whether to wait, and what to do if not."""

import logging
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.spec.cluster.placement import Placement
from tests.kuberay.test_new_cluster import pods_in, wait_for_reason
from tests.support.kernels import new_kernel
from tests.support.kube_fixtures import documented_rules
from tests.support.operators.kueue import QUEUE_LABEL
from tests.support.profiles import GPU_TOLERATION, add_profile
from tests.support.waiting import wait_until

TRUE = rw.JobSpec("true")
TWO_GPUS = rw.ClusterSpec(accelerators={"nvidia.com/gpu": 2})
ALLOWS_ONE = (
    "couldn't assign flavors to pod set workers: insufficient quota for nvidia.com/gpu in flavor "
    "a100, previously considered podsets requests (0) + current podset request (2) > maximum "
    "capacity (1)"
)


def run_with(job, remedy):
    again = AsyncRerun(job._async).submit_variant(Variant(remedy=remedy), Feedback())
    return loop.run(again).status.job_id


@pytest.fixture
def full(operator):
    for queue, source in {"gpu": "small", "same": "small", "large": "large"}.items():
        operator.objects.create("LocalQueue", queue, spec={"clusterQueue": source})
    operator.kueue.has_quota = False
    return operator


def test_a_job_that_can_never_start_is_fitted_and_the_next_is_warned_of(kube, full, caplog):
    full.kueue.message = ALLOWS_ONE
    job = kube.submit(TRUE, cluster=TWO_GPUS, queue="gpu")
    words = "can never start in the queue gpu: it needs 2 GPUs, and the queue allows 1."
    wait_for_reason(job, words)
    assert job.status().message == f"{ALLOWS_ONE}."
    smaller, elsewhere = job._async.status.remedies
    assert [smaller.label, elsewhere.label] == [
        "Ask for 1 worker with 1 GPU",
        "Use the queue large",
    ]

    _, worker = pods_in(full.objects.get("RayJob", run_with(job, smaller)))
    assert worker["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    moved = full.objects.get("RayJob", run_with(job, elsewhere))
    assert moved["metadata"]["labels"][QUEUE_LABEL] == "large"

    new_kernel()
    with caplog.at_level(logging.WARNING):
        kube.submit(TRUE, queue="gpu")
        assert words not in caplog.text
        kube.submit(TRUE, cluster=TWO_GPUS, queue="gpu")
        assert words in caplog.text


def test_a_limit_that_has_been_raised_is_warned_of_once(kube, full, caplog):
    full.kueue.message = ALLOWS_ONE
    wait_for_reason(job := kube.submit(TRUE, cluster=TWO_GPUS, queue="gpu"), "never start")
    job.stop()
    job.wait(30)
    full.kueue.message = "insufficient unused quota for nvidia.com/gpu in flavor a, 1 more needed"
    for _ in range(2):
        wait_for_reason(kube.submit(TRUE, cluster=TWO_GPUS, queue="gpu"), "other jobs free 1 GPU")
    assert caplog.text.count("can never start") == 1


@pytest.mark.parametrize(("gpus", "possible"), [(1, [True, True]), (2, [False, True])])
def test_a_remedy_that_would_be_refused_is_not_offered(kube, full, gpus, possible):
    full.kueue.message = ALLOWS_ONE
    job = kube.submit(rw.JobSpec("true", num_gpus=gpus), cluster=TWO_GPUS, queue="gpu")
    wait_for_reason(job, "never start")
    variants = [Variant(remedy=remedy) for remedy in job._async.status.remedies]
    assert [loop.run(AsyncRerun(job._async).is_possible(each)) for each in variants] == possible


def test_a_queue_that_is_held_leads_to_another(kube, full):
    full.kueue.message = "ClusterQueue small is inactive"
    wait_for_reason(job := kube.submit(TRUE, queue="gpu"), "The queue gpu takes no jobs")
    assert [remedy.queue for remedy in job._async.status.remedies] == ["large"]


@pytest.mark.parametrize(
    ("has_rights", "words"), [(True, "stays in the list"), (False, "its RayJob is deleted")]
)
def test_the_stop_question_says_what_will_happen(bare_objects, kubeconfig, full, has_rights, words):
    least, extras = documented_rules()
    bare_objects.allow("scientist", least + extras * has_rights)
    job = rw.KubeRayClient().submit(TRUE, queue="gpu")
    wait_until(lambda: job.status().raw.get("jobDeploymentStatus") == "Suspended")
    assert words in loop.call(lambda: job._async.stop_warning)
    job.stop()
    assert job.wait(30).phase is rw.Phase.STOPPED
    assert bool(bare_objects.list("RayJob")) is has_rights


def test_without_the_right_to_read_queues_a_dry_run_tells(bare_objects, kubeconfig, caplog):
    bare_objects.allow("scientist", documented_rules()[0])
    bare_objects.create("LocalQueue", "default", spec={})
    job = rw.KubeRayClient().submit(TRUE, priority="urgent")
    assert "not queued" not in caplog.text
    assert job.status().reason.startswith("Waiting in the queue default.")
    assert "the role kueue-batch-user-role" in job.status().reason


def test_no_queue_beside_one_named_default_is_that_one(kube, objects, caplog):
    objects.create("LocalQueue", "default", spec={})
    assert kube.submit(TRUE, queue="", priority="urgent").status().raw["queue"] == "default"
    assert "so this is in default" in caplog.text


def test_autoscaling_in_a_queue_is_refused_in_plain_words(kube, objects):
    objects.create("LocalQueue", "default", spec={})
    with pytest.raises(rw.InvalidInputError, match=r"^A cluster in a queue cannot autoscale"):
        kube.submit(TRUE, cluster=rw.ClusterSpec(max_workers=4))


@pytest.mark.parametrize("user", ["scientist", "admin"])
def test_a_mistyped_namespace_is_to_be_checked(plane, kubeconfig, user):
    with pytest.raises(rw.RayJobError, match=r"Check (the name of the namespace|its name)"):
        rw.KubeRayClient("taem", token=plane.tokens[user]).submit(TRUE)


def test_a_taint_with_no_name_leads_to_a_profile_or_an_administrator(kube, operator):
    operator.clusters.taint, operator.clusters.names_taints = ("nvidia.com/gpu", "present"), False
    job = kube.submit(TRUE)
    wait_for_reason(job, "ask an administrator for the taint's key")
    add_profile(operator.objects, "plain", "Plain")
    add_profile(operator.objects, "gpu", "GPU", gpus=True, node={"tolerations": [GPU_TOLERATION]})
    wait_for_reason(job, "choose a hardware profile that tolerates it")
    [remedy] = job._async.status.remedies
    assert remedy.label == "Use the profile GPU"
    assert kube.job(run_with(job, remedy)).wait(60).phase is rw.Phase.SUCCEEDED


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (
            "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found",
            "The head pod waits for the claim models, which has no volume yet.",
        ),
        (
            "0/6 nodes are available: 1 Insufficient cpu, 2 Insufficient nvidia.com/gpu, 3 node(s) "
            "didn't match Pod's node affinity/selector. preemption: 0/6 nodes are available: 3 "
            "Insufficient cpu.",
            "The head pod has no node. The cluster has 3 without the labels that it asks for, 1 "
            "short of CPUs, 2 short of GPUs. It starts if one comes free.",
        ),
    ],
)
def test_the_schedulers_message_is_put_in_words(kube, objects, message, reason):
    size = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    objects.create("PersistentVolumeClaim", "data", spec=size, status={"phase": "Bound"})
    objects.create("PersistentVolumeClaim", "models", spec=size)
    job = kube.submit(TRUE)
    objects.set_status("RayJob", job.id, jobDeploymentStatus="Initializing", rayClusterName="own")
    volumes = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in ("data", "models")]
    objects.create(
        "Pod",
        "head",
        labels={"ray.io/cluster": "own", "ray.io/node-type": "head"},
        spec={"containers": [{"name": "ray", "image": "ray"}], "volumes": volumes},
        status={"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]},
    )
    assert job.status().reason.startswith(reason)
    assert job.status().message.startswith(message)


def test_an_existing_cluster_that_is_starting_is_waited_for(kube, operator):
    operator.objects.create("LocalQueue", "default", spec={})
    operator.clusters.stage = "ContainerCreating"
    head = {
        "rayStartParams": {},
        "template": {"spec": {"containers": [{"name": "h", "image": "r"}]}},
    }
    operator.objects.create("RayCluster", "main", spec={"headGroupSpec": head})
    wait_until(lambda: operator.objects.get("RayCluster", "main").get("status"))
    steps = []
    submit = kube._async.submit(TRUE, Path.cwd(), Feedback(steps.append), Placement("main"))
    submitting = loop.start(submit)
    wait_until(lambda: any("Waiting for the cluster main to start" in step for step in steps))
    with operator.paused:
        operator.clusters.finish_starting("main")
    assert kube.job(submitting.result(30).status.job_id).wait(60).phase is rw.Phase.SUCCEEDED
