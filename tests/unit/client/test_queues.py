"""Kueue's messages, and the smaller cluster that would fit."""

from pathlib import Path

import pytest

from rayjob_widgets.backends.kuberay.queues.fitting import fit_to
from rayjob_widgets.backends.kuberay.queues.quota_message import QuotaMessage, read_quota_message
from rayjob_widgets.backends.kuberay.queues.workloads import eviction_cause
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_spec import JobSpec

GPU, GIB = "nvidia.com/gpu", 1024**3


def in_use(resource, flavor, amount):
    return f"insufficient unused quota for {resource} in flavor {flavor}, {amount} more needed"


def too_large(resource, flavor, need, most):
    return (
        f"insufficient quota for {resource} in flavor {flavor}, previously considered podsets "
        f"requests (0) + current podset request ({need}) > maximum capacity ({most})"
    )


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (
            [in_use("cpu", "a", "1100m"), in_use("memory", "a", "2Gi")],
            {"short": {"cpu": 1.1, "memory": 2 * GIB}},
        ),
        ([f"resource {GPU} unavailable in ClusterQueue"], {"limits": {GPU: 0}}),
        (
            [too_large(GPU, "a", 4, 1), too_large(GPU, "b", 4, 2)],
            {"limits": {GPU: 2}, "needs": {GPU: 4}},
        ),
        ([too_large(GPU, "a", 2, 1), in_use(GPU, "b", 1)], {"short": {GPU: 1}}),
        (
            [in_use("cpu", "a", 1), too_large(GPU, "a", 2, 1)],
            {"limits": {GPU: 1}, "needs": {GPU: 2}},
        ),
        (
            ["insufficient quota for cpu in flavor a, request > maximum capacity (12 > 4)"],
            {"limits": {"cpu": 4}, "needs": {"cpu": 12}},
        ),
        (["untolerated taint {gpu true NoSchedule <nil>} in flavor a"], {"suits_no_flavor": True}),
        (["flavor a doesn't match node affinity", in_use("cpu", "b", 2)], {"short": {"cpu": 2}}),
        (["something new"], {}),
    ],
)
def test_a_job_can_never_start_only_if_no_flavor_could_take_it(reasons, expected):
    message = f"couldn't assign flavors to pod set workers: {', '.join(reasons)}"
    assert read_quota_message(message) == QuotaMessage(**expected)


def workload(workers):
    def pod_set(name, count, amounts):
        container = {"resources": {"requests": amounts}}
        return {"name": name, "count": count, "template": {"spec": {"containers": [container]}}}

    worker = {"cpu": "4", "memory": "16Gi", GPU: "2"}
    pod_sets = [pod_set("head", 1, {"cpu": "2"}), pod_set("submitter", 1, {"cpu": "100m"})]
    return {"spec": {"podSets": pod_sets + [pod_set("workers", workers, worker)] * bool(workers)}}


@pytest.mark.parametrize(
    ("workers", "limits", "label", "settings"),
    [
        (4, {GPU: 5}, "2 workers", {"workers": 2}),
        (4, {GPU: 1}, "1 worker with 1 GPU", {"workers": 1, "accelerators": {GPU: 1}}),
        (2, {GPU: 0}, "2 workers with no accelerators", {"workers": 2, "accelerators": {GPU: 0}}),
        (2, {"cpu": 4}, "1 worker with 1.5 CPUs", {"workers": 1, "cpu": 1.5}),
        (0, {"cpu": 2}, "1.5 CPUs", {"head_cpu": 1.5}),
        (2, {"cpu": 2}, None, None),
    ],
)
def test_the_largest_cluster_that_fits(workers, limits, label, settings):
    remedy = fit_to(limits, workload(workers))
    assert (remedy and (remedy.label, remedy.cluster)) == (label and (f"Ask for {label}", settings))


@pytest.mark.parametrize(
    ("evicted", "preempted", "words"),
    [
        ("Preempted", "InClusterQueue", "higher priority"),
        ("Preempted", "InCohortReclamation", "had borrowed"),
        ("PodsReadyTimeout", "", "not ready in time"),
    ],
)
def test_an_evictions_cause(evicted, preempted, words):
    reasons = {"Evicted": evicted, "Preempted": preempted}
    found = [{"type": kind, "status": "True", "reason": reason} for kind, reason in reasons.items()]
    assert words in eviction_cause({"status": {"conditions": found}})


async def test_the_place_in_line_is_given_where_it_may_be_read(world):
    kube = world.kube
    kube.objects["localqueues"]["gpu"] = {"metadata": {"name": "gpu"}}
    job = await world.kube_client().submit(
        JobSpec("true"), Path.cwd(), Feedback(), Placement(queue="gpu")
    )
    kube.objects["rayjobs"][job.status.job_id]["spec"]["suspend"] = True
    waiting = {"type": "QuotaReserved", "status": "False", "message": in_use(GPU, "a", 1)}
    kube.objects["workloads"]["ours"] = {
        "metadata": {"name": "ours", "labels": {"kueue.x-k8s.io/job-uid": job.status.rayjob.uid}},
        "status": {"conditions": [waiting]},
    }
    reason = "Waiting in the queue gpu. {}It can start once other jobs free 1 GPU."
    assert (await job.refresh()).reason == reason.format("")
    kube.line = [{"metadata": {"name": "ours"}, "positionInClusterQueue": 2}]
    assert (await job.refresh()).reason == reason.format("It is number 3 in line. ")
