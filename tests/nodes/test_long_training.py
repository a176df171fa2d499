"""Inputs, checkpoints and restarts, on workers that go away."""

import hashlib
import os
from dataclasses import replace

import pytest

import rayjob_widgets as rw
from tests.nodes.test_lost_nodes import place_on
from tests.support.jobs import (
    checkpoint_of,
    own_output,
    python,
    resumable_spec,
    wait_for_checkpoint,
    wait_for_output,
)
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

THROUGH_AN_ACTOR = """
    import os, pathlib, ray, resumable

    @ray.remote(num_cpus=0, resources=None if os.path.exists("ckpt/state") else PLACE)
    class Learner:
        def learn(self):
            return resumable.train()

    learner = Learner.remote()
    ray.get(learner.learn.remote())
"""
READ_EVERYWHERE = """
    import hashlib, pathlib, socket, ray

    def read():
        digest = hashlib.sha256(pathlib.Path("data/sub/large").read_bytes()).hexdigest()
        pathlib.Path("data/sub/large").write_text("spoilt")
        return f"{socket.gethostname()} {digest[:8]}"

    ray.init()
    places = [{f"node:{n['NodeManagerAddress']}": 0.01} for n in ray.nodes() if n["Alive"]]
    calls = [ray.remote(read).options(num_cpus=0, resources=p).remote() for p in places]
    print("read:", sorted(ray.get(calls)))
"""


def has_ended(hosts, job_id):
    return hosts.get(f"/api/jobs/{job_id}")["end_time"]


def test_jobs_go_on_from_their_checkpoints_when_a_node_dies(hosts, client, gate, tmp_path):
    """Losing a host takes Ray half a minute, so one loss serves all kinds of job."""
    doomed, other = hosts.workers
    (data := tmp_path / "data.txt").write_text("cats")
    base = resumable_spec(tmp_path / "job", gate, inputs={"data": data}, restarts=1)
    # With the other worker full, these start on the doomed one, and can start again elsewhere.
    filler = client.submit(rw.JobSpec("sleep 600", num_cpus=1.75, resources=place_on(other)))
    wait_until(lambda: filler.status().phase is rw.Phase.RUNNING)
    alone = replace(base, num_cpus=0.3, outputs=["model.txt"])
    command = client.submit(alone)
    unprotected = client.submit(replace(alone, restarts=None))
    sweep = client.submit_sweep(
        replace(alone, entrypoint="python resumable.py {name}", output_volume=tmp_path / "volume"),
        {"name": ["trial"]},
    )
    ranks = client.submit(replace(base, nodes=2, num_cpus=0.25))
    code = THROUGH_AN_ACTOR.replace("PLACE", str(place_on(doomed)))
    actor = client.submit(replace(base, entrypoint=python(code)))
    [trial] = sweep.jobs
    for job in (command, unprotected, trial, actor):
        wait_for_checkpoint(job, {"state": "2"})
    wait_for_checkpoint(ranks, {"state0": "2", "state1": "2"})
    for job in (command, unprotected, trial, actor, ranks):
        wait_for_output(job, f"starts at 0 on {doomed.name} with cats")
    filler.stop()

    new_kernel()
    doomed.kill()
    for job in (command, sweep, ranks, actor):
        wait_until(lambda job=job: has_ended(hosts, job.id), 250)

    for job_id in (command.id, trial.id, ranks.id, actor.id):
        job = client.job(job_id)
        before, _, after = job.logs().partition("Attempt 2 of 2 starts here")
        assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
        assert f"The node {doomed.name} was lost" in before
        assert ("starts at 0" in before, "starts at 3" in after) == (True, True)
    job = client.job(command.id)
    assert job.status().attempts == 2
    assert (job.download(tmp_path / "out") / "model.txt").read_text() == "trained from 3"
    assert [listed.id for listed in client.jobs() if "attempt" in listed.id] == []

    lost = client.job(unprotected.id)
    assert (lost.wait().phase, checkpoint_of(lost)) == (rw.Phase.FAILED, {"state": "2"})
    resumed = lost.resubmit(resume=True)
    assert resumed.wait().phase is rw.Phase.SUCCEEDED
    assert f"starts at 3 on {other.name} with cats" in resumed.logs()


@pytest.mark.exhaustive
def test_an_eviction_of_one_pod_has_all_ranks_save_and_start_again(hosts, client, gate, tmp_path):
    spec = resumable_spec(tmp_path, gate, env={"SAVE_SECONDS": "4"}, nodes=2, num_cpus=1.5)
    job = client.submit(replace(spec, restarts=1))
    wait_for_checkpoint(job, {"state0": "2", "state1": "2"})
    hook = hosts.workers[0].start_prestop_hook(100)
    wait_for_output(job, "was evicted")
    hook.terminate()  # This host stays, and its hook would evict the next attempt too.
    hook.wait()
    assert job.wait().phase is rw.Phase.SUCCEEDED
    assert own_output(job.logs()).count("saved at the signal") == 2
    assert own_output(job.logs()).count("starts at 11") == 2


@pytest.mark.exhaustive
def test_tasks_on_every_node_get_an_input_that_no_earlier_job_has_spoilt(hosts, client, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/large").write_bytes(content := os.urandom(40_000_000))
    digest = hashlib.sha256(content).hexdigest()[:8]
    expected = sorted(f"{host.name} {digest}" for host in (hosts.head, *hosts.workers))
    for _ in range(2):
        job = client.submit(rw.JobSpec(python(READ_EVERYWHERE), inputs={"data": tmp_path}))
        assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
        assert f"read: {expected}" in job.logs()
