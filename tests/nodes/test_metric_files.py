"""Metric files that are written on workers, which then go away."""

from dataclasses import replace

import pytest

import rayjob_widgets as rw
from tests.nodes.test_lost_nodes import place_on
from tests.nodes.test_results import unwatched
from tests.support.files import write_files
from tests.support.jobs import wait_for_checkpoint
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

RANKS = """
import os, pathlib, time
rank = int(os.environ["RANK"])
with open("metrics.csv", "w", buffering=1) as file:
    file.write(f"step,loss\\n1,{rank}.5\\n")
    while not pathlib.Path(os.environ["GATE"], "open").exists():
        time.sleep(0.05)
    file.write(f"2,{rank}.25\\n")
"""
RESUMING = """
import os, pathlib, time
state = pathlib.Path("ckpt/state")
first = 3 if state.exists() else 1
with open("metrics.csv", "w") as file:
    file.write("step,loss\\n" + "".join(f"{n},{first}.{n}\\n" for n in range(first, first + 3)))
state.write_text("saved")
time.sleep(600 if first == 1 else 0)
"""


def losses(job):
    return sorted(row["loss"] for row in job.metrics() if "loss" in row)


def test_ranks_values_come_live_and_their_last_outlive_the_workers(hosts, client, gate, tmp_path):
    write_files(tmp_path / "job", {"train.py": RANKS})
    env = {"GATE": str(gate.folder)}
    job = client.submit(
        rw.JobSpec("python train.py", working_dir=tmp_path / "job", env=env, nodes=2, num_cpus=1.5)
    )
    wait_until(lambda: losses(job) == [0.5, 1.5])
    gate.open()
    unwatched(hosts, job)
    wait_until(lambda: not any(host.processes_with("metric_files") for host in hosts.workers))
    for worker in hosts.workers:
        worker.remove()
    assert losses(hosts.client().job(job.id)) == [0.25, 0.5, 1.25, 1.5]


@pytest.mark.exhaustive
def test_a_curve_goes_on_after_a_restart_and_outlives_a_lost_node(hosts, client, tmp_path):
    write_files(tmp_path / "job", {"train.py": RESUMING})
    doomed, other = hosts.workers
    filler = client.submit(rw.JobSpec("sleep 600", num_cpus=1.75, resources=place_on(other)))
    wait_until(lambda: filler.status().phase is rw.Phase.RUNNING)
    spec = rw.JobSpec(
        "python train.py", working_dir=tmp_path / "job", num_cpus=0.5, checkpoints="ckpt"
    )
    lasting, lost = client.submit(replace(spec, restarts=1)), client.submit(spec)
    for job in (lasting, lost):
        wait_for_checkpoint(job, {"state": "saved"})
        wait_until(lambda job=job: losses(job) == [1.1, 1.2, 1.3])
    wait_until((hosts.run_folder(lost, hosts.head) / "metrics.partial").exists)
    filler.stop()
    doomed.kill()
    unwatched(hosts, lost)
    wait_until(lambda: hosts.get(f"/api/jobs/{lasting.id}")["end_time"], 250)
    assert losses(hosts.client().job(lasting.id)) == [1.1, 1.2, 3.3, 3.4, 3.5]
    assert losses(hosts.client().job(lost.id)) == [1.1, 1.2, 1.3]
