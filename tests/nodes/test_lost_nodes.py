"""Losing a host takes Ray half a minute, so one test loses two, and with them several jobs."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.model.nodes import Fate, Role
from tests.support.jobs import own_output, python, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

SLEEP = "echo started; sleep 600"
ACTOR = """
    import time, ray

    @ray.remote(num_cpus=0, resources=PLACE)
    class Learner:
        def learn(self):
            print("started")
            time.sleep(600)

    learner = Learner.remote()
    ray.get(learner.learn.remote())
"""
TASK = """
    import time, ray

    @ray.remote(num_cpus=0, resources=PLACE, max_retries=0)
    def crunch():
        print("started")
        time.sleep(600)

    ray.get(crunch.remote())
"""
TRAIN = """
    import socket, time, ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def train():
        print("rank", ray.train.get_context().get_world_rank(), "on", socket.gethostname())
        time.sleep(600)

    scaling = ray.train.ScalingConfig(
        num_workers=2, resources_per_worker={"CPU": 0.5}, placement_strategy="STRICT_SPREAD"
    )
    DataParallelTrainer(train, scaling_config=scaling).fit()
"""


def place_on(host):
    return {f"node:{host.ip}": 0.01}


def on(host, code):
    return rw.JobSpec(python(code.replace("PLACE", str(place_on(host)))))


def rank_on(host, job):
    def find():
        log = own_output(job.logs())
        return [rank for rank in (0, 1) if f"rank {rank} on {host.name}\n" in log]

    return wait_until(find)[0]


def loss_of(job):
    return loop.call(lambda: job._async.diagnosis).lost_node


def preempt(hosts, host):
    reason = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot"]
    deadline = ["--deadline-remaining-seconds", "1"]  # Without one, Ray calls it a plain death.
    assert not hosts.run_inside("drain-node", "--node-id", host.node_id, *reason, *deadline)
    host.kill()


@pytest.mark.exhaustive
def test_hosts_that_die_or_are_preempted_are_named_with_what_they_ran(hosts, client):
    host = hosts.workers[0]
    env = {"RAY_DEDUP_LOGS": "0", "RAY_TRAIN_V2_ENABLED": "1"}
    train = client.submit(rw.JobSpec(python(TRAIN), env=env))
    command = "echo rank $RANK on $(hostname); sleep 600"
    ranks = client.submit(rw.JobSpec(command, nodes=2, num_cpus=0.25))
    actor, task = client.submit(on(host, ACTOR)), client.submit(on(host, TASK))
    driver = client.submit(rw.JobSpec(SLEEP, resources=place_on(host)))
    earlier = client.submit(rw.JobSpec(python("raise KeyError(7)"), resources=place_on(host)))
    for job in (actor, task, driver):
        wait_for_output(job, "started")
    rank, train_rank = rank_on(host, ranks), rank_on(host, train)
    earlier.wait()
    hosts.replenish(3)  # Only now, so that it has none of those jobs.
    spot = hosts.workers[-1]
    spec = rw.JobSpec(f"echo {{lr}}; {SLEEP}", resources=place_on(spot))
    [trial] = client.submit_sweep(spec, {"lr": [1]}).jobs
    wait_for_output(trial, "started")
    preempt(hosts, spot)
    host.kill()

    # This job fails long before Ray misses its node's heartbeats.
    first = wait_until(lambda: (status := actor.status()).phase.is_final and status)
    assert first.reason.startswith((f"Node {host.name} stopped", f"Node {host.name} died"))
    for job, ran in {
        actor: "the actor Learner",
        task: "the task crunch",
        driver: "the job's driver",
        ranks: f"rank {rank}",
        train: f"Ray Train's rank {train_rank}",
    }.items():
        reason = job.wait(200).reason
        assert reason.startswith(f"Node {host.name} died. It ran {ran}. Run the job"), job.logs()
    workers = loop.run(loop.call(lambda: ranks._async.inspection).roster()).workers
    assert [worker.name for worker in workers if worker.state == "Lost"] == [f"Rank {rank}"]
    assert f"Rank {rank} was lost with its node {host.name}, which died," in ranks.logs()
    assert trial.wait(200).reason == (
        f"Node {spot.name} was preempted. It ran the job's driver. "
        "Run the job again, from a checkpoint or on nodes that are not preemptible."
    )
    assert loss_of(trial).fate is Fate.PREEMPTED

    new_kernel()
    loss = loss_of(client.job(ranks.id))
    assert (loss.fate, loss.role, loss.ranks) == (Fate.DIED, Role.RANK, (rank,))
    assert loss.node_id == host.node_id
    earlier.delete(local_only=True)
    assert client.job(earlier.id).status().reason.startswith("KeyError: 7")
