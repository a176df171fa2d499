"""Whether a failure is put down to a lost node. The messages are as a real Ray wrote them."""

import asyncio
import json

import pytest
from aiohttp import web
from ray.core.generated.common_pb2 import NodeDeathInfo

import rayjob_widgets as rw
from rayjob_widgets.diagnosis import deaths
from rayjob_widgets.model.nodes import Fate, NodeLoss, Role
from rayjob_widgets.remote import rayjob_ranks
from rayjob_widgets.spec.cluster.placement import Placement
from tests.support.kernels import forget_everything

ACTOR_ID, JOB = "a07bab4ddd744a93c35e1c7a02000000", "02000000"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 8, in <module>\n'
UNAVAILABLE = (
    f"{TRACEBACK}ray.exceptions.ActorUnavailableError: The actor {ACTOR_ID} is unavailable: The "
    "actor is temporarily unavailable: RpcError: RPC error: Socket closed rpc_code: 14.\n"
)
DRIVER_LOST = (
    "Job supervisor actor died: The actor died unexpectedly before finishing this task.\n"
    "\tclass_name: JobSupervisor\n\tpid: 112\n\tip: 10.0.0.2\n"
    "The actor died because its node has died. Node Id: w1\n"
    "\tthe actor's node was preempted: spot"
)
RANK_LOST = "Rank 2 was lost with its node, so all ranks were ended.\n"
DIED, IDLE = "Unexpected termination: health check failed", "Terminated due to idle"
PREEMPTED, SIGTERM = "Terminated due to preemption: spot", "Expected termination: received SIGTERM"


def worker(world, name="w1"):
    return world.ray.add_node(name, {"CPU": 2})


async def job_with_an_actor(world):
    node = worker(world)
    job, remote = await world.running()
    remote.info["job_id"] = JOB
    actor = {"actor_id": ACTOR_ID, "class_name": "Learner", "state": "ALIVE", "pid": 7}
    world.ray.actors = [{**actor, "job_id": JOB, "node_id": "w1"}]
    await asyncio.sleep(60)
    return job, remote, node


async def job_with_ranks(world):
    """Ranks 0 and 1 are on w1, and 2 and 3 on w2."""
    silence = {"seconds": 1, "usual": 1, "bursts": 1}
    ranks = [
        {"rank": n, "pid": 7, "node_id": f"w{n // 2 + 1}", "exit_code": None, "silence": silence}
        for n in range(4)
    ]

    async def answer(request):
        if request.query.get("filename", "").endswith("/ranks.json"):
            return web.Response(text=json.dumps({"version": 1, "ranks": ranks}))
        return None

    world.fault, nodes = answer, [worker(world), worker(world, "w2")]
    job, remote = await world.running(rw.JobSpec("true", nodes=2, processes_per_node=2))
    await asyncio.sleep(60)
    return job, remote, nodes


def fail(remote, output, code=1):
    remote.say(output)
    remote.end("FAILED", code)


def failed_rank(error):
    lines = [f"(rank0 pid=7) {line}\n" for line in f"{TRACEBACK}{error}".splitlines()]
    return "".join(lines) + "Rank 0 exited with code 1, so all ranks were ended.\n"


@pytest.mark.parametrize(
    ("message", "fate", "said"),
    [
        (DIED, Fate.DIED, "died. It ran the job's driver. Run the job again. If this recurs"),
        (PREEMPTED, Fate.PREEMPTED, "was preempted. It ran the job's driver. Run the job again,"),
        (IDLE, Fate.REMOVED, "was removed by the autoscaler. It ran the job's driver. Reserve"),
        (SIGTERM, Fate.SHUT_DOWN, "was shut down. It ran the job's driver. Its pod may have"),
        ("Something new", Fate.UNKNOWN, "was lost. It ran the job's driver."),
    ],
)
async def test_the_drivers_node(world, message, fate, said):
    node = worker(world)
    job, remote = await world.running()
    world.ray.lose(node, message)
    remote.info.update(driver_node_id="w1", message=DRIVER_LOST)
    remote.end("FAILED", None)
    assert (await job.wait()).reason.startswith(f"Node w1 {said}")
    assert job.diagnosis.lost_node == NodeLoss(fate, Role.DRIVER, "w1", "w1")


async def test_a_silent_node_is_named_at_once_and_its_fate_when_ray_knows_it(world):
    job, remote, node = await job_with_an_actor(world)
    node["answers"] = False
    fail(remote, UNAVAILABLE)
    assert (await job.refresh()).reason.startswith("Node w1 stopped answering. It ran the actor")
    assert "stopped answering" in (await job.wait(5)).reason
    world.loop.call_later(25, world.ray.lose, node, PREEMPTED)
    await asyncio.sleep(40)  # Nobody waits, and the record must still get it.

    await forget_everything()
    world.ray.nodes.pop()
    job = await world.client().job(job.status.job_id)
    assert job.status.reason.startswith("Node w1 was preempted. It ran the actor Learner.")
    assert job.diagnosis.lost_node.fate is Fate.PREEMPTED
    assert [(w.state, w.note) for w in (await job.inspection.roster()).workers] == [
        ("Lost", "Node w1 was preempted")
    ]


