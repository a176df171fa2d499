"""How statuses are asked for, and what is concluded from the answers."""

import asyncio
from contextlib import suppress
from itertools import pairwise

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.tasks.signals import Pacer
from tests.support.kernels import forget_everything
from tests.support.proxy import always
from tests.support.virtual_time import until


async def opened(world, count):
    client = world.client()
    for number in range(count):
        world.ray.add(f"job-{number}")
    return [await client.job(f"job-{number}") for number in range(count)]


async def test_waiting_in_slices_still_sees_every_end(world):
    async def in_slices(job):
        while True:
            with suppress(TimeoutError):
                return await asyncio.wait_for(job.wait(), 1)

    waits = asyncio.gather(*map(in_slices, await opened(world, 20)))
    await asyncio.sleep(120)
    for job in world.ray.jobs.values():
        job.end()
    assert {status.phase for status in await asyncio.wait_for(waits, 3)} == {rw.Phase.SUCCEEDED}


async def test_two_hundred_jobs_take_one_request_a_poll(world):
    waits = asyncio.gather(*(job.wait() for job in await opened(world, 200)))
    await asyncio.sleep(20)
    world.seen.clear()
    await asyncio.sleep(10)
    assert [seen.path for seen in world.requests("/api/jobs")] == ["/api/jobs/"] * 10
    for job in world.ray.jobs.values():
        job.end()
    assert len(await asyncio.wait_for(waits, 1.5)) == 200


async def test_two_jobs_among_thousands_are_not_polled_through_the_list(world):
    for number in range(2000):
        world.ray.add(f"other-{number}").end()
    waits = asyncio.gather(*(job.wait() for job in await opened(world, 2)))
    await asyncio.sleep(60)
    assert sum(seen.path == "/api/jobs/" for seen in world.seen) == 1
    waits.cancel()


async def test_a_driver_is_not_lost_for_being_no_submitted_job(world):
    jobs = await opened(world, 3)
    world.ray.add("01000000", type="DRIVER", submission_id=None, job_id="01000000")
    driver = await world.client().job("01000000")
    waits = asyncio.gather(*(job.wait() for job in [*jobs, driver]))
    await asyncio.sleep(30)
    assert driver.status.phase is rw.Phase.RUNNING
    waits.cancel()


async def test_a_pacer_does_not_burst_after_a_stall_or_wait_for_cancelled_turns(world):
    pacer, times = Pacer(per_second=10), []

    async def take_turn():
        await pacer.turn()
        times.append(world.loop.time())

    turns = [asyncio.create_task(take_turn()) for _ in range(1000)]
    await asyncio.sleep(0.35)
    world.loop.stall(5)
    await asyncio.sleep(1)
    for turn in turns:
        turn.cancel()
    await asyncio.wait_for(take_turn(), 0.11)
    assert len(times) > 12
    assert min(later - earlier for earlier, later in pairwise(times)) > 0.099


async def test_one_denial_does_not_lose_a_job(world):
    job, _ = await world.running()

    async def deny_once(request):
        world.fault = None
        return web.Response(status=404, text="Job does not exist")

    world.fault = deny_once
    with pytest.raises(rw.WaitTimeoutError):
        await job.wait(30)
    world.fault = deny_once
    assert (await job.refresh()).phase is rw.Phase.RUNNING


@pytest.mark.parametrize("asks", [True, False])
async def test_a_real_answer_replaces_lost(world, asks):
    job, remote = await world.running()
    remote.say("one\n")
    del world.ray.jobs[job.status.job_id]
    assert (await job.wait()).phase is rw.Phase.LOST
    assert "This log was not read" in await job.logs()
    world.ray.jobs[job.status.job_id] = remote
    await (job.refresh() if asks else until(lambda: job.status.phase is rw.Phase.RUNNING))
    assert await job.stop()
    assert await job.logs() == "one\n"
    await forget_everything()
    world.ray.jobs.clear()
    assert (await world.client().job(job.status.job_id)).status.phase is rw.Phase.STOPPED


