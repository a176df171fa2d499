"""The record of a run: that it is written, outlives all else, and lets a job run again."""

import asyncio
import hashlib
import io
import json
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.submit.submitting import Feedback
from tests.support.files import write_files
from tests.support.kernels import forget_everything
from tests.support.proxy import always, drop
from tests.support.virtual_time import until

SAMPLES = Path(__file__).parents[2] / "samples"
SPEC = rw.JobSpec("python train.py", working_dir=".", name="Try", num_cpus=1)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "project", {"train.py": "first"}))
    return Path.cwd()


def history():
    return [async_job(job) for job in rw.history()]


def uploaded(world, job):
    uri = world.ray.jobs[job.status.job_id].info["runtime_env"]["working_dir"]
    with zipfile.ZipFile(io.BytesIO(world.ray.packages[uri.removeprefix("gcs://")])) as archive:
        return archive.read("train.py").decode()


async def reattached(world, spec=SPEC):
    job, remote = await world.running(spec)
    remote.end()
    await job.wait()
    await forget_everything()
    return await world.client().job(job.status.job_id)


async def test_it_names_the_folder_its_commit_and_each_file(world, project, home):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, text=True).strip()

    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(*command)
    await world.submit(SPEC)
    (project / "train.py").write_text("second")
    await world.submit(SPEC)
    records = [json.loads(path.read_text()) for path in home.glob("data/runs/*.json")]
    assert {record["request"]["folder"] for record in records} == {str(project)}
    states = sorted(tuple(record["request"]["git"].values()) for record in records)
    assert states == [(git("rev-parse", "HEAD"), False), (git("rev-parse", "HEAD"), True)]
    hashes = {
        json.loads(p.read_text())["sha256"]["train.py"] for p in home.glob("data/runs/*.hashes")
    }
    assert hashes == {hashlib.sha256(text).hexdigest() for text in (b"first", b"second")}


async def test_an_end_that_was_waited_for_is_kept(world):
    job, remote = await world.running()
    remote.say("one\n")
    await job.logs()
    remote.say("two\n")
    remote.end()
    await job.wait()
    await forget_everything()
    world.ray.jobs.clear()
    again = await world.client().job(job.status.job_id)
    assert (again.status.phase, await again.logs()) == (rw.Phase.SUCCEEDED, "one\ntwo\n")


@pytest.mark.parametrize("how", ["submitted", "opened"])
async def test_a_job_that_nobody_looks_at_is_followed_to_its_end(world, how):
    if how == "opened":
        remote = world.ray.add("theirs")
        await world.client().job("theirs")
    else:
        remote = (await world.running())[1]
    await asyncio.sleep(100)
    assert len(world.seen) < 45
    remote.say("ValueError: no data\n")
    remote.end("FAILED", 1)
    await asyncio.sleep(10)
    await forget_everything()
    world.fault = always(503)
    world.seen.clear()
    [job] = history()
    assert (job.status.phase, await job.logs()) == (rw.Phase.FAILED, "ValueError: no data\n")
    assert ((await job.spec()).entrypoint, world.seen) == ("python train.py", [])


async def test_listing_jobs_records_none(world):
    world.ray.add("theirs")
    [job] = await world.client().jobs()
    await job.refresh()
    assert history() == []


async def test_a_later_kernel_catches_up(world):
    _, remote = await world.running()
    await forget_everything()
    remote.say("unseen\n")
    remote.end()
    assert repr(rw.history()[0]).endswith("last seen RUNNING on http://ray.example.com:8265>")
    await world.client().jobs()
    await asyncio.sleep(10)
    await forget_everything()
    world.ray.jobs.clear()
    [job] = history()
    assert (job.status.phase, await job.logs()) == (rw.Phase.SUCCEEDED, "unseen\n")


async def test_history_is_newest_first_and_outlives_the_logs(world, home):
    for name in ("a", "b", "c"):
        job, remote = await world.running(rw.JobSpec("true", submission_id=name))
        remote.end()
        await job.wait()
        await asyncio.sleep(5)
    await (await world.client().job("b")).delete()
    await asyncio.sleep(60)
    shutil.rmtree(home / "cache")
    world.seen.clear()
    assert ([job.id for job in rw.history()], world.seen) == (["c", "a"], [])


async def test_a_clusters_clock_does_not_order_the_history(world):
    for name, world.ray.skew in (("first", 3600), ("second", -3600)):
        await world.submit(rw.JobSpec("true", submission_id=name))
    assert [job.id for job in rw.history()] == ["second", "first"]


async def test_history_prefers_the_credentials_that_submitted(world):
    job = await world.submit(client=world.client(token="owner"))
    await world.client(token="viewer").job(job.status.job_id)
    await history()[0].stop()
    assert [seen.token for seen in world.requests("/stop")] == ["owner"]