async def test_a_list_that_overtakes_the_diagnosis_does_not_hide_it(world):
    job, remote, _ = await job_with_an_actor(world)

    async def hanging(request):
        if request.query.get("node_id") == "w1":
            await world.client().jobs()
            await asyncio.sleep(30)

    world.fault = hanging
    fail(remote, UNAVAILABLE)
    assert (await job.refresh()).reason.startswith("Node w1 stopped answering.")


async def test_a_node_that_answers_again_is_not_blamed(world):
    job, remote, node = await job_with_an_actor(world)
    node["answers"] = False
    fail(remote, UNAVAILABLE)
    assert "stopped answering" in (await job.refresh()).reason
    world.loop.call_later(10, node.update, {"answers": True})
    assert "could no longer be reached" in (await job.wait()).reason
    assert job.diagnosis.lost_node is None


async def test_waiting_ends_if_ray_never_decides(world):
    job, remote, node = await job_with_an_actor(world)
    node["answers"] = False
    fail(remote, UNAVAILABLE)
    assert "stopped answering" in (await job.wait()).reason


async def test_no_node_is_blamed_where_none_can_be_asked(world):
    job, remote, _ = await job_with_an_actor(world)
    for node in world.ray.nodes:
        node["answers"] = False
    fail(remote, UNAVAILABLE)
    await job.wait()
    assert job.diagnosis.lost_node is None


@pytest.mark.parametrize(("message", "later"), [(IDLE, 60), (SIGTERM, 5), (DIED, 600)])
async def test_a_node_that_goes_after_the_job_is_not_blamed(world, message, later):
    _, _, node = await job_with_an_actor(world)
    fail(world.ray.add("theirs", job_id=JOB), UNAVAILABLE)
    await asyncio.sleep(later)
    world.ray.lose(node, message)
    await asyncio.sleep(10)
    job = await world.client().job("theirs")
    assert "could no longer be reached" in (await job.wait()).reason


async def test_a_loss_that_the_job_survived_is_not_blamed_for_its_own_error(world):
    job, remote, node = await job_with_an_actor(world)
    world.ray.lose(node)
    await asyncio.sleep(10)
    fail(remote, f"{UNAVAILABLE}retrying\n{TRACEBACK}ValueError: bad row\n")
    assert (await job.wait()).reason.startswith("ValueError: bad row")


async def test_a_lost_result(world):
    job, remote, node = await job_with_an_actor(world)
    world.ray.tasks = [{"name": "load", "state": "FINISHED", "job_id": JOB, "node_id": "w1"}]
    world.ray.lose(node)
    await asyncio.sleep(600)
    fail(remote, f"{TRACEBACK}ray.exceptions.ObjectLostError: Failed to retrieve object c8ef.\n")
    assert (await job.wait()).reason.startswith("Node w1 died. It ran tasks whose results")


@pytest.mark.parametrize(
    "output",
    [RANK_LOST, UNAVAILABLE, failed_rank("RuntimeError: Connection closed by peer [10.0.0.3]:1")],
)
async def test_a_ranks_node_whoever_notices_first(world, output):
    job, remote, (_, node) = await job_with_ranks(world)
    node["answers"] = False
    fail(remote, output)
    world.loop.call_later(30, world.ray.lose, node)
    assert (await job.wait()).reason.startswith("Node w2 died. It ran ranks 2 and 3. Run")
    assert job.diagnosis.lost_node.ranks == (2, 3)


async def test_further_lost_nodes_are_counted(world):
    job, remote, nodes = await job_with_ranks(world)
    for node in nodes:
        world.ray.lose(node, PREEMPTED)
    fail(remote, RANK_LOST)
    assert "ranks 2 and 3. The job also lost 1 other node." in (await job.wait()).reason


@pytest.mark.parametrize(
    ("output", "is_silent", "said"),
    [
        (failed_rank("KeyError: 'lr'"), True, "KeyError: 'lr'"),
        (RANK_LOST, False, "A node was lost. It ran rank 2."),
    ],
)
async def test_ranks_whose_nodes_are_alive_by_rays_records(world, output, is_silent, said):
    job, remote, (_, node) = await job_with_ranks(world)
    node["answers"] = not is_silent
    fail(remote, output)
    assert (await job.wait()).reason.startswith(said)


