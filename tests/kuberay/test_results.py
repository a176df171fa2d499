"""Results of a job whose own cluster is removed at its end."""

import asyncio
import threading
from dataclasses import replace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.manifest import cluster_hold
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import async_job
from tests.support.jobs import own_output, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until


def ttl_of(operator, job):
    return operator.objects.get("RayJob", job.id)["spec"]["ttlSecondsAfterFinished"]


def test_with_no_kernel_a_small_result_comes_in_the_pods_log(kube, operator, monkeypatch, tmp_path):
    def work():
        for name, size in (("small", 10), ("large", 2_000_000)):
            __import__("pathlib").Path(name).write_bytes(b"x" * size)
        print("no line end", end="")
        return {"loss": 0.5}

    monkeypatch.setattr(cluster_hold, "GRACE_SECONDS", 1)
    spec = rw.JobSpec(work, outputs=["small", "large"])
    assert "only if this kernel is running" in spec.check(kube)[0].message
    job_id = kube.submit(spec).id
    new_kernel()
    wait_until(lambda: operator.objects.get("RayJob", job_id).get("status", {}).get("endTime"))
    wait_until(lambda: not operator.clusters.heads)

    job = kube.job(job_id)
    assert (job.result(60), own_output(job.logs())) == ({"loss": 0.5}, "no line end")
    with pytest.raises(rw.RayJobError, match=r"Could not fetch large\. The job's cluster"):
        job.download(tmp_path)
    assert (tmp_path / "small").read_bytes() == b"x" * 10


def test_the_cluster_is_held_while_the_kernel_fetches(kube, operator, tmp_path):
    operator.objects.create("LocalQueue", "default", spec={})
    job = kube.submit(rw.JobSpec("head -c 3000000 /dev/zero > $RAYJOB_OUTPUT_DIR/model.pt"))
    [head] = wait_until(lambda: list(operator.clusters.heads.values()))
    may_pass = threading.Event()

    async def slow_files(request):
        if "/files/" in request.query.get("filename", ""):
            await asyncio.to_thread(may_pass.wait, 120)

    head.fault = slow_files
    job.wait(60)
    wait_until(lambda: operator.objects.get("RayJob", job.id)["status"].get("endTime"))
    wait_until(lambda: ttl_of(operator, job) >= cluster_hold.LEASE_SECONDS)
    note = loop.run(async_job(job).held_cluster())
    assert (" until 20" in note, "outside the queue's quota" in note) == (True, True)
    may_pass.set()
    wait_until(lambda: not operator.clusters.heads)
    assert ttl_of(operator, job) == 0
    assert (job.download(tmp_path) / "model.pt").stat().st_size == 3_000_000


def test_an_output_volume_must_be_mounted(kube, objects):
    spec = rw.JobSpec("true", outputs=["a"], output_volume="/mnt/results/mine")
    with pytest.raises(rw.InvalidInputError, match="No volume is mounted"):
        kube.submit(spec)
    cluster = rw.ClusterSpec(
        volumes=[{"name": "results", "persistentVolumeClaim": {"claimName": "results"}}],
        volume_mounts=[{"name": "results", "mountPath": "/mnt/results"}],
    )
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    objects.create("PersistentVolumeClaim", "results", spec=claim)
    assert spec.check(kube, cluster=cluster) == []

    inner = {"name": "results", "mountPath": "/mnt/results/mine", "readOnly": True}
    read_only = replace(cluster, volume_mounts=[inner, *cluster.volume_mounts])
    [warning] = spec.check(kube, cluster=read_only)
    assert warning.message.startswith("/mnt/results/mine is mounted read-only")


@pytest.mark.parametrize(
    ("folder", "warnings"),
    [
        ("/mnt/work/mine", []),
        ("/mnt/data", ["/mnt/data is mounted read-only"]),
        ("/mnt/workshop", ["The cluster main has no volume at /mnt/workshop"]),
    ],
)
def test_an_output_volume_is_looked_for_in_an_existing_cluster(kube, objects, folder, warnings):
    mounts = [
        {"name": "work", "mountPath": "/mnt/work"},
        {"name": "data", "mountPath": "/mnt/data", "readOnly": True},
    ]
    pod = {"containers": [{"name": "head", "image": "example.com/ray", "volumeMounts": mounts}]}
    head = {"rayStartParams": {}, "template": {"spec": pod}}
    objects.create("RayCluster", "main", spec={"headGroupSpec": head})
    found = rw.JobSpec("true", outputs=["a"], output_volume=folder).check(kube, cluster="main")
    assert [problem.message.partition(",")[0] for problem in found] == warnings


@pytest.mark.extended
def test_stacks_and_memory_of_a_rayjob(kube, operator):
    job = kube.submit(rw.JobSpec("python -c 'import time; print(6 * 7); time.sleep(600)'"))
    wait_for_output(job, "42")
    inspection = loop.call(lambda: async_job(job).inspection)
    wait_until(lambda: any(series.is_own for series in loop.run(inspection.vitals())[1]))
    [stack], notes = loop.run(inspection.stacks())
    assert ("line 1 in <module>" in stack.text, notes) == (True, [])
    job.stop()