async def test_a_job_that_stays_lost_is_given_up(world):
    job, _ = await world.running()
    world.ray.jobs.clear()
    await asyncio.sleep(1000)
    world.seen.clear()
    await asyncio.sleep(1000)
    assert (job.status.phase, world.seen) == (rw.Phase.LOST, [])


async def test_an_unreachable_cluster_is_asked_ever_less_often(world):
    job, _ = await world.running()
    world.fault = always(503)
    await asyncio.sleep(1000)
    world.seen.clear()
    await asyncio.sleep(600)
    assert job.status.connection_error
    assert 9 <= len(world.seen) <= 11


@pytest.mark.parametrize("look", ["jobs", "job"])
async def test_a_viewer_does_not_replace_the_owners_credentials(world, look):
    job = await world.submit(client=world.client(token="owner"))
    viewer = world.client(token="viewer")
    await (viewer.jobs() if look == "jobs" else viewer.job(job.status.job_id))
    await job.stop()
    assert [seen.token for seen in world.requests("/stop")] == ["owner"]


async def test_refused_credentials_are_replaced_by_opening_the_job(world):
    job = await world.submit(client=world.client(token="old"))

    async def only_new(request):
        return (
            None if "new" in request.headers.get("Authorization", "") else web.Response(status=401)
        )

    world.fault = only_new
    await world.client(token="new").job(job.status.job_id)
    assert await job.stop()
    assert (await AsyncRerun(job).resubmit(None, Feedback())).status.phase == "RUNNING"


@pytest.mark.parametrize("skew", [-3600, -10, 10, 3600])
async def test_two_clocks_are_never_compared(world, skew):
    world.ray.skew = skew
    job, remote = await world.running(rw.JobSpec("true", pip=["torch"]))
    remote.info.update(status="PENDING", driver_node_id=None)
    await asyncio.sleep(20)
    assert (await job.refresh()).reason.endswith(("for 19s.", "for 20s.", "for 21s."))
    assert 19 <= job.live_status().duration.total_seconds() <= 21
    remote.end()
    await job.wait()
    await asyncio.wait_for(job.delete(), 5)
    assert world.ray.jobs == {}


async def test_polling_survives_a_bug_and_keeps_its_traceback(world, monkeypatch, home):
    job, remote = await world.running()
    waiting = asyncio.create_task(job.wait())
    with monkeypatch.context() as patch:
        patch.setattr(job_info, "_reason", lambda *_: {}["planted-secret"])
        await until(lambda: "unexpected KeyError" in (job.status.connection_error or ""))
    remote.end()
    assert (await waiting).phase is rw.Phase.SUCCEEDED
    report = home / "data/last-error.txt"
    assert "job_info.py" in report.read_text()
    report.unlink()


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_job_that_starts_after_its_stop_is_stopped_then(world, restarts):
    job, remote = await world.running()
    remote.info.update(status="PENDING")
    world.fault = always(200, '{"stopped": true}', on="/stop")
    await job.stop()
    world.fault = None
    if restarts:
        await forget_everything()
        await world.client().jobs()
    await asyncio.sleep(300)
    assert remote.info["status"] == "PENDING"
    remote.info.update(status="RUNNING")
    await until(lambda: remote.info["status"] == "STOPPED", timeout=6)


async def test_a_job_that_never_had_room_keeps_that_reason(world):
    job, remote = await world.running(rw.JobSpec("true", num_cpus=64))
    remote.end("FAILED", None)
    remote.info["message"] = (
        "Job supervisor actor failed to start within 900.0 seconds. This timeout can be configured "
        "by setting the environment variable RAY_JOB_START_TIMEOUT_SECONDS."
    )
    assert (await job.wait()).reason == (
        "It never started, and Ray gave up after 15m 00s. "
        "It needs 64 CPU, for which no node had room."
    )
