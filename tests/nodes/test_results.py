"""A run's log, value and files are safe on the head, whatever becomes of the workers."""

import os
import re
import time
from pathlib import Path

import pyarrow.parquet
import pytest

import rayjob_widgets as rw
from tests.support.files import contents, write_files
from tests.support.hosts import KEPT_GB
from tests.support.jobs import fit_spec, own_output, python, wait_for_output
from tests.support.kernels import without_a_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

ON_EACH_WORKER = """
import os, ray, socket, time
from pathlib import Path
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

def on_each_worker(function):
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
    task = ray.remote(function)
    return ray.get([task.options(scheduling_strategy=On(n, soft=False)).remote() for n in nodes])

ray.init()
"""


def unwatched(hosts, *jobs):
    """Forgets all that this machine knows, and waits for the jobs' end as no kernel would."""
    without_a_kernel()
    for job in jobs:
        wait_until(lambda job=job: hosts.get(f"/api/jobs/{job.id}")["end_time"])


def test_the_log_value_and_files_outlive_the_worker(hosts, client, gate, tmp_path, caplog):
    def train(opened):
        while not Path(opened).exists():
            time.sleep(0.05)
        Path("model.pt").write_bytes(bytes(range(256)) * 160_000)
        print("epoch 1 loss=0.25")
        return {"score": 0.5}

    params = {"opened": str(gate.folder / "open")}
    job = client.submit(rw.JobSpec(train, params=params, num_cpus=1, outputs=["model.pt"]))
    failing = client.submit(rw.JobSpec(python("raise KeyError('label')"), num_cpus=1))
    without_a_kernel()
    gate.open()
    unwatched(hosts, job, failing)
    for worker in hosts.workers:
        worker.remove()

    caplog.clear()
    job, failing = (hosts.client().job(earlier.id) for earlier in (job, failing))
    assert job.result() == {"score": 0.5}
    assert own_output(job.logs()) == "epoch 1 loss=0.25\n"
    assert (job.download(tmp_path) / "model.pt").read_bytes() == bytes(range(256)) * 160_000
    assert failing.status().reason.startswith("KeyError: 'label'")
    assert not caplog.text
    # Nothing of ours shows among the cluster's jobs.
    assert all(info["submission_id"] for info in hosts.get("/api/jobs/"))


def test_a_sweep_keeps_every_trial_and_says_when_one_cannot_be_read(
    hosts, client, tmp_path, gate, caplog
):
    spec = fit_spec(tmp_path / "code", num_cpus=1, env=gate.env)
    sweep = client.submit_sweep(spec, {"lr": [0.5, 0.1, 0.3]})
    without_a_kernel()
    gate.open()
    unwatched(hosts, sweep)
    for worker in hosts.workers:
        worker.remove()

    caplog.clear()
    again = hosts.client().sweep(sweep.id)
    losses = {row["lr"]: row["val_loss"] for row in again.results()}
    assert None not in losses.values()
    best = again.best("val_loss")
    assert best.params == {"lr": min(losses, key=losses.get)}
    assert [*best.files()] == ["model.txt"]
    assert not caplog.text

    without_a_kernel()
    (hosts.run_folder(best) / "driver.log").unlink()
    again = hosts.client().sweep(sweep.id)
    assert again.best("val_loss").id != best.id
    assert f"The metrics of {best.id} may be incomplete" in caplog.text
    [row] = [row for row in again.results() if row["job_id"] == best.id]
    assert row["val_loss"] is None
    assert "The node that ran this job is gone." in row["reason"]


@pytest.mark.exhaustive
def test_what_the_head_has_no_room_for_stays_on_its_node_and_is_named(
    hosts, client, tmp_path, caplog
):
    command = f"truncate -s {int(KEPT_GB * 1e9)} big; echo 1 > small"
    job = client.submit(rw.JobSpec(command, num_cpus=1, outputs=["big", "small"]))
    assert job.wait().phase is rw.Phase.SUCCEEDED
    worker = hosts.host_of(job)
    assert job.files() == {"big": KEPT_GB * 1e9, "small": 2}
    assert f"Only on the node {worker.name}, since the head keeps at most" in caplog.text
    assert (job.download(tmp_path / "early") / "big").stat().st_size == KEPT_GB * 1e9

    worker.remove()
    without_a_kernel()
    with pytest.raises(rw.RayJobError, match=r"Could not fetch big\. .*The other files were"):
        hosts.client().job(job.id).download(tmp_path / "late")
    assert contents(tmp_path / "late") == {"small": "1\n"}


