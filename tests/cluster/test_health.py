"""Whether a job is stuck, and what it uses, on real Ray."""

import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.ray.stack_jobs import StackJobs
from rayjob_widgets.client import loop
from rayjob_widgets.client.health import checkup, remarks
from tests.support.files import write_files
from tests.support.jobs import SCRIPTS, python, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

_STATUS_COMMAND = """\
from rayjob_widgets.cli import main
from rayjob_widgets.client.health import remarks
remarks.LEAST_SILENCE_SECONDS = 8
main()"""
RANKS = """\
import os, time
for step in range(10_000):
    print("step", step)
    time.sleep(600 if step == 3 and os.environ["RANK"] == "1" else 1.2)
"""


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(remarks, "LEAST_SILENCE_SECONDS", 8)
    monkeypatch.setattr(checkup, "EVERY_SECONDS", 1)


def inspect(job, question, *arguments):
    return loop.run(getattr(loop.call(lambda: job._async.inspection), question)(*arguments))


def reason_matching(job, pattern):
    return wait_until(lambda: re.search(pattern, job.status().reason))


@pytest.mark.oldest
@pytest.mark.exhaustive
def test_a_deadlocked_actor(cluster, client, tmp_path, monkeypatch):
    shutil.copy(SCRIPTS / "deadlock.py", tmp_path)
    spec = rw.JobSpec("python deadlock.py", working_dir=tmp_path, env={"HF_TOKEN": "hf_planted"})
    job_id = client.submit(spec).id
    new_kernel()
    job = client.job(job_id)
    pid = int(
        reason_matching(job, r"No output for \d+s\. Worker.step \(pid (\d+)\) has run for")[1]
    )

    reason_matching(job, "The actor late has not started, and needs 2 CPU.")
    command = [sys.executable, "-c", _STATUS_COMMAND, "status", job_id]
    env = {**os.environ, "RAY_AUTH_TOKEN": cluster.token}
    said = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    assert "No output for" in said

    failed, actor, late = inspect(job, "roster").workers
    assert late.note == "Needs 2 CPU"
    assert (failed.name, failed.state, failed.note) == ("parse", "Failed", "ValueError: bad <row>")
    assert (actor.name, actor.state, actor.pid) == ("Worker", "Alive", pid)
    assert inspect(job, "log_of", actor, "out", 10) == b"taking the lock **********\n"

    stacks, notes = inspect(job, "stacks")
    texts = {stack.pid: stack.text for stack in stacks}
    assert "lock.acquire()  # the deadlock" in texts[pid]
    assert any("ray.get(worker.step.remote())" in text for text in texts.values())
    assert not notes
    assert not [listed for listed in client.jobs() if "stacks" in listed.id]

    # As on a cluster of several nodes, where a task goes to each.
    collect, node = StackJobs.collect, actor.node_id
    monkeypatch.setattr(StackJobs, "collect", lambda self, run, _: collect(self, run, [node]))
    assert {stack.pid: stack.text for stack in inspect(job, "stacks")[0]}[pid] == texts[pid]
    assert job.status().phase is rw.Phase.RUNNING

    vitals, _ = inspect(job, "vitals")
    memory = {series.is_own: series for series in vitals.series if series.quantity == "memory"}
    assert 300e6 < memory[True].last < 900e6
    assert memory[False].limit <= psutil.virtual_memory().total
    job.stop()
    job.wait(60)
    new_kernel()
    peaks = inspect(client.job(job_id), "vitals")[1]
    assert any(peak.is_own and peak.peak > 300e6 for peak in peaks)


@pytest.mark.exhaustive
def test_a_silent_rank(client, tmp_path):
    folder = write_files(tmp_path, {"ranks.py": RANKS})
    job = client.submit(rw.JobSpec("python ranks.py", working_dir=folder, processes_per_node=2))
    reason_matching(job, r"Rank 1 \(pid \d+\) has printed nothing for \d+s, while rank 0 prints")
    assert [(worker.name, worker.state) for worker in inspect(job, "roster").workers] == [
        ("Rank 0", "Running"),
        ("Rank 1", "Running"),
    ]
    stacks, _ = inspect(job, "stacks")
    assert sorted(stack.rank for stack in stacks if "time.sleep(600" in stack.text) == [0, 1]
    job.stop()


def test_the_hook_for_stacks_leaves_the_jobs_own_runtime_env_alone(client, tmp_path):
    write_files(tmp_path, {"lib/mine.py": "", "sitecustomize.py": "print('own site')"})
    code = f"""
        import ray
        ray.init(runtime_env={{"env_vars": {{"PYTHONPATH": "{tmp_path}/lib", "A": "1"}}}})
        print(ray.get(ray.remote(lambda: __import__("mine").__name__).remote()), "was imported")
    """
    job = client.submit(rw.JobSpec(python(code), working_dir=tmp_path))
    assert job.wait(120).exit_code == 0, job.logs()
    wait_for_output(job, "mine was imported")
    wait_for_output(job, "own site\n")


def test_a_hang_behind_a_bar_that_is_redrawn(client):
    code = """
        import ray, ray.train.v2.api.data_parallel_trainer as train
        def loop():
            list(ray.train.get_dataset_shard("train").iter_batches())
        ray.init()
        scaling = ray.train.ScalingConfig(num_workers=int(ray.cluster_resources()["CPU"]))
        run = ray.train.RunConfig(storage_path=__import__("tempfile").mkdtemp())
        data = {"train": ray.data.range(100)}
        train.DataParallelTrainer(loop, scaling_config=scaling, run_config=run, datasets=data).fit()
    """
    job = client.submit(rw.JobSpec(python(code)))
    try:
        words = r"No output for \d+s\. Its tasks.* wait for 1 CPU, .* Ray Train workers keep theirs"
        wait_until(lambda: re.search(words, job.status().reason), 200)
    finally:
        job.stop()
        job.wait(60)