async def test_history_uses_the_latest_clients_credentials(world):
    await world.submit(client=world.client(token="old"))
    await forget_everything()
    world.client(token="new")
    await history()[0].stop()
    assert [seen.token for seen in world.requests("/stop")] == ["new"]


@pytest.mark.parametrize("damage", ["", "[]", '{"version": 9}', '{"version": 1, "status": 3}'])
async def test_a_damaged_record_hides_no_other(world, home, caplog, damage):
    await world.submit()
    (home / "data/runs/damaged-0.json").write_text(damage)
    assert len(history()) == 1
    assert "Could not read 1 run record" in caplog.text


async def test_without_a_data_folder_a_job_still_runs_and_is_saved(world, home, caplog):
    (home / "data").write_text("a file where the folder should be")
    job, remote = await world.running()
    remote.say("kept\n")
    remote.end()
    await asyncio.sleep(30)
    assert "Runs are not recorded" in caplog.text
    await forget_everything()
    world.ray.jobs.clear()
    assert await (await world.client().job(job.status.job_id)).logs() == "kept\n"


def test_format_1_still_opens(home, monkeypatch):
    shutil.copytree(SAMPLES / "run_record_v1", home / "data/runs")
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    [job] = rw.history()
    status = job.status()
    assert (status.phase, status.reason) == (rw.Phase.FAILED, "ValueError: no data")
    assert job.spec == replace(
        SPEC, working_dir="/home/user/project", env={"HF_TOKEN": "from-the-environment"}
    )