def test_what_a_stop_handler_saves_reaches_the_head_after_the_runner_is_killed(
    hosts, client, tmp_path
):
    command = python("""
        import pathlib, signal, time
        signal.signal(signal.SIGTERM, lambda *_: pathlib.Path("last.pt").write_text("weights"))
        print("ready")
        time.sleep(600)
    """)
    job = client.submit(rw.JobSpec(command, num_cpus=1, outputs=["last.pt"]))
    wait_for_output(job, "ready")
    job.stop()
    unwatched(hosts, job)
    wait_until((hosts.run_folder(job) / "report.json").exists)
    hosts.host_of(job).remove()
    assert contents(hosts.client().job(job.id).download(tmp_path)) == {"last.pt": "weights"}


@pytest.mark.exhaustive
def test_every_ranks_files_come_back_and_rank_0_keeps_its_names(client, tmp_path, caplog):
    command = (
        "mkdir ckpt; echo $RANK | tee ckpt/shard$RANK.pt ckpt/meta.json > $RAYJOB_OUTPUT_DIR/n"
    )
    folder = write_files(tmp_path / "code", {"unused": ""})
    job = client.submit(rw.JobSpec(command, working_dir=folder, nodes=2, outputs=["ckpt"]))
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    assert contents(job.download(tmp_path / "out")) == {
        **dict.fromkeys(["ckpt/shard0.pt", "ckpt/meta.json", "n"], "0\n"),
        **dict.fromkeys(["ckpt/shard1.pt", "rank-1/ckpt/meta.json", "rank-1/n"], "1\n"),
    }
    assert "In rank-1/, since another node wrote the same name: ckpt/meta.json, n." in caplog.text


def test_a_stop_with_more_time_brings_every_ranks_files(client, tmp_path):
    spec = rw.JobSpec(
        "touch $RAYJOB_OUTPUT_DIR/$RANK.pt; echo saved $RANK; sleep 600",
        nodes=2,
        env={"RAY_JOB_STOP_WAIT_TIME_S": "100"},
    )
    job = client.submit(spec)
    wait_for_output(job, "saved 0")
    wait_for_output(job, "saved 1")
    job.stop()
    assert job.wait().phase is rw.Phase.STOPPED
    assert job.files() == {"0.pt": 0, "1.pt": 0}


def test_a_functions_value_is_rank_0s(client):
    def rank():
        return os.environ["RANK"]

    assert client.submit(rw.JobSpec(rank, nodes=2)).result(200) == "0"


def test_dead_nodes_leave_the_other_ranks_files_and_the_log_so_far(hosts, client, tmp_path, caplog):
    command = "hostname > shard$RANK.pt; echo rank $RANK is on $(hostname).; sleep 600"
    folder = write_files(tmp_path / "code", {"unused": ""})
    job = client.submit(rw.JobSpec(command, working_dir=folder, nodes=2, outputs=["*.pt"]))
    wait_for_output(job, "rank 0 is on")
    wait_for_output(job, "rank 1 is on")
    [doomed] = [w for w in hosts.workers if f"rank 0 is on {w.name}." in job.logs()]
    [survivor] = {*hosts.workers} - {doomed}
    place = {"ray.io/node-id": doomed.node_id}
    single = client.submit(rw.JobSpec("echo begun; sleep 600", label_selector=place))
    partial = hosts.run_folder(single) / "driver.log.partial"
    wait_until(lambda: partial.exists() and "begun" in own_output(partial.read_text()))
    doomed.kill()

    assert job.wait().phase is rw.Phase.FAILED
    assert "Rank 0 was lost with its node" in job.logs()
    assert contents(job.download(tmp_path / "out")) == {"shard1.pt": f"{survivor.name}\n"}
    assert f"The node {doomed.name} left the cluster" in caplog.text

    unwatched(hosts, single)
    log = own_output(hosts.client().job(single.id).logs())
    assert log.startswith("begun\n")
    assert "The end of this log may be missing. The node that ran this job is gone." in log