@pytest.mark.parametrize(
    ("reason", "fate"),
    [
        (NodeDeathInfo.UNEXPECTED_TERMINATION, Fate.DIED),
        (NodeDeathInfo.AUTOSCALER_DRAIN_PREEMPTED, Fate.PREEMPTED),
        (NodeDeathInfo.AUTOSCALER_DRAIN_IDLE, Fate.REMOVED),
        (NodeDeathInfo.EXPECTED_TERMINATION, Fate.SHUT_DOWN),
        (NodeDeathInfo.UNSPECIFIED, Fate.UNKNOWN),
    ],
)
async def test_the_launcher_names_a_node_that_ray_cannot_be_asked_about(
    world, monkeypatch, reason, fate
):
    record = {"NodeID": "id", "NodeManagerHostname": "gpu-w2.team", "DeathReason": reason}
    monkeypatch.setattr(rayjob_ranks.ray, "nodes", lambda: [record])
    job, remote = await world.running()
    fail(remote, RANK_LOST.replace("node", f"node{rayjob_ranks.describe_node('id')}"))
    assert (await job.wait()).reason.startswith("Node gpu-w2.team ")
    assert job.diagnosis.lost_node == NodeLoss(fate, Role.RANK, "gpu-w2.team", ranks=(2,))


@pytest.mark.parametrize(("has_cluster", "name"), [(True, "w1"), (False, "10.0.0.2")])
async def test_a_rayjob_with_and_without_its_cluster(world, has_cluster, name):
    node = worker(world)
    job = await world.submit("true", world.kube_client(), Placement())
    remote = world.kube.start(job.status.job_id)
    remote.info.update(driver_node_id="w1", message=DRIVER_LOST)
    await job.refresh()
    world.ray.lose(node, PREEMPTED)
    remote.end("FAILED", None)

    async def gone(request):
        return web.Response(status=503) if "/proxy/" in request.path else None

    world.fault = None if has_cluster else gone
    failed = {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "reason": "AppFailed"}
    world.kube.set_status(job.status.job_id, **failed, message=DRIVER_LOST)
    assert (await job.wait()).reason.startswith(f"Node {name} was preempted. It ran the job's")
    assert job.diagnosis.lost_node == NodeLoss(Fate.PREEMPTED, Role.DRIVER, name, "w1")


async def test_a_rayjobs_actor(world):
    _, _, node = await job_with_an_actor(world)
    job = await world.submit("true", world.kube_client(), Placement())
    remote = world.kube.start(job.status.job_id)
    remote.info["job_id"] = JOB
    await asyncio.sleep(10)
    world.ray.lose(node)
    fail(remote, UNAVAILABLE)
    message = "Job entrypoint command failed with exit code 1"
    world.kube.set_status(job.status.job_id, jobStatus="FAILED", message=message)
    assert (await job.wait()).reason.startswith("Node w1 died. It ran the actor Learner.")


async def test_a_list_of_jobs_has_what_rays_message_tells(world):
    world.ray.add("theirs", message=DRIVER_LOST).end("FAILED", None)
    [job] = await world.client().jobs()
    assert job.status.reason.startswith("Node 10.0.0.2 was preempted.")


@pytest.mark.parametrize(
    ("ip", "driver_ip", "line"),
    [
        ("10.0.0.2", "10.0.0.1", "on 2"),
        ("10.0.0.1", "10.0.0.1", "beside the driver"),
        ("10.0.0.4", "10.0.0.1", ""),
        ("10.0.0.3", None, "on 3"),
        (None, None, ""),
    ],
)
def test_forwarded_lines_are_matched_by_node_and_pid(ip, driver_ip, line):
    log = "(A pid=7) beside the driver\n(A pid=7, ip=10.0.0.2) on 2\n(A pid=7, ip=10.0.0.3) on 3\n"
    assert deaths.forwarded_lines(log, deaths.Death("", pid=7, ip=ip), driver_ip) == line


async def test_a_dead_task_is_matched_by_node_and_pid(world):
    job, remote, _ = await job_with_an_actor(world)
    worker(world, "w2")
    dead = {"state": "FAILED", "job_id": JOB, "worker_pid": 9, "error_type": "WORKER_DIED"}
    world.ray.tasks = [{**dead, "name": f"on_{node}", "node_id": node} for node in ("w1", "w2")]

    async def empty_log(request):
        return web.Response() if "pid" in request.query else None

    world.fault = empty_log
    notice = "(raylet) Node ID: w2 Worker PID: 9 Worker exit type: connection error code 2.\n"
    fail(remote, f"{notice}{TRACEBACK}ray.exceptions.WorkerCrashedError: The worker died.\n")
    assert (await job.wait()).reason.startswith("The task on_w2 (pid 9 on w2) ended with no error")
