"""What is sent, and what is refused before anything is created."""

import asyncio
import base64
import os
import re
from dataclasses import replace

import pytest
from aiohttp import web
from kubernetes.client import V1Toleration

import rayjob_widgets as rw
from rayjob_widgets.backends.http import retrying
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from tests.support.control_plane import CRD_FOLDERS, GROUPS, ControlPlane
from tests.support.kernels import new_kernel
from tests.support.operators import Operator
from tests.support.operators.kueue import QUEUE_LABEL
from tests.support.proxy import Proxy

FULL_CLUSTER = rw.ClusterSpec(
    image="registry.example.com/ray:2.55.1-py312",
    workers=3,
    cpu=("500m", 2),
    memory="4 GB",
    accelerators={"nvidia.com/gpu": 2, "habana.ai/gaudi": 1},
    tolerations=[V1Toleration(key="gpu", operator="Exists", toleration_seconds=5)],
    volumes=[{"name": "scratch", "emptyDir": {}}],
    volume_mounts=[{"name": "scratch", "mountPath": "/scratch"}],
    pull_secrets=["mine"],
    env={"PLAIN": "$(HOME)", "HF_TOKEN": "planted-token"},
    env_from_secrets=["mine"],
    labels={"team": "a"},
    node_selector={"zone": "a"},
    restricted=True,
)


def add_queue(objects, name, is_default=False):
    notes = {"kueue.x-k8s.io/default-queue": str(is_default).lower()}
    objects.create("LocalQueue", name, annotations=notes, spec={})


@pytest.mark.parametrize("crds", CRD_FOLDERS or [None], ids=lambda folder: folder and folder.name)
@pytest.mark.extended
def test_each_kind_of_rayjob_passes_strict_validation(crds, tmp_path, cluster):
    (tmp_path / "large").mkdir()
    (tmp_path / "large/data").write_bytes(os.urandom(2 * 10**6))
    with ControlPlane(tmp_path) as plane:
        plane.install(GROUPS, crds)
        objects = plane.namespace("default")
        objects.create("Secret", "mine")
        plane.namespace(None).create("WorkloadPriorityClass", "high")
        add_queue(objects, "gpu")
        kube = rw.KubeRayClient(
            "default", server=plane.url, token=plane.tokens["admin"], verify=plane.ca
        )
        terms = {"queue": "gpu", "priority": "high", "ttl_seconds": 9, "deadline_seconds": 99}
        small = rw.JobSpec("true", working_dir=tmp_path / "large", excludes=["*"], num_gpus=1)
        groups = [{"name": "spot", "workers": 0, "max_workers": 4, "env": {"A_TOKEN": "x"}}]
        kube.submit(small, cluster=replace(FULL_CLUSTER, worker_groups=groups), retries=2, **terms)
        large = kube.submit(rw.JobSpec("true", working_dir=tmp_path / "large"), **terms)
        with Operator(objects, None, cluster).add_cluster("main"):
            kube.submit(rw.JobSpec("true"), cluster="main")
        assert len(kube.jobs()) == 3
        large.stop()

        if crds:  # Which shows that the schema is in force.
            with pytest.raises(rw.RayJobError, match=r"unknown field.*effekt"):
                kube.submit(
                    rw.JobSpec("true"), cluster=rw.ClusterSpec(tolerations=[{"effekt": "x"}])
                )


