"""A job's checkpoint is kept, downloaded and resumed from, under the real runner."""

import asyncio
import re
import shutil
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import rayjob_widgets as rw
from rayjob_widgets.cli import main
from rayjob_widgets.remote.rayjob_runner.protocol import STOP_VARIABLE
from rayjob_widgets.remote.rayjob_runner.storage import KEPT_VARIABLE
from tests.support.jobs import checkpoint_of, resumable_spec, wait_for_checkpoint, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until


@pytest.fixture(params=["head", "volume"])
def spec(request, node, gate, tmp_path):
    volume = tmp_path / "volume" if request.param == "volume" else None
    return resumable_spec("code", gate, output_volume=volume)


def stopped(client, spec):
    wait_for_checkpoint(job := client.submit(spec), {"state": "2"})
    job.stop()
    assert job.wait().phase is rw.Phase.STOPPED
    return job


def log_of(job):
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    return job.logs()


def test_what_is_saved_at_a_stop_is_resumed_and_run_again_starts_empty(node, spec, gate):
    job = stopped(node.client, spec)
    assert checkpoint_of(job) == {"state": "10"}
    gate.open()
    resumed = job.resubmit(resume=True)
    assert "ckpt holds 1 file from before" in log_of(resumed)
    assert "starts at 11" in log_of(resumed)
    assert (checkpoint_of(resumed), checkpoint_of(job)) == ({"state": "13"}, {"state": "10"})
    assert "starts at 0" in log_of(resumed.resubmit())
    new_kernel()
    assert "starts at 0" in log_of(node.client.job(resumed.id).resubmit())


def test_a_stop_allows_more_than_three_seconds(node, gate):
    job = stopped(node.client, resumable_spec("code", gate, env={"SAVE_SECONDS": "3.5"}))
    assert checkpoint_of(job) == {"state": "10"}
    job.delete(local_only=True)
    assert STOP_VARIABLE not in node.client.job(job.id).spec.runtime_env["env_vars"]


def test_it_resumes_with_changed_code_or_with_the_original(node, gate):
    spec = resumable_spec("code", gate, "python resumable.py {name}", params={"name": "first"})
    job_id = stopped(node.client, spec).id
    new_kernel()
    script = Path("code/resumable.py")
    script.write_text(script.read_text().replace("starts at", "begins at"))
    job = node.client.job(job_id)
    assert "first starts at 11" in log_of(job.resubmit(resume=True))
    changed = job.resubmit(resume=True, files="current", params={"name": "second"})
    assert "second begins at 11" in log_of(changed)


def test_it_resumes_from_the_saved_copy_when_the_cluster_has_lost_it(node, gate):
    job = stopped(node.client, resumable_spec("code", gate))
    new_kernel()
    shutil.rmtree(node.logs / "rayjob_widgets")
    assert "starts at 11" in log_of(rw.history()[0].resubmit(resume=True))
    assert checkpoint_of(job) == {"state": "10"}


def test_times_links_and_removals_are_kept(node):
    save = (
        "cd ckpt; mkdir a b none; echo 1 > a/w; echo 2 > b/w; touch -d 2020-01-01 b/w; "
        "ln -s $PWD/b latest; exit 1"
    )
    command = f"if cd ckpt/a 2>/dev/null; then cd ..; ls -t */w; ls; rm -r a; else {save}; fi"
    job = node.client.submit(rw.JobSpec(command, checkpoints="ckpt"))
    assert job.wait().phase is rw.Phase.FAILED
    resumed = job.resubmit(resume=True)
    listed = log_of(resumed).partition("]\n")[2].split()
    assert listed == ["a/w", "b/w", "latest/w", "a", "b", "latest", "none"]
    assert checkpoint_of(resumed) == {"b/w": "2\n"}


def test_a_job_that_is_killed_in_mid_save_keeps_the_one_before(node, gate, caplog):
    command = (
        "echo 1 > ckpt/w; until [ -e $GATE/open ]; do sleep 0.1; done; "
        "exec 3> ckpt/w; echo half >&3; sleep 1; kill -9 $$"
    )
    job = node.client.submit(resumable_spec("code", gate, command))
    wait_for_checkpoint(job, {"w": "1\n"})
    gate.open()
    assert job.wait().phase is rw.Phase.FAILED
    assert checkpoint_of(job) == {"w": "1\n"}
    assert "latest save is not kept, since the job seems to have ended in mid-save" in caplog.text


def test_a_checkpoint_that_the_head_refuses_is_said_not_to_be_kept(node):
    node.env[KEPT_VARIABLE] = "0.001"
    job = node.client.submit(rw.JobSpec("head -c 2000000 /dev/zero > ckpt/w", checkpoints="ckpt"))
    job.wait()
    with pytest.raises(rw.RayJobError, match=r"not kept, since the head keeps at most 0\.001 GB"):
        job.download("out", checkpoint=True)


def test_a_download_that_a_save_overtakes_ends_with_the_new_checkpoint(node, gate):
    async def save_again(request):
        if "checkpoint/files/" in request.query.get("filename", ""):
            seen.append(request.query["filename"])
            if len(seen) == 2:
                gate.open()
                await asyncio.to_thread(wait_until, lambda: "end_time" in node.jobs[job.id].info)
        return await node.handle(request)

    command = (
        "echo 1 > ckpt/a; echo 2 > ckpt/b; until [ -e $GATE/open ]; do sleep 0.1; done; "
        "rm ckpt/a; echo 3 > ckpt/b"
    )
    job, seen = node.client.submit(resumable_spec("code", gate, command)), []
    wait_for_checkpoint(job, {"a": "1\n", "b": "2\n"})
    node.server.fault = save_again
    assert checkpoint_of(job) == {"b": "3\n"}


