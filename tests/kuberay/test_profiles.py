"""Sizes by name, from OpenShift AI's hardware profiles."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from tests.support.kernels import new_kernel
from tests.support.profiles import GPU_TOLERATION, add_profile

GPU_JOB = rw.JobSpec("true", num_gpus=1)


def pods(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]
    return [group["template"]["spec"] for group in groups]


def requests_of(pod):
    return pod["containers"][0]["resources"]["requests"]


@pytest.fixture
def large(objects):
    node = {"nodeSelector": {"gpu": "a100"}, "tolerations": [GPU_TOLERATION]}
    add_profile(objects, "large-gpu", "Large GPU", gpus=True, node=node)


@pytest.mark.parametrize("name", ["Large GPU", "large gpu", "large-gpu"])
def test_a_profile_sizes_the_workers_and_chooses_their_nodes(kube, large, name):
    head, worker = pods(kube.manifest(GPU_JOB, cluster=rw.ClusterSpec(profile=name)))
    assert requests_of(worker) == {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "1"}
    assert (worker["nodeSelector"], worker["tolerations"]) == ({"gpu": "a100"}, [GPU_TOLERATION])
    assert (requests_of(head), head.get("nodeSelector")) == ({"cpu": "2", "memory": "8Gi"}, None)


def test_it_sizes_a_head_alone_and_leaves_what_is_given(kube, large):
    cluster = rw.ClusterSpec(profile="Large GPU", workers=0, head_cpu=2)
    [head] = pods(kube.manifest(GPU_JOB, cluster=cluster))
    assert requests_of(head) == {"cpu": "2", "memory": "16Gi", "nvidia.com/gpu": "1"}
    assert GPU_JOB.check(kube, cluster=cluster) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cpu": 1}, "asks for 1 CPU, where the profile Large GPU allows 2 to 8."),
        ({"cpu": (2, 9)}, "asks for 9 CPUs"),
        ({"memory": "4Gi"}, "4Gi of memory, where the profile Large GPU allows 8Gi or more."),
        ({"accelerators": {"nvidia.com/gpu": 3}}, "3 GPUs, where .* allows 1 to 2."),
        ({"accelerators": {"amd.com/gpu": 1}}, "allows none"),
        ({"profile": "Larg"}, "no hardware profile 'Larg', .* one of: Large GPU."),
        ({"workers": 0, "cpu": 6}, "there are no workers"),
    ],
)
def test_what_it_does_not_allow_is_refused(kube, objects, large, settings, words):
    cluster = rw.ClusterSpec(**{"profile": "Large GPU", **settings})
    with pytest.raises(rw.InvalidInputError, match=words):
        kube.submit(GPU_JOB, cluster=cluster)
    assert [problem.is_error for problem in GPU_JOB.check(kube, cluster=cluster)] == [True]
    assert objects.list("RayJob") == []


@pytest.mark.parametrize(("priority", "label"), [("urgent", "urgent"), ("None", None)])
def test_it_gives_the_queue_and_is_kept_by_name(kube, objects, priority, label):
    for queue in ("default", "gpu"):
        objects.create("LocalQueue", queue, spec={})
    add_profile(
        objects, "queued", "Queued", kueue={"localQueueName": "gpu", "priorityClass": priority}
    )
    job = kube.submit(rw.JobSpec("true"), cluster=rw.ClusterSpec(profile="Queued"))
    labels = objects.get("RayJob", job.id)["metadata"]["labels"]
    assert (labels["kueue.x-k8s.io/queue-name"], labels.get("kueue.x-k8s.io/priority-class")) == (
        "gpu",
        label,
    )
    new_kernel()
    request = loop.run(kube.job(job.id)._async.request())
    assert request.placement.cluster == rw.ClusterSpec(profile="Queued")


def test_the_platforms_are_listed_without_the_disabled_and_the_unreadable(plane, kube, objects):
    plane.namespace(None).create("Namespace", "opendatahub")
    platform = plane.namespace("opendatahub")
    rule = {"apiGroups": ["*"], "resources": ["hardwareprofiles"], "verbs": ["list"]}
    platform.allow("scientist", [rule])
    try:
        add_profile(platform, "small", "Small")
        add_profile(platform, "gpu", "The platform's GPU", gpus=True)
        add_profile(platform, "old", "Old", annotations={"opendatahub.io/disabled": "true"})
        add_profile(objects, "gpu", "Our GPU", gpus=True)
        objects.create("HardwareProfile", "odd", spec={"identifiers": [{"identifier": "cpu"}]})
        assert [profile.label for profile in loop.run(kube._async.profiles())] == [
            "Small · 4 CPUs, 16Gi of memory",
            "Our GPU · 1 GPU, 4 CPUs, 16Gi of memory",
        ]
    finally:
        platform.delete("RoleBinding", "scientist")


def test_a_profile_whose_queue_is_missing_is_named_as_the_cause(kube, objects):
    add_profile(objects, "queued", "Queued", kueue={"localQueueName": "gpu"})
    with pytest.raises(rw.InvalidInputError, match="This profile names the queue 'gpu'"):
        kube.submit(rw.JobSpec("true"), cluster=rw.ClusterSpec(profile="Queued"))
    with pytest.raises(rw.InvalidInputError, match=r"give ClusterSpec\(profile="):
        kube.submit(rw.JobSpec("true"), cluster="Large GPU")