async def test_secrets_come_back_from_the_cluster_or_the_environment(world, home, monkeypatch):
    spec = rw.JobSpec(
        "run --api-key planted-option",
        env={"HF_TOKEN": "planted-token"},
        pip_extra_index_urls=[f"https://me:planted-{n}@{n}.example.com" for n in "ab"],
    )
    job = await reattached(world, spec)
    assert await job.spec() == spec
    assert not any(b"planted" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    job = await reattached(world, rw.JobSpec("true", env={"HF_TOKEN": "planted-token"}))
    await forget_everything()
    world.ray.jobs.clear()
    with pytest.raises(rw.InvalidInputError, match=r"env \(HF_TOKEN\) is masked"):
        await AsyncRerun(history()[0]).resubmit(None, Feedback())
    monkeypatch.setenv("HF_TOKEN", "renewed")
    await AsyncRerun(history()[0]).resubmit(None, Feedback())
    [remote] = world.ray.jobs.values()
    assert remote.info["runtime_env"]["env_vars"] == {"HF_TOKEN": "renewed"}


async def test_anothers_job_never_gets_this_users_secrets(world, monkeypatch):
    world.ray.add("theirs", runtime_env={"env_vars": {"HF_TOKEN": "their-token"}}).end()
    await (await world.client().job("theirs")).wait()
    await forget_everything()
    world.ray.jobs.clear()
    monkeypatch.setenv("HF_TOKEN", "my-token")
    assert (await history()[0].spec()).env.get("HF_TOKEN") is None
    assert "my-token" not in str((await history()[0].spec()).runtime_env)


async def test_a_spec_means_the_same_files_from_another_folder(world, project, monkeypatch):
    job = await reattached(world)
    assert await job.spec() == SPEC
    monkeypatch.chdir(project.parent)
    assert await job.spec() == replace(SPEC, working_dir=project)
    assert uploaded(world, await AsyncRerun(job).resubmit("current", Feedback())) == "first"


@pytest.mark.parametrize(
    ("is_reattached", "files", "runs", "warns"),
    [
        (False, None, "second", False),
        (False, "original", "first", False),
        (True, None, "first", True),
        (True, "original", "first", False),
        (True, "current", "second", False),
    ],
)
async def test_which_files_run_again(world, project, caplog, is_reattached, files, runs, warns):
    job = await (reattached(world) if is_reattached else world.submit(SPEC))
    (project / "train.py").write_text("second")
    again = await AsyncRerun(job).resubmit(files, Feedback())
    assert (uploaded(world, again), again.status.name) == (runs, "Try")
    assert ("changed since: train.py" in caplog.text) == warns
    assert await again.spec() == SPEC


@pytest.mark.parametrize("forgotten", ["packages", "jobs"])
async def test_files_that_the_cluster_has_dropped_are_sent_again_if_unchanged(
    world, project, forgotten
):
    await reattached(world)
    await forget_everything()
    getattr(world.ray, forgotten).clear()
    [job] = history()
    (project / "train.py").write_text("second")
    with pytest.raises(rw.InvalidInputError, match=r"changed here: train.py.*current"):
        await AsyncRerun(job).resubmit(None, Feedback())
    (project / "train.py").write_text("first")
    assert uploaded(world, await AsyncRerun(job).resubmit(None, Feedback())) == "first"
    assert len(history()) == 2


async def test_saving_a_notebook_changes_no_files_of_a_script(world, project):
    (project / "work.ipynb").write_text("{}")
    job = await reattached(world)
    world.ray.packages.clear()
    (project / "work.ipynb").write_text('{"cells": []}')
    assert uploaded(world, await AsyncRerun(job).resubmit(None, Feedback())) == "first"


@pytest.mark.parametrize("has_ended", [False, True])
async def test_a_job_from_the_history_takes_the_token_of_a_later_client(world, has_ended):
    await (reattached(world, rw.JobSpec("true")) if has_ended else world.submit())
    await forget_everything()

    async def wants_a_token(request):
        return None if "Authorization" in request.headers else await always(401)(request)

    world.fault = wants_a_token
    [job] = history()
    await job.refresh()
    with pytest.raises(rw.UnauthorizedError):
        await AsyncRerun(job).resubmit(None, Feedback())
    world.client(token="mine")
    assert (await AsyncRerun(job).resubmit(None, Feedback())).status.phase is rw.Phase.RUNNING


async def test_a_job_whose_cluster_vanished_before_it_began(world):
    job, remote = await world.running()
    remote.info.update(status="PENDING", driver_node_id=None)
    await job.refresh()
    await forget_everything()
    world.fault = always(503)
    [job] = history()
    assert "This log was not read" in await job.logs()
    with pytest.raises(rw.UnreachableError):
        await job.delete()
    await job.forget()
    await asyncio.sleep(100)
    assert history() == []


async def test_a_wrong_choice_of_files_is_refused(world):
    world.ray.add("theirs", runtime_env={"working_dir": "gcs://theirs.zip"})
    job = await world.client().job("theirs")
    for files, words in (("newest", "takes"), ("current", "folder is not known")):
        with pytest.raises(rw.InvalidInputError, match=words):
            await AsyncRerun(job).resubmit(files, Feedback())


async def test_an_unchanged_folder_is_walked_once_and_not_packed(world, project, monkeypatch):
    await world.submit(SPEC)
    folder, walks = rw.spec.upload.folder.Folder, []
    walk = folder.walk
    monkeypatch.setattr(folder, "walk", lambda self: walks.append(self) or walk(self))
    monkeypatch.delattr(zipfile, "ZipFile")
    await world.submit(SPEC)
    assert [walk.root for walk in walks].count(project) == 1
    assert len(world.requests(method="PUT")) == 2  # The folder, and the runner.


async def interrupted(world, *, arrives):
    async def hang(request):
        if request.method == "POST":
            if arrives:
                await world.ray.handle(request)
            submitting.cancel()
            await asyncio.sleep(20)

    world.fault = hang
    submitting = asyncio.create_task(world.submit())
    await asyncio.wait([submitting])
    world.fault = None


async def test_an_interrupted_submit_names_its_job(world, caplog):
    await interrupted(world, arrives=True)
    [job_id] = world.ray.jobs
    assert f"job {job_id} may be running" in caplog.text
    assert [job.id for job in rw.history()] == [job_id]
    assert (await world.submit()).status.job_id == job_id
    await asyncio.sleep(30)
    [job] = history()
    assert (job.status.phase, (await job.spec()).entrypoint) == ("RUNNING", "python train.py")


async def test_after_stopping_an_interrupted_submit_the_next_one_runs(world):
    await interrupted(world, arrives=True)
    assert await history()[0].stop()
    assert (await world.submit()).status.phase is rw.Phase.RUNNING
    assert sorted(job.status.phase for job in history()) == ["RUNNING", "STOPPED"]


async def test_a_kernel_that_dies_while_submitting_leaves_a_record(world):
    await interrupted(world, arrives=True)
    await forget_everything()
    [job] = history()
    assert (await job.refresh()).phase is rw.Phase.RUNNING
    assert len(history()) == 1


async def test_a_submit_that_never_arrived_leaves_no_record_for_long(world):
    await interrupted(world, arrives=False)
    await asyncio.sleep(30)
    assert "cut short" in history()[0].status.reason
    await asyncio.sleep(1500)
    assert (history(), world.ray.jobs) == ([], {})


async def test_a_refused_submit_leaves_no_record(world):
    async def refuse(request):
        return await always(400, "bad")(request) if request.method == "POST" else None

    world.fault = refuse
    with pytest.raises(rw.RayJobError, match="bad"):
        await world.submit()
    assert history() == []


async def test_a_lost_answer_makes_one_job_and_one_record(world):
    async def lose_the_answer(request):
        if request.method == "POST":
            world.fault = None
            await world.ray.handle(request)
            return drop(request)
        return None

    world.fault = lose_the_answer
    job = await world.submit()
    await until(lambda: [run.status.job_id for run in history()] == [job.status.job_id])
    assert len(world.ray.jobs) == 1