def test_the_manifest_is_what_is_sent_and_secrets_are_in_an_owned_secret(kube, objects, tmp_path):
    objects.create("Secret", "mine")
    add_queue(objects, "other")
    add_queue(objects, "usual", is_default=True)
    (tmp_path / "train.py").touch()
    spec = rw.JobSpec(
        "python train.py",
        submission_id="fixed",
        working_dir=tmp_path,
        env={"API_KEY": "planted-key"},
    )
    manifest = kube.manifest(spec, cluster=FULL_CLUSTER, retries=1)
    assert objects.list("RayJob") == []
    kube.submit(spec, cluster=FULL_CLUSTER, retries=1)
    sent = objects.get("RayJob", "fixed")
    for key in ("entrypoint", "runtimeEnvYAML", "backoffLimit", "shutdownAfterJobFinishes"):
        assert sent["spec"][key] == manifest["spec"][key]
    assert sent["metadata"]["labels"] == manifest["metadata"]["labels"] == {QUEUE_LABEL: "usual"}
    assert not re.search(f"planted|{tmp_path}", f"{sent} {manifest} {FULL_CLUSTER}")

    [secret] = [item for item in objects.list("Secret") if item["metadata"]["name"] != "mine"]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == sent["metadata"]["uid"]
    assert base64.b64decode(secret["data"]["env.HF_TOKEN"]) == b"planted-token"
    [workers] = sent["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    [container] = workers["template"]["spec"]["containers"]
    assert workers["rayStartParams"] == {"num-gpus": "2", "resources": """'{"HPU": 1}'"""}
    assert container["resources"]["requests"]["cpu"] == "500m"
    assert (
        container["resources"]["limits"] | {"cpu": "2", "memory": "4G"}
        == container["resources"]["limits"]
    )
    assert container["env"][0] == {"name": "PLAIN", "value": "$$(HOME)"}
    assert "labels" not in kube.manifest(rw.JobSpec("true"), queue="")["metadata"]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ({"submission_id": "a" * 48}, {}, "at most 47"),
        ({"submission_id": "1st_Run"}, {}, "start with a letter"),
        ({}, {"cluster": "nope"}, "no RayCluster 'nope'. It has: none"),
        ({}, {"cluster": "main", "queue": "usual"}, "only to a cluster that is made"),
        ({}, {"cluster": "main", "retries": 1}, "only to a cluster that is made"),
        ({}, {"queue": "nope"}, "Choose one of: usual"),
        ({}, {"priority": "high"}, "only in a queue"),
        ({}, {"ttl_seconds": -1}, "is not a time"),
        ({}, {"deadline_seconds": 0}, "not a time above zero"),
        ({}, {"cluster": rw.ClusterSpec(pull_secrets=["nope"])}, "'nope', which does not exist"),
        ({"num_gpus": 1}, {}, "Needs 1 GPU where the cluster has none"),
        ({"num_cpus": 3}, {}, "Needs 3 CPU where the largest node has 2"),
        ({"working_dir": "gcs://_ray_pkg_1.zip"}, {}, "another cluster"),
    ],
)
def test_what_would_hang_is_refused(kube, objects, spec, options, message):
    add_queue(objects, "usual")
    with pytest.raises(rw.InvalidInputError, match=message):
        kube.submit(rw.JobSpec("true", **spec), **options)
    assert objects.list("RayJob") == objects.list("Secret") == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"memory": 8}, "Add a unit"),
        ({"workers": 0, "accelerators": {"nvidia.com/gpu": 1}}, "there are no workers"),
        ({"workers": 3, "max_workers": 2}, "between min_workers and max_workers"),
        ({"worker_groups": [{"name": "gpu", "min_workers": 2}]}, "In the worker group gpu: work"),
        ({"tolerations": [{"key": "a", "effect": "noschedule"}]}, "one of NoSchedule"),
        ({"tolerations": ["gpu"]}, "a list of dicts"),
        ({"volumes": [{"name": "My_Data"}]}, "cannot be a volume's name"),
        ({"volumes": [{"name": ["data"]}]}, "cannot be a volume's name"),
        ({"worker_groups": [{"name": "head"}]}, "is taken"),
        ({"worker_groups": [{"name": "gpu", "replicas": 1}]}, "no 'replicas'"),
        ({"cpu": (2, 1)}, "no higher than its limit"),
        ({"accelerators": {"gpu": 1}}, "nvidia.com/gpu"),
        ({"accelerators": {"nvidia.com/gpu": 0.5}}, "whole number"),
        ({"volume_mounts": [{"name": "data"}]}, "no volume of that name"),
        ({"image": "https://example.com/ray"}, "An image is named"),
        ({"labels": {"team": "a b"}}, "label's value"),
    ],
)
def test_a_bad_cluster_is_refused(fields, message):
    with pytest.raises(rw.InvalidInputError, match=message):
        rw.ClusterSpec(**fields)


def test_any_name_gives_an_id_that_kuberay_takes(kube):
    name = "3 Épochs, " + "long " * 20
    assert kube.submit(rw.JobSpec("true", name=name)).status().name == name.strip()


def test_a_lost_answer_makes_one_job_and_a_failure_leaves_none(kube, objects, monkeypatch):
    create, faults = KubeApi.create, ["rayjobs", "secrets"]

    async def lose_answer(api, kind, body, *, is_trial=False):
        created = await create(api, kind, body, is_trial=is_trial)
        if not is_trial and kind in faults:
            faults.remove(kind)
            raise rw.UnreachableError("Dropped.")
        return created

    monkeypatch.setattr(KubeApi, "create", lose_answer)
    spec = rw.JobSpec("true", env={"MY_TOKEN": "value"})
    first = kube.submit(spec)
    assert (len(objects.list("RayJob")), len(objects.list("Secret")), faults) == (1, 1, [])

    monkeypatch.setattr(retrying, "RETRY_SECONDS", 0)
    for kind in ("rayjobs", "secrets"):
        faults.append(kind)
        with pytest.raises(rw.UnreachableError):
            kube.submit(spec)
        assert [job.id for job in kube.jobs()] == [first.id]


def test_a_passing_429_fails_no_submit(plane, objects):
    turned_away = set()

    async def refuse_each_once(request):
        if (key := (request.method, request.path_qs)) not in turned_away:
            turned_away.add(key)
            return web.Response(status=429)
        body = await request.json() if request.can_read_body else None
        found = await asyncio.to_thread(plane.request, request.method, request.path_qs, body)
        missing = {"details": {"name": request.path.rpartition("/")[2]}}
        return web.json_response(found or missing, status=200 if found else 404)

    with Proxy() as front:
        front.fault = refuse_each_once
        kube = rw.KubeRayClient(objects.name, server=front.address, token="any")
        kube.submit(rw.JobSpec("true"), cluster=rw.ClusterSpec(restricted=False), queue="")
    assert len(objects.list("RayJob")) == 1


def test_a_copy_leaves_kueues_marks_behind(kube, objects, operator):
    add_queue(objects, "default")
    cluster = rw.ClusterSpec(
        node_selector={"zone": "a"}, tolerations=[{"key": "mine"}], annotations={"mine": "kept"}
    )
    first = kube.submit(rw.JobSpec("true"), cluster=cluster)
    first.wait(60)
    assert "flavor" in str(objects.get("RayJob", first.id)["spec"])
    operator.kueue.has_quota = False
    new_kernel()
    copy = objects.get("RayJob", kube.job(first.id).resubmit().id)["spec"]
    assert not re.search("flavor|kueue", str(copy))
    [workers] = copy["rayClusterSpec"]["workerGroupSpecs"]
    pod = workers["template"]["spec"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"zone": "a"}, [{"key": "mine"}])
    assert workers["template"]["metadata"]["annotations"] == {"mine": "kept"}
