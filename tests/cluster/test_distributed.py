"""Ranks on a real Ray."""

import re
from importlib.util import find_spec

import psutil
import pytest

import rayjob_widgets as rw
from rayjob_widgets.codeflare import DDPJobDefinition
from tests.support.files import write_files
from tests.support.pip_index import pip_index
from tests.support.programs import missing
from tests.support.waiting import collect, wait_until

pytestmark = pytest.mark.extended

ALL_REDUCE = """\
import sys, rjwddp, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
print(f"total={total.item()}", rjwddp.BUILD, sys.argv[1:])
dist.destroy_process_group()
"""


def said(log):
    return sorted(re.findall(r"\(rank(\d) pid=\d+\)\x1b\[0m (.*)", log))


def are_gone(pids):
    return not any(psutil.pid_exists(p) and psutil.Process(p).status() != "zombie" for p in pids)


def test_a_two_rank_all_reduce_with_a_private_index(client, tmp_path, monkeypatch):
    if not find_spec("torch"):
        missing("PyTorch", "Install its CPU build in .venv-tests, or name it in TEST_PACKAGES.")
    monkeypatch.chdir(write_files(tmp_path, {"mnist.py": ALL_REDUCE, "requirements.txt": "rjwddp"}))
    with pip_index("rjwddp", "private") as index:
        job = DDPJobDefinition(
            name="mnisttest",
            script="mnist.py",
            script_args=["a b", 2],
            j="2x1",
            env={"PIP_INDEX_URL": index.address, "PIP_TRUSTED_HOST": "127.0.0.1"},
            scheduler_args={"requirements": "requirements.txt"},
        ).submit(client)
        assert job.wait(200).phase is rw.Phase.SUCCEEDED, job.logs()
    results = [pair for pair in said(job.logs()) if "total" in pair[1]]
    assert results == [(rank, "total=3.0 private ['a b', '2']") for rank in "01"]
    assert sorted(row["worker"][:5] for row in job.metrics() if "total" in row) == [
        "rank0",
        "rank1",
    ]


def test_ranks_get_torchruns_variables_and_their_nodes_gpus():
    command = (
        "printf '\\r1%%\\r'; echo $RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $CUDA_VISIBLE_DEVICES"
    )
    spec = rw.JobSpec(command, nodes=2, processes_per_node=2, num_cpus=0.5, num_gpus=1)
    with rw.LocalCluster(num_cpus=2, num_gpus=4) as cluster:  # Ray takes their number on trust.
        job = cluster.client().submit(spec)
        lines = [text.split() for _, text in said(collect(job.tail())) if "/" in text]
        assert job.status().entrypoint == command
        stored = rw.client.loop.run(job._async.binding._bound[0].backend.spec_of(job._async.status))
        assert (stored.entrypoint, stored.nodes) == (command, 2)
        assert "py_modules" not in stored.runtime_env
    assert [line[:3] for line in lines] == [[f"{n}/4", str(n % 2), "127.0.0.1"] for n in range(4)]
    gpus = [line[3] for line in lines]
    assert gpus[0] == gpus[1] != gpus[2] == gpus[3]
    assert sorted(",".join(gpus[1:3]).split(",")) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("end", [pytest.param("failure", marks=pytest.mark.oldest), "stop"])
def test_one_failure_or_a_stop_ends_every_rank(client, tmp_path, end):
    script = f"""\
import os, subprocess, time
print("pids", os.getpid(), subprocess.Popen(["sleep", "600"]).pid)
while not (os.environ["RANK"] == "1" and os.path.exists({str(tmp_path / "fail")!r})):
    time.sleep(0.05)
raise ValueError("bad batch")"""
    folder = write_files(tmp_path, {"rank.py": script})
    job = client.submit(rw.JobSpec("python rank.py", working_dir=folder, nodes=2))
    found = wait_until(lambda: len(p := re.findall(r"pids (\d+) (\d+)", job.logs())) == 2 and p)
    if end == "stop":
        job.stop()
        assert job.wait(60).phase is rw.Phase.STOPPED
    else:
        (tmp_path / "fail").touch()
        assert job.wait(60).reason.startswith("ValueError: bad batch (rank.py:5, in rank 1).")
    wait_until(lambda: are_gone(int(pid) for pair in found for pid in pair))


def test_more_ranks_than_there_is_room_for(client):
    [problem] = rw.JobSpec("true", nodes=3).check(client)
    assert problem.message.startswith("Needs 3 times 1 CPU, where the cluster has room for 2.")


def test_codeflares_amounts_are_for_each_node():
    spec = DDPJobDefinition(m="pkg.train", j="3x2", cpu=4, gpu=2, memMB=2048).spec
    assert (spec.entrypoint, spec.nodes, spec.processes_per_node) == ("python -m pkg.train", 3, 2)
    assert (spec.num_cpus, spec.num_gpus, spec.memory) == (2, 1, 1024**3)
    for arguments in (
        {},
        {"script": "a.py", "j": "1:2x1"},
        {"m": "a", "scheduler_args": {"x": ""}},
    ):
        with pytest.raises(rw.InvalidInputError):
            DDPJobDefinition(**arguments)
