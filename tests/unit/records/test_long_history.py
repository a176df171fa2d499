"""What is read of a long history, which releases without an index share."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import rayjob_widgets as rw
from rayjob_widgets.logs.storage.record import LogRecord
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore
from tests.support.disk_faults import DiskFaults

STATUS = JobState(
    job_id="",
    name="",
    address="http://head:8265",
    entrypoint="true",
    phase=rw.Phase.SUCCEEDED,
    reason="",
    started_at=datetime(2026, 1, 2, tzinfo=UTC),
)


def add(job_id, *, is_settled=True, **changes):
    status = replace(STATUS, job_id=job_id, **changes)
    RunStore().add(RunRecord(status=status, is_settled=is_settled))
    return status


def ids(records):
    return sorted(record.status.job_id for record in records)


@pytest.fixture
def indexed():
    for number in range(30):
        LogStore().open(LogRecord(add(f"old-{number}"))).close()
    add("running", is_settled=False, phase=rw.Phase.RUNNING)
    add("lost", phase=rw.Phase.LOST)
    assert ids(RunStore().unsettled()) == ["running"]


async def test_no_finished_run_is_read_for_another(world, indexed, home, monkeypatch):
    disk = DiskFaults(home, monkeypatch)
    old = [path.stem for path in home.glob("data/runs/*.json") if '"old-' in path.read_text()]
    disk.fail(range(0), lambda _, path: path.endswith(".json") and any(s in path for s in old))
    job, remote = await world.running()
    remote.end()
    await job.logs()
    await asyncio.sleep(30)
    assert (ids(RunStore().with_id("lost")), disk.count) == (["lost"], 0)
    assert (ids(RunStore().with_id("old-7")), disk.count > 0) == (["old-7"], True)


def test_changes_since_the_index_was_written_are_seen(indexed, cache):
    add("running")
    add("lost", is_settled=False, phase=rw.Phase.RUNNING)
    add("old-1", is_settled=False, address="http://other:8265")
    RunStore().remove(gone := replace(STATUS, job_id="old-2"))
    LogStore().forget(gone)
    LogStore().open(LogRecord(replace(STATUS, job_id="only-a-log"))).close()
    [log] = [path for path in cache.glob("*/job.json") if "only-a-log" in path.read_text()]
    log.parent.rename(f"{log.parent}-as-first-released")
    assert ids(RunStore().unsettled()) == ["lost", "old-1", "only-a-log"]
    assert [len(RunStore().with_id(job_id)) for job_id in ("old-1", "old-2")] == [2, 0]


def test_a_damaged_index_is_made_again(indexed, home):
    (index := home / "data/runs/index.v1").write_text("{")
    assert ids(RunStore().with_id("old-7")) == ["old-7"]
    assert "old-7" in index.read_text()
