"""Measures a warm cluster and pip's cache: python -m benchmarks.warm

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import asyncio
import os
import statistics
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

import rayjob_widgets as rw
from tests.support.control_plane import GROUPS, ControlPlane
from tests.support.kube_fixtures import documented_rules
from tests.support.kubelet import Kubelet
from tests.support.operators import Operator
from tests.support.pip_index import pip_index, server_tls

ROUNDS, WHEEL_BYTES = 9, 200 * 10**6
WARM = rw.ClusterSpec(idle_minutes=20)


async def await_text(job, text):
    async with aclosing(job.tail()) as pieces:
        async for piece in pieces:
            if text in piece:
                return
    raise AssertionError(job.status())


def edit_to_first_line(folder, submit):
    word = f"edit {time.time()}"
    began = time.monotonic()
    (folder / "main.py").write_text(f"print({word!r})")
    job = submit(rw.JobSpec("python main.py", working_dir=folder))
    asyncio.run(await_text(job, word))
    seconds = time.monotonic() - began
    job.wait()
    return seconds


def first_line(ray, folder):
    (project := folder / "project").mkdir()
    with ControlPlane(folder) as plane, Kubelet(plane, folder) as kubelet:
        plane.install(GROUPS)
        plane.namespace(None).create("Namespace", "team")
        objects, (least, extras) = plane.namespace("team"), documented_rules()
        objects.allow("scientist", least + extras)
        os.environ["KUBECONFIG"] = plane.kubeconfig(folder / "config", "scientist", "team")
        with Operator(objects, kubelet, ray) as operator:
            kube = rw.KubeRayClient()
            cluster = kube.submit(rw.JobSpec("true"), cluster=WARM).wait().cluster
            head = operator.clusters.heads[cluster]
            bare = rw.RayJobClient(head.address, token=next(iter(head.tokens), None))
            ways = {"warm": lambda spec: kube.submit(spec, cluster=WARM), "bare": bare.submit}
            rounds = [
                [edit_to_first_line(project, submit) for submit in ways.values()]
                for _ in range(ROUNDS)
            ]
            kube.end_warm_cluster(cluster)
    warm, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"Edit to first line: {warm:.2f} s warm, {bare:.2f} s bare, {warm / bare:.2f}x")


def one_more_package(ray):
    options = {"tls": server_tls(), "padding": WHEEL_BYTES, "others": ["rjwsmall"]}
    with pip_index("rjwlarge", "", **options) as index:
        for packages in (["rjwlarge"], ["rjwlarge", "rjwsmall"]):
            index.downloads.clear()
            spec = rw.JobSpec(
                "true", pip=packages, pip_index_url=index.address, pip_trusted_hosts=["127.0.0.1"]
            )
            assert ray.client().submit(spec).wait().phase is rw.Phase.SUCCEEDED
            print(f"{packages}: {index.downloads['rjwlarge']:,} bytes of the large wheel")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("RAYJOB_WIDGETS_CACHE_DIR", "RAYJOB_WIDGETS_DATA_DIR"):
            os.environ[name] = f"{scratch}/{name}"
        with rw.LocalCluster(num_cpus=2) as local:
            first_line(local, Path(scratch))
            one_more_package(local)
