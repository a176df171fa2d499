"""What is read of a log, how often, and what is said when it cannot be whole."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client.logs.sources import file
from tests.support.jobs import numbered
from tests.support.kernels import forget_everything
from tests.support.proxy import LOG_ROUTE, always
from tests.support.virtual_time import until


@asynccontextmanager
async def tailing(job):
    pieces = []

    async def gather():
        async with aclosing(job.tail()) as source:
            async for piece in source:
                pieces.append(piece)

    task = asyncio.create_task(gather())
    yield pieces
    task.cancel()


async def delay_of(world, remote, pieces, text):
    began = world.loop.time()
    remote.say(text)
    await until(lambda: pieces and pieces[-1].endswith(text))
    return world.loop.time() - began


async def rate_over(world, seconds, step=lambda: None):
    """Requests and bytes a second."""
    world.seen.clear()
    for _ in range(seconds * 10):
        step()
        await asyncio.sleep(0.1)
    return len(world.requests(LOG_ROUTE)) / seconds, world.log_bytes() / seconds


async def test_requests_are_few_and_end_with_the_job(world):
    job, remote = await world.running()
    remote.say(numbered(0, 100_000))
    numbers = iter(range(100_000, 200_000))
    async with tailing(job) as pieces, tailing(await world.client().job(job.status.job_id)):
        await until(lambda: pieces)
        requests, _ = await rate_over(world, 10, lambda: remote.say(f"line {next(numbers)}\n"))
        assert 9 <= requests <= 10
        await asyncio.sleep(3)
        assert (await rate_over(world, 10))[0] <= 1.1
        remote.end()
        await job.wait()
    world.seen.clear()
    assert await job.logs() == remote.log.decode()
    await asyncio.sleep(600)
    assert world.seen == []


async def test_a_reader_that_is_not_looking_is_served_once_a_second(world):
    job, remote = await world.running()
    with job.follow_log() as reader:
        reader.look(False)
        assert 0.9 <= (await rate_over(world, 10, lambda: remote.say("more\n")))[0] <= 1.1


async def test_fifty_jobs_share_a_bounded_rate(world):
    pairs = [await world.running() for _ in range(50)]
    followers = [job.follow_log() for job, _ in pairs]
    readers = [follower.__enter__() for follower in followers]
    world.seen.clear()
    for second in range(20):
        for _, remote in pairs:
            remote.say("more\n")
        world.loop.stall(3 * (second == 10))
        await asyncio.sleep(1)
    times = [seen.at for seen in world.seen]
    assert max(sum(start <= at < start + 1 for at in times) for start in times) <= 25
    assert all(reader.backlog > 50 for reader in readers)
    for follower in followers:
        follower.__exit__(None, None, None)


async def test_a_quiet_log_costs_little_and_wakes_at_once(world):
    job, remote = await world.running()
    remote.say("".join(f"{number} {'x' * 100}\n" for number in range(20_000)))
    async with tailing(job) as pieces:
        await asyncio.sleep(60)
        assert (await rate_over(world, 300))[1] < 1200
        assert await delay_of(world, remote, pieces, "awake\n") < 1.3


async def test_a_repeated_line_after_a_quiet_spell_is_not_missed(world):
    job, remote = await world.running()
    remote.say(numbered(0, 20_000) + "waiting\n" * 500)
    async with tailing(job) as pieces:
        await asyncio.sleep(100)
        remote.say("waiting\n")
        await until(lambda: "".join(pieces) == remote.log.decode(), timeout=2)


async def test_a_bar_after_many_bars_is_cheap_to_follow(world):
    def drawings(epoch):
        return [f"\rEpoch {epoch}: {n}/1000 |{'#' * 70}|" for n in range(1000)]

    job, remote = await world.running()
    remote.say("".join("".join(drawings(epoch)) + "\n" for epoch in range(60)))
    coming = iter([*drawings(60), "\n", *drawings(61)])
    async with tailing(job) as pieces:
        await asyncio.sleep(10)
        assert (await rate_over(world, 150, lambda: remote.say(next(coming))))[1] < 200_000
        assert await delay_of(world, remote, pieces, next(coming)) < 1.5
        assert "".join(pieces) == remote.log.decode()


async def test_new_lines_do_not_wait_for_an_audit(world, monkeypatch):
    monkeypatch.setattr(file, "_LEAST_AUDIT_SECONDS", 5)
    job, remote = await world.running()
    remote.say(numbered(0, 20_000))
    audits = []

    async def slow_whole_reads(request):
        if request.query.get("lines") == "-1":
            audits.append(request)
            await asyncio.sleep(25)

    async with tailing(job) as pieces:
        await until(lambda: pieces)
        world.fault = slow_whole_reads
        delays = [await delay_of(world, remote, pieces, f"new {n}\n") for n in range(200)]
    assert audits
    assert max(delays) < 0.2


async def test_an_audit_finds_a_block_that_was_missed(world):
    job, remote = await world.running()
    remote.say("start\n" + (block := numbered(0, 200_000)))
    with job.follow_log() as reader:
        await until(lambda: reader.backlog)
        remote.say(block + "end\n")
        await until(lambda: reader.backlog == len(remote.log), timeout=60)
        assert reader.read(len(remote.log)) == remote.log


@pytest.mark.parametrize("lines", [10, 30_000])
@pytest.mark.parametrize("route", ["file", "websocket"])
async def test_a_log_that_starts_again_is_kept_and_marked(world, caplog, lines, route):
    job, remote = await world.running()
    world.fault = always(404, on="/api/v0/") if route == "websocket" else None
    remote.say(first := numbered(0, lines) + "loss=1\n")
    assert await job.logs() == first
    remote.log[:] = b"restarted\nloss=2\n"
    before, marker, after = (await job.logs()).partition("\n[rayjob_widgets: The log on the")
    assert (before, bool(marker), after.partition("]\n")[2]) == (first, True, "restarted\nloss=2\n")
    assert await job.metrics() == [{"loss": 1}, {"loss": 2}]
    assert "metrics may be incomplete" in caplog.text


@pytest.mark.parametrize("lines", [10, 30_000])
@pytest.mark.parametrize("left", [0, 0.5])
async def test_a_log_that_becomes_shorter_is_kept_and_marked(world, lines, left):
    job, remote = await world.running()
    remote.say(whole := numbered(0, lines))
    await job.logs()
    del remote.log[int(len(remote.log) * left) :]
    note = "\n[rayjob_widgets: The end of this log may be missing. The cluster's copy has become"
    assert (await asyncio.wait_for(job.logs(), 10)).startswith(whole + note)
    remote.end()
    assert (ended := await asyncio.wait_for(job.logs(), 10)).startswith(whole + note)
    await forget_everything()
    assert await (await world.client().job(job.status.job_id)).logs() == ended


async def test_one_short_answer_changes_nothing(world):
    job, remote = await world.running()
    remote.say("one\ntwo\n")
    await job.logs()

    async def short_once(request):
        if request.path == LOG_ROUTE:
            world.fault = None
            return web.Response(body=b"one\n")
        return None

    world.fault = short_once
    remote.say("three\n")
    remote.end()
    assert await job.logs() == "one\ntwo\nthree\n"


async def test_metrics_say_that_the_end_is_missing_and_take_no_cut_number(world, caplog):
    job, remote = await world.running()
    remote.say("loss=0.5\nloss=0.2")
    await job.logs()
    world.ray.jobs.clear()
    assert await job.metrics() == [{"loss": 0.5}]
    assert "The end of this log may be missing" in caplog.text


async def test_a_setting_is_not_masked_and_a_masked_number_is_no_metric(world):
    setting, remote = await world.running(rw.JobSpec("x", env={"MAX_TOKEN_COUNT": "100000"}))
    secret, other = await world.running(rw.JobSpec("x", env={"DB_PASSWORD": "100000"}))
    for remote_job in (remote, other):
        remote_job.say("epoch 3100000 loss=0.100000 acc=0.5 lr=21000003\n")
    assert await setting.metrics() == [{"epoch": 3100000, "loss": 0.1, "acc": 0.5, "lr": 21000003}]
    assert await secret.metrics() == [{"acc": 0.5}]


async def test_the_cap_holds_while_a_log_grows(world, cache, monkeypatch):
    monkeypatch.setenv("RAYJOB_WIDGETS_CACHE_SIZE", "1 MB")
    for _ in range(3):
        job, remote = await world.running()
        remote.say("x" * 300_000)
        remote.end()
        await job.wait()
    job, remote = await world.running()
    async with tailing(job) as pieces:
        remote.say(numbered(0, 40_000))
        await until(lambda: "".join(pieces) == remote.log.decode())
        assert sum(path.stat().st_size for path in cache.glob("*/output.log")) < 10**6


async def test_a_log_that_arrives_too_large_evicts_nothing(world, cache, monkeypatch):
    monkeypatch.setenv("RAYJOB_WIDGETS_CACHE_SIZE", "1 MB")
    for size in (220_000, 220_000, 220_000, 220_000, 7_000_000):
        job, remote = await world.running()
        remote.say("x" * size)
        remote.end()
        await job.wait()
        assert len(await job.logs()) == size
    assert [path.stat().st_size for path in cache.glob("*/output.log")] == [220_000] * 4
