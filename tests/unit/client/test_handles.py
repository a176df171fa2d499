"""A job's async handle, and its parts."""

import asyncio
import inspect

import rayjob_widgets as rw
from rayjob_widgets.client.job import async_job
from tests.support.kernels import forget_everything


def read_every_property(job):
    for part in (job, job.binding, job.results, job.inspection):
        for name, _ in inspect.getmembers(type(part), lambda member: isinstance(member, property)):
            getattr(part, name)


async def test_no_property_of_a_job_from_the_history_asks_the_cluster(world):
    await world.running()
    await forget_everything()
    world.seen.clear()
    read_every_property(job := async_job(rw.history()[0]))
    await asyncio.sleep(60)
    assert world.seen == []
    await job.refresh()
    world.seen.clear()
    await asyncio.sleep(60)
    assert world.seen


async def test_no_property_of_a_listed_job_has_it_recorded(world):
    world.ray.add("theirs")
    [job] = await world.client().jobs()
    read_every_property(job)
    assert rw.history() == []
    job.open()
    assert [recorded.id for recorded in rw.history()] == ["theirs"]
