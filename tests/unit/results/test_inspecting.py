"""A job's stacks and use of resources, in code and from the terminal, with the real runner."""

import json

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.backends.ray.stack_jobs import StackJobs
from rayjob_widgets.cli import main
from rayjob_widgets.model.workers import Stack
from rayjob_widgets.remote.rayjob_runner.vitals.nodes import NodeMeter
from tests.support.files import write_files
from tests.support.jobs import wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

STUCK = """\
import time
ballast = b"x" * 100_000_000
def load():
    print("loading")
    time.sleep(600)  # with planted-token
load()
"""


@pytest.fixture
def stuck(node, tmp_path):
    folder = write_files(tmp_path / "code", {"stuck.py": STUCK})
    spec = rw.JobSpec("python stuck.py", working_dir=folder, env={"HF_TOKEN": "planted-token"})
    wait_for_output(job := node.client.submit(spec), "loading")
    return job


def peak_of(rows):
    return max((row["memory_bytes"] for row in rows if row["source"] == "job"), default=0)


def test_stacks_as_text_and_from_the_terminal(node, stuck, capfd):
    text = stuck.stacks()
    heading, *lines = text.splitlines()
    assert heading.startswith("python stuck.py (pid ")
    assert heading.endswith(") in load, stuck.py:5")
    assert lines[0] == "    stuck.py:5 in load"
    assert lines[1].startswith("      time.sleep(600)")
    assert "planted" not in text
    main(["stacks", stuck.id])
    assert list(node.jobs) == [stuck.id]
    assert capfd.readouterr().out == f"{text}\n"
    stuck.stop()
    stuck.wait()
    with pytest.raises(rw.RayJobError, match="Only a running job has stacks"):
        stuck.stacks()


def test_usage_as_rows_and_from_the_terminal_also_with_the_cluster_gone(node, stuck, capfd):
    wait_until(lambda: peak_of(stuck.usage()) > 100e6)
    assert stuck.usage()[-1].keys() == {"seconds", "source", "memory_bytes", "cpus"}
    stuck.stop()
    stuck.wait()
    rows = stuck.usage()
    new_kernel()
    node.server.stop()
    main(["usage", stuck.id, "--json"])
    assert json.loads(capfd.readouterr().out) == rows
    main(["usage", stuck.id])
    header, memory, _ = map(str.split, capfd.readouterr().out.splitlines())
    assert (header[:2], memory[:2], memory[-1]) == (["SOURCE", "QUANTITY"], ["job", "memory"], "MB")


def test_what_cannot_be_had_is_said(node, caplog):
    bare = node.client.submit(rw.JobSpec("sleep 600", runner=False))
    with pytest.raises(rw.RayJobError, match="Only a job with the runner"):
        bare.stacks()
    assert bare.usage() == []
    assert "has no runner" in caplog.text
    sweep = node.client.submit_sweep(rw.JobSpec("echo {a}"), {"a": [1]})
    with pytest.raises(rw.InvalidInputError, match=f"{sweep.id}-trial-1"):
        node.client.job(sweep.id).usage()
    node.server.stop()
    for question in (bare.usage, bare.stacks):
        with pytest.raises(rw.UnreachableError):
            question()


def test_an_equal_pid_on_another_node_is_another_process(node, stuck, monkeypatch, caplog):
    async def answers(*_):
        return [[Stack(7, "a", "ray::Actor", None, "")], [], None, []]

    for name in "abc":
        node.add_node(name, {"CPU": 1})
        actor = {"actor_id": name, "class_name": "Actor", "state": "ALIVE", "pid": 7}
        node.actors.append({**actor, "job_id": "02000000", "node_id": name})
    node.jobs[stuck.id].info["job_id"] = "02000000"
    monkeypatch.setattr(StackJobs, "_run", answers)
    new_kernel()
    job = node.client.job(stuck.id)
    assert job.stacks().endswith(
        "There was no answer from c.\n\nThese have no hook for stacks: Actor (pid 7 on b)."
    )
    job.usage()
    assert "own figures are of its driver's node" in caplog.text


def test_no_stacks_are_not_blamed_on_the_job_when_a_node_is_silent(node, stuck, monkeypatch):
    async def answers(*_):
        if is_fatal:
            node.jobs[stuck.id].end("FAILED", 1)
        return [[], None]

    node.add_node("worker", {"CPU": 1})
    monkeypatch.setattr(StackJobs, "_run", answers)
    new_kernel()
    job, is_fatal = node.client.job(stuck.id), False
    assert job.stacks() == "There was no answer from worker."
    is_fatal = True
    with pytest.raises(rw.RayJobError, match="this one is FAILED"):
        job.stacks()


@pytest.fixture
def token(node, tmp_path):
    """The file of the one token that the node's own programs may use, as Kubernetes mounts it."""
    (file := tmp_path / "token").write_text("first-token")
    node.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(file)}

    async def answer(request):
        if request.headers.get("Authorization") not in {None, f"Bearer {file.read_text()}"}:
            return web.Response(status=403, text="Forbidden: Invalid authentication token")
        return await node.handle(request)

    node.server.fault = answer
    return file


def test_a_sweep_outlives_its_token(node, token, gate):
    command = (
        f"touch '{gate.folder}/started {{a}}'; until [ -e {gate.folder}/open ]; do sleep .1; done"
    )
    sweep = node.client.submit_sweep(rw.JobSpec(command), {"a": [1, 2]}, max_parallel=1)
    wait_until(gate.started)
    token.write_text("second-token")
    gate.open()
    assert sweep.wait(100).phase is rw.Phase.SUCCEEDED
    assert gate.started() == [1, 2]


def test_the_runner_outlives_its_token_and_counts_only_its_own_workers(node, token):
    def summary(name, workers):
        stats = [{"pid": pid, "jobId": job} for pid, job in workers.items()]
        return {"raylet": {"nodeId": name, "state": "ALIVE", "coreWorkersStats": stats}}

    async def answer(request):
        response = await guard(request)
        if request.path == "/nodes" and response.status != 403:
            nodes = [summary("node", {7: "02"}), summary("a", {7: "03", 8: "02"})]
            return web.json_response({"data": {"summary": nodes}})
        if request.path.startswith("/nodes/"):
            workers = [{"pid": n, "memoryInfo": {"rss": n * 1e6}, "cpuPercent": 50} for n in (7, 8)]
            return web.json_response({"data": {"detail": {"workers": workers}}})
        return response

    guard, node.server.fault = node.server.fault, answer
    node.add("job", job_id="02")
    nodes = NodeMeter("job", node.env)
    token.write_text("second-token")
    sample = nodes.read()
    assert (sample.memory, sample.cpus) == (8e6, 0.5)
