"""What a job on several hosts waits for, uses and does, under autoscaler v2."""

import re
import shutil

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.job_client import async_client
from tests.support.jobs import SCRIPTS, python, wait_for_output
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

WAITS = """
    import os, time, ray
    from ray.util import placement_group, remove_placement_group

    def hold(step):
        while not os.path.exists(f"{FOLDER}/{step}"):
            time.sleep(0.1)

    held = placement_group([{"CPU": 0.5}])
    for strategy in ("STRICT_SPREAD", "STRICT_PACK"):
        group = placement_group([{"CPU": 1}] * 3, strategy=strategy)
        hold(strategy)
        remove_placement_group(group)
    ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())
"""


def own(job, column):
    return max((row[column] for row in job.usage() if row["source"] == "job"), default=0)


def test_what_can_never_fit_is_named_and_the_meter_counts_what_is_held(client, tmp_path, caplog):
    def reason_with(words):
        return wait_until(lambda: words in (reason := job.status().reason) and reason)

    spec = rw.JobSpec(python(WAITS.replace("{FOLDER}", str(tmp_path))))
    [warning] = spec.check(client)
    assert "runs on the cluster's head, which has no CPU" in warning.message
    job = client.submit(spec)
    assert warning.message in caplog.text

    assert reason_with("STRICT_SPREAD") == (
        "Running, but its placement group needs 3 bundles of 1 CPU on different nodes "
        "(STRICT_SPREAD), and the nodes can take only 2 that way. "
        "It waits unless the cluster grows."
    )
    wait_until(lambda: loop.run(async_client(client).usage())["CPU"] == (0.5, 4))
    (tmp_path / "STRICT_SPREAD").touch()
    assert "on one node (STRICT_PACK), and the largest has 2 CPU." in reason_with("STRICT_PACK")
    (tmp_path / "STRICT_PACK").touch()
    assert reason_with("tasks") == "Running, but its tasks need 1 GPU, which no node has."


def test_stacks_workers_and_usage_cover_every_host(hosts, client, tmp_path):
    shutil.copy(SCRIPTS / "on_every_worker.py", tmp_path)
    job = client.submit(rw.JobSpec("python on_every_worker.py", working_dir=tmp_path))
    busy = python("import time\nballast = b'x' * 300_000_000\nwhile True: time.sleep(0.001)")
    ranks = client.submit(rw.JobSpec(busy, nodes=2, num_cpus=0.5))
    names = {host.name for host in hosts.workers}
    wait_for_output(job, "all are filled")

    stacks = wait_until(lambda: (text := job.stacks()).count("Holder.spin (pid") == 2 and text)
    assert set(re.findall(r"Holder.spin \(pid \d+ on ([\w-]+)\)", stacks)) == names
    assert "ray.get([holder.spin.remote() for holder in holders])" in stacks
    assert "no hook" not in stacks
    inspection = loop.call(lambda: job._async.inspection)
    for actor in (actors := loop.run(inspection.roster()).workers):
        assert actor.node_name in loop.run(inspection.log_of(actor, "out", 10)).decode()
    assert {actor.node_name for actor in actors} == names

    for holder in (job, ranks):  # Each holds 600 MB, and must not be given the other's.
        wait_until(lambda holder=holder: own(holder, "memory_bytes") > 650e6)
        assert own(holder, "memory_bytes") < 1250e6
    assert {row["source"] for row in job.usage()} == {
        "job",
        *(f"node {n}" for n in [*names, "head"]),
    }
