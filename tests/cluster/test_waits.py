"""What is said of a job that waits, on real Ray."""

import re

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.job_client import async_client
from tests.support.jobs import python
from tests.support.pip_index import pip_index
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


@pytest.mark.oldest
def test_more_resources_than_the_cluster_has(client, caplog):
    spec = rw.JobSpec("true", num_cpus=100)
    [problem] = spec.check(client)
    assert (problem.field, problem.is_error) == ("num_cpus", False)
    job = client.submit(spec)
    assert problem.message in caplog.text
    assert job.status().reason.startswith("Needs 100 CPU where the cluster has 2.")


def test_tasks_that_need_a_gpu(client):
    job = client.submit(
        rw.JobSpec(python("import ray; ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())"))
    )
    wait_until(
        lambda: job.status().reason == "Running, but its tasks need 1 GPU, which no node has."
    )
    job.stop()


def test_installing_names_packages_and_index_and_uv_uses_the_index(client):
    with pip_index("rjwuv", "through uv", login="me:planted") as index:
        url = index.address.replace("//", "//me:planted@")
        code = python("import rjwuv; print(rjwuv.BUILD)")
        job = client.submit(rw.JobSpec(code, pip_index_url=url, runtime_env={"uv": ["rjwuv>=1"]}))
        pattern = rf"Installing rjwuv from http://me:•+@127.0.0.1:{index.port}/simple, for \d+s\."
        assert re.fullmatch(pattern, job._async.status.reason)
        job.wait(200)
    assert "through uv" in job.logs()


@pytest.mark.oldest
def test_a_placement_group_that_no_node_can_hold(client):
    code = 'import ray; ray.get(ray.util.placement_group([{"CPU": 1, "GPU": 1}] * 2).ready())'
    job = client.submit(rw.JobSpec(python(code)))
    assert wait_until(lambda: "group" in (reason := job.status().reason) and reason) == (
        "Running, but its placement group needs 2 bundles of 1 CPU and 1 GPU, and the cluster has "
        "2 CPU and no GPU. It waits unless the cluster grows."
    )
    job.stop()


@pytest.mark.oldest
def test_a_groups_strategy_and_the_meter_under_autoscaler_v1(client):
    code = """
        import ray
        held = ray.util.placement_group([{"CPU": 0.5}])
        ray.get(ray.util.placement_group([{"CPU": 0.5}] * 2, strategy="STRICT_SPREAD").ready())
    """
    job = client.submit(rw.JobSpec(python(code)))
    wait_until(lambda: "(STRICT_SPREAD), and the nodes can take only 1" in job.status().reason)
    wait_until(lambda: loop.run(async_client(client).usage())["CPU"] == (0.5, 2))
    job.stop()
