"""The folders in which functions are packed, which concurrent submits share."""

import asyncio
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.spec.calls import package


@pytest.fixture(autouse=True)
def _no_room(monkeypatch):
    monkeypatch.setattr(package, "_KEPT_BYTES", 0)
    monkeypatch.setattr(package, "_kept", {})


def returning(value):
    return rw.JobSpec(lambda: value)


async def test_concurrent_submits_keep_their_packages(world):
    jobs = await asyncio.gather(*(world.submit(returning(number)) for number in range(4)))
    sent = [world.ray.jobs[job.status.job_id].info["runtime_env"]["py_modules"] for job in jobs]
    assert len(set(map(tuple, sent))) == 4


async def test_a_later_submit_removes_the_packages_that_none_uses(world):
    await world.submit(returning(1))
    [first] = [Path(kept.path) for kept in package._kept.values()]
    await world.submit(returning(2))
    assert not first.exists()