@pytest.mark.exhaustive
def test_what_tasks_wrote_comes_back_from_a_node_that_went_while_the_job_ran(
    hosts, client, gate, tmp_path, caplog
):
    script = f"""{ON_EACH_WORKER}
def write():
    Path("out").mkdir()
    for name in (socket.gethostname(), "same"):
        Path("out", name).write_text(socket.gethostname())

def await_file(name):
    while not Path({str(gate.folder)!r}, name).exists():
        time.sleep(0.05)

on_each_worker(write)
Path("out").mkdir()
Path("out/same").write_text("driver")
await_file("quiet")
on_each_worker(lambda: Path("out", socket.gethostname()).write_text("rewritten in an instant"))
await_file("open")
"""
    folder = write_files(tmp_path / "code", {"main.py": script})
    job = client.submit(rw.JobSpec("python main.py", working_dir=folder, outputs=["out", "none"]))
    gone, stays = hosts.workers
    copies = hosts.run_folder(job, is_private=True) / "gathered" / gone.node_id[:16]

    def copied():
        return [path.read_text() for path in copies.glob("*") if not path.suffix]

    wait_until(lambda: len(copied()) == 2)
    wait_until(lambda: gone.idle_seconds > 15)  # The courier does not keep an autoscaler off it.
    (gate.folder / "quiet").touch()
    wait_until(lambda: "rewritten in an instant" in copied())
    gone.remove()
    gate.open()
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    expected = {"out/same": "driver"}
    for name in (gone.name, stays.name):
        expected |= {f"out/{name}": "rewritten in an instant", f"node-{name}/out/same": name}
    assert contents(job.download(tmp_path / "out")) == expected
    assert f"The node {gone.name} left the cluster before the job's end. Its outputs" in caplog.text
    assert "none matched no file" in caplog.text
    assert "out matched no file" not in caplog.text
    # The copy of the upload, and what was collected, does not stay on a worker.
    wait_until(lambda: not contents(hosts.run_folder(job, stays, is_private=True) / "work"))


@pytest.mark.exhaustive
def test_the_last_writer_keeps_a_name_and_a_node_that_went_at_once_is_named(
    hosts, client, gate, tmp_path, caplog
):
    hosts.replenish(3)
    first, second, gone = hosts.workers
    script = f"""{ON_EACH_WORKER}
def write(node, text):
    task = ray.remote(lambda: Path("best.txt").write_text(text))
    ray.get(task.options(scheduling_strategy=On(node, soft=False)).remote())

def await_file(name):
    while not Path({str(gate.folder)!r}, name).exists():
        time.sleep(0.05)

write({first.node_id!r}, "old")
write({second.node_id!r}, "new")
await_file("paused")
write({gone.node_id!r}, "lost")
print("written")
await_file("open")
"""
    folder = write_files(tmp_path / "code", {"main.py": script})
    job = client.submit(rw.JobSpec("python main.py", working_dir=folder, outputs=["best.txt"]))
    wait_until((hosts.run_folder(job, is_private=True) / "other-nodes").exists)
    [courier] = hosts.head.processes_with("rayjob_runner.courier", job.id)
    courier.suspend()  # So that it surely has not looked at the third node.
    (gate.folder / "paused").touch()
    wait_for_output(job, "written")
    gone.remove()
    courier.resume()
    gate.open()
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    files = contents(job.download(tmp_path / "out"))
    assert files == {"best.txt": "new", f"node-{first.name}/best.txt": "old"}
    assert re.findall(r"The node (\S+) left", caplog.text) == [gone.name]


@pytest.mark.exhaustive
def test_ray_data_writes_its_parts_on_the_workers_and_all_come_back(client, tmp_path):
    script = """
import os, ray
ray.data.range(1000, override_num_blocks=8).write_parquet("out")
ray.data.range(10).write_csv(os.environ["RAYJOB_OUTPUT_DIR"])
"""
    folder = write_files(tmp_path / "code", {"main.py": script})
    job = client.submit(rw.JobSpec("python main.py", working_dir=folder, outputs=["out"]))
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    out = job.download(tmp_path / "out")
    assert sorted(pyarrow.parquet.read_table(out / "out")["id"].to_pylist()) == [*range(1000)]
    rows = [line for part in out.glob("*.csv") for line in part.read_text().split()[1:]]
    assert sorted(map(int, rows)) == [*range(10)]


@pytest.mark.exhaustive
def test_two_runs_of_one_folder_are_apart_on_every_node(client, tmp_path):
    script = f"""{ON_EACH_WORKER}
def look():
    before = sorted(name for name in os.listdir() if name != "__pycache__")
    Path("checkpoint").touch()
    return before, os.getcwd()

seen = on_each_worker(look)
print("seen", [before for before, _ in seen], {{cwd for _, cwd in seen}} == {{os.getcwd()}})
"""
    spec = rw.JobSpec("python main.py", working_dir=write_files(tmp_path, {"main.py": script}))
    for _ in range(2):
        (job := client.submit(spec)).wait()
        assert "seen [['main.py'], ['main.py']] True" in job.logs()
        assert job.files() == {}
