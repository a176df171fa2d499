"""The stores, while reads and writes fail, and beside files that they must not use."""

import asyncio
import itertools
import json
import shutil
from dataclasses import replace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.clusters import saved_targets
from rayjob_widgets.client.job import async_job
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.runs.store import RunStore
from tests.support.disk_faults import DiskFaults
from tests.support.kernels import forget_everything

SPEC = rw.JobSpec("python train.py", num_cpus=1, runner=False)
NEWER = b'{"version": 99, "status": "of another shape"}'


@pytest.fixture
def disk(home, monkeypatch):
    faults = DiskFaults(home, monkeypatch)
    yield faults
    faults.mend()


def is_a_record(_operation, path):
    return "/runs/" in path


async def ended(world, pause=60):
    job, remote = await world.running(SPEC)
    remote.say("kept\n")
    remote.end()
    await asyncio.sleep(pause)
    return job


async def assert_is_kept(world, note=None):
    await forget_everything()
    world.ray.jobs.clear()
    [job] = map(async_job, rw.history())
    found = job.status.phase, await job.logs(), RunStore().request(job.status).spec["num_cpus"]
    assert found == (rw.Phase.SUCCEEDED, "kept\n", 1), note
    assert RunStore().hashes(job.status) is not None, note


async def wipe(home):
    await forget_everything()
    for folder in home.iterdir():
        shutil.rmtree(folder)


@pytest.mark.parametrize("part", range(4))
async def test_a_run_is_kept_whichever_operation_fails(world, home, disk, part):
    """Two in a row fail, since a read is tried twice."""
    for first in itertools.count(part, 4):
        disk.fail(range(first, first + 2))
        await ended(world)
        disk.mend()
        if disk.count <= first:
            break
        await assert_is_kept(world, f"operation {first}")
        await wipe(home)
    assert first > 40


async def test_a_run_is_recorded_once_the_disk_works_again(world, disk, caplog):
    disk.fail()
    await ended(world, pause=20)
    assert "Too many open files" in caplog.text
    disk.mend()
    await asyncio.sleep(200)
    await assert_is_kept(world)


async def test_an_unreadable_record_does_not_count_as_deleted(world, disk):
    _, remote = await world.running(SPEC)
    disk.fail(only=is_a_record)
    await asyncio.sleep(100)
    disk.mend()
    remote.say("kept\n")
    remote.end()
    await asyncio.sleep(60)
    await assert_is_kept(world)


async def test_a_failed_confirmation_keeps_the_record_as_sent(world, disk):
    disk.fail(range(2, 10**9), only=lambda operation, _: operation == "replace")
    await world.submit(SPEC)
    await forget_everything()
    disk.mend()
    [record] = RunStore().all()
    assert record.request.spec["num_cpus"] == 1


async def test_an_unreadable_record_is_named_and_is_read_again(world, disk, caplog):
    await ended(world)
    await forget_everything()
    [job] = map(async_job, rw.history())
    disk.fail(only=is_a_record)
    rw.history()
    assert "Could not read 1 run record" in caplog.text
    with pytest.raises(rw.RayJobError, match="Too many open files"):
        await job.spec()
    disk.mend()
    assert await job.spec() == SPEC


async def test_a_delete_removes_all_or_says_that_it_did_not(world, home, disk):
    for first in itertools.count():
        job = await ended(world, pause=10)
        disk.fail(range(first, first + 2))
        try:
            await job.delete()
        except rw.RayJobError:
            disk.mend()
            await job.delete()
        disk.mend()
        has_failed = disk.count > first
        assert (rw.history(), list(home.rglob("output.log"))) == ([], []), f"operation {first}"
        if not has_failed:
            break
    assert first > 5


@pytest.mark.parametrize("moment", ["before the log goes", "after the log is read"])
async def test_a_listing_during_a_delete_brings_nothing_back(world, home, monkeypatch, moment):
    job = await ended(world)
    forget, beyond = LogStore.forget, LogStore.beyond

    def list_first(store, status):
        rw.history()
        forget(store, status)

    def delete_meanwhile(store, _counts):
        logs = beyond(store, {})
        forget(store, job.status)
        RunStore().remove(job.status)
        return logs

    if moment == "before the log goes":
        monkeypatch.setattr(LogStore, "forget", list_first)
        await job.delete()
    else:
        monkeypatch.setattr(LogStore, "beyond", delete_meanwhile)
        rw.history()
    assert list(home.glob("data/runs/*")) == []


async def test_an_old_handle_brings_no_deleted_job_back(world):
    await ended(world)
    [old] = map(async_job, rw.history())
    await (await world.client().job(old.status.job_id)).delete()
    await forget_everything()
    await old.logs()
    await asyncio.sleep(60)
    assert rw.history() == []


async def test_files_of_a_later_release_are_left_as_they_are(world, home, caplog):
    job, remote = await world.running(SPEC)
    await job.logs()
    await forget_everything()
    files = [next(home.glob(pattern)) for pattern in ("data/runs/*.json", "cache/logs/*/job.json")]
    for file in files:
        file.write_bytes(NEWER)
    remote.say("kept\n")
    remote.end()
    again = await world.client().job(job.status.job_id)
    await asyncio.sleep(60)
    assert (await again.logs(), len(rw.history())) == ("kept\n", 1)
    assert [file.read_bytes() for file in files] == [NEWER, NEWER]
    assert "from a later release" in caplog.text


async def test_a_damaged_record_is_set_aside_and_the_outcome_kept(world, home, caplog):
    _, remote = await world.running(SPEC)
    await asyncio.sleep(5)
    [file] = home.glob("data/runs/*.json")
    file.write_text("{")
    remote.end()
    await asyncio.sleep(60)
    assert file.with_suffix(".damaged").read_text() == "{"
    assert json.loads(file.read_text())["status"]["phase"] == "SUCCEEDED"
    assert "was damaged" in caplog.text


async def test_an_unreadable_log_gets_no_second_copy(world, home, disk, caplog):
    job = await ended(world)
    disk.fail(only=lambda _, path: path.endswith("job.json"))
    await job.logs()
    disk.mend()
    assert len(list(home.glob("cache/logs/*/output.log"))) == 1
    assert "job.json cannot be read" in caplog.text


def test_saved_targets_outlast_any_failure(home, disk):
    old = saved_targets.SavedTarget("http://old.example.com")
    saved_targets.remember(old)
    for first in range(10):
        disk.fail(range(first, first + 2))
        saved_targets.remember(replace(old, namespace="new"))
        disk.mend()
        assert old in saved_targets.load()
    assert len(saved_targets.load()) == 2


@pytest.mark.parametrize(("content", "stays"), [(NEWER, True), (b"{", False)])
def test_only_damaged_targets_are_written_over(home, content, stays):
    (home / "data").mkdir()
    (file := home / "data/targets.json").write_bytes(content)
    saved_targets.remember(saved_targets.SavedTarget("http://ray.example.com"))
    assert (file.read_bytes() == content) == stays