def test_a_function_and_a_trial_resume(node, gate):
    def count(step):
        state = Path("ckpt/state")
        state.write_text(str(total := int(state.read_text() if state.exists() else 0) + step))
        return total

    spec = rw.JobSpec(count, params={"step": 1}, checkpoints="ckpt")
    assert (job := node.client.submit(spec)).result() == 1
    assert job.resubmit(resume=True).result() == 2
    (sweep := node.client.submit_sweep(spec, {"step": [10, 20]})).wait()
    assert sweep.jobs[1].resubmit(resume=True).result() == 40
    with pytest.raises(rw.InvalidInputError, match="one of its trials"):
        node.client.job(sweep.id).resubmit(resume=True)


def test_what_cannot_be_resumed_says_why(node, gate):
    plain = node.client.submit(rw.JobSpec("true"))
    empty = node.client.submit(rw.JobSpec("exit 1", checkpoints="ckpt"))
    active = node.client.submit(resumable_spec("code", gate))
    empty.wait()
    for job, words in {
        plain: "no folder of check",
        empty: "Does it save",
        active: "Stop it",
    }.items():
        with pytest.raises(rw.RayJobError, match=words):
            job.resubmit(resume=True)


def test_an_eviction_is_no_success_whatever_the_job_returns(node, gate):
    job = node.client.submit(
        replace(
            resumable_spec("code", gate),
            checkpoints=None,
            entrypoint="mkdir ckpt; python resumable.py",
        )
    )
    wait_for_output(job, "loss=9.5")
    node.evict(job.id)
    status = job.wait()
    assert (status.phase, status.exit_code) == (rw.Phase.FAILED, 143)
    assert "was evicted. The job got SIGTERM, and 20 s to save." in status.reason
    assert "saved at the signal" in job.logs()


def test_the_terminal_submits_downloads_and_resumes(node, gate, capfd):
    def run(line):
        main(line.split())
        new_kernel()
        return capfd.readouterr().out

    Path("cats").write_text("cats")
    Path("job.yaml").write_text(replace(resumable_spec("code", gate), checkpoints=None).to_yaml())
    options = f"--address {node.server.address} --input data=cats --checkpoints ckpt"
    job_id = run(f"submit job.yaml {options}").strip()
    wait_for_checkpoint(node.client.job(job_id), {"state": "2"})
    assert "Wrote 1 file" in run(f"download {job_id} --checkpoint")
    assert Path(f"{job_id}-checkpoint/state").read_text() == "2"
    run(f"stop {job_id} --wait")
    assert re.search("starts at 11 on .* with cats", run(f"resume {job_id} --follow"))


def test_the_runner_reaps_what_the_shell_leaves_at_a_stop(node, gate):
    """A pod's first process reaps nothing, and Ray would wait for the zombie."""
    spec = resumable_spec("code", gate, "python resumable.py; true", env={"SAVE_SECONDS": "2"})
    wait_for_output(job := node.client.submit(spec), "loss=9.5")
    runner = psutil.Process(node._processes[job.id].pid)
    [script] = [
        child for child in runner.children(recursive=True) if child.cmdline()[0] == "python"
    ]
    job.stop()
    wait_until(lambda: script.ppid() == runner.pid, 10)
    assert job.wait().phase is rw.Phase.STOPPED


def test_a_save_that_an_error_cuts_is_not_resumed_from(node, gate, caplog):
    command = (
        "[ -e ckpt/w ] && exec wc -c ckpt/w; yes | head -c 9000 > ckpt/w; "
        "until [ -e $GATE/open ]; do sleep 0.1; done; echo half > ckpt/w; exit 1"
    )
    job = node.client.submit(resumable_spec("code", gate, command))
    wait_for_checkpoint(job, {"w": "y\n" * 4500})
    gate.open()
    assert job.wait().phase is rw.Phase.FAILED
    assert "9000 ckpt/w" in log_of(job.resubmit(resume=True))
    assert "mid-save. The new job starts from the one before." in caplog.text


def test_a_job_that_replaces_the_link_to_its_volume_is_told_so(node, tmp_path):
    command = "rm -r ckpt; mkdir ckpt; echo 1 > ckpt/w"
    job = node.client.submit(rw.JobSpec(command, checkpoints="ckpt", output_volume=tmp_path / "v"))
    job.wait()
    with pytest.raises(rw.RayJobError, match="has replaced the link to the volume"):
        job.download("out", checkpoint=True)


def test_a_pattern_and_a_quiet_that_is_no_number_are_refused(node):
    with pytest.raises(rw.InvalidInputError, match="not the pattern"):
        rw.JobSpec("true", checkpoints="ckpt/*.pt")
    spec = rw.JobSpec("true", checkpoints="ckpt", env={"RAYJOB_WIDGETS_CHECKPOINT_QUIET_S": "30s"})
    with pytest.raises(rw.InvalidInputError, match="seconds as a number"):
        node.client.submit(spec)
