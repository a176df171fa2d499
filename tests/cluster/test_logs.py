"""Every byte once and in order, gently, through a faulty proxy before a real Ray."""

import random
import subprocess
import sys

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.logs.sources import chooser
from tests.support.jobs import numbered, own_output
from tests.support.proxy import LOG_ROUTE, always, drop
from tests.support.waiting import Tail, collect, wait_until


@pytest.fixture
def job(proxy, puppet):
    job = rw.RayJobClient(proxy.address).submit(rw.JobSpec(puppet.entrypoint))
    wait_until(lambda: job.status().phase is rw.Phase.RUNNING)
    return job


def say_and_await(puppet, tail, text):
    puppet.say(text)
    wait_until(lambda: own_output(tail.text).endswith(text[-40:]))


@pytest.mark.oldest
def test_a_job_that_prints_nothing(client):
    assert own_output(collect(client.submit(rw.JobSpec("true")).tail())) == ""


@pytest.mark.oldest
def test_awkward_bytes_arrive_whole(job, puppet):
    pieces = [b"\xff bad\r\n\rbar", "█".encode()[:2], "█".encode()[2:], b"\x1b[3", b"1m"]
    pieces += [
        b"x" * 6_000_000,
        b"\nafter\n",
        b"tick\n" * 50_000,
        b"tick\n" * 70_000,
        b"no newline",
    ]
    with Tail(job) as tail:
        for piece in pieces:
            puppet.say(piece)
            job.logs()
        puppet.end()
        expected = b"".join(pieces).decode(errors="replace")
        assert own_output(tail.result()) == own_output(job.logs()) == expected


def test_a_bad_network_loses_and_doubles_nothing(job, proxy, puppet):
    rng = random.Random(4)

    async def fault(request):
        match rng.randrange(10):
            case 0:
                return drop(request)
            case 1:
                return web.Response(status=rng.choice([500, 502, 503, 504]), text="oops")
            case 2:
                return web.Response(text="<html>Sign in</html>", content_type="text/html")
            case 3 | 4:
                return await proxy.forward(request, cut_after=rng.randrange(30_000))
        return None

    proxy.fault = fault
    with Tail(job) as tail:
        for start in range(0, 40_000, 5000):
            say_and_await(puppet, tail, numbered(start, start + 5000))
        puppet.say(numbered(40_000, 60_000))
        puppet.end()
        assert own_output(tail.result()) == numbered(0, 60_000)


def test_a_token_that_expires_and_is_replaced(proxy, puppet):
    tokens = {"held": "one", "valid": "one"}

    async def check_token(request):
        is_valid = request.headers.get("Authorization") == f"Bearer {tokens['valid']}"
        return None if is_valid else web.Response(status=401)

    proxy.fault = check_token
    client = rw.RayJobClient(proxy.address, token=lambda: tokens["held"])
    job = client.submit(rw.JobSpec(puppet.entrypoint))
    with Tail(job) as tail:
        say_and_await(puppet, tail, "before\r\n")
        tokens["valid"] = "two"
        wait_until(lambda: "refused the credentials" in (job.status().connection_error or ""))
        tokens["held"] = "two"
        say_and_await(puppet, tail, "by function\r\n")
        tokens["valid"] = "three"
        wait_until(lambda: job.status().connection_error)
        rw.RayJobClient(proxy.address, token="three").job(job.id)
        say_and_await(puppet, tail, "by new client\r\n")
        puppet.end()
        assert own_output(tail.result()) == "before\r\nby function\r\nby new client\r\n"


def test_an_unreachable_cluster_is_waited_for(job, proxy, puppet):
    with Tail(job) as tail:
        say_and_await(puppet, tail, "before\n")
        proxy.stop()
        status = wait_until(lambda: (s := job.status()).connection_error and s)
        assert status.phase is rw.Phase.RUNNING
        assert "Last seen" in str(status)
        assert "before\n" in job.logs()
        assert "This is a saved copy" in job.logs()
        puppet.say("during\n")
        puppet.end()
        proxy.start()
        assert own_output(tail.result()) == "before\nduring\n"
    assert job.status().connection_error is None


def test_a_forgotten_job_is_lost_and_keeps_its_log(job, proxy, puppet):
    async def restarted_head(request):
        if request.path == LOG_ROUTE:
            return web.Response(status=500, text="Agent for node id: x doesn't exist.")
        return web.Response(status=404, text=f"Job {job.id} does not exist")

    with Tail(job) as tail:
        say_and_await(puppet, tail, "kept\n")
        proxy.fault = restarted_head
        assert job.wait(60).phase is rw.Phase.LOST
        assert own_output(tail.result()).startswith("kept\n\n[rayjob_widgets: The end of this log")


def test_a_block_that_was_missed_is_marked_and_recovered(job, puppet, proxy):
    block = numbered(0, 20_000)
    with Tail(job) as tail:
        say_and_await(puppet, tail, block)
        proxy.fault = always(503, on=LOG_ROUTE)
        wait_until(lambda: sum(not seen.sent for seen in proxy.requests(LOG_ROUTE)) > 1)
        puppet.say(block + "end\n")
        puppet.end()
        job.wait()
        proxy.fault = None
        text = own_output(tail.result())
    assert own_output(job.logs()) == block + block + "end\n"
    before, _, after = text.partition("]\n")
    assert text == block + block + "end\n" or ("read again" in before and after == block + "end\n")


@pytest.mark.parametrize("status", [403, 404, 429])
@pytest.mark.extended
def test_without_the_state_api_the_websocket_serves(
    job, proxy, puppet, caplog, monkeypatch, status
):
    monkeypatch.setattr(chooser, "FAILING_SECONDS_TO_FALL_BACK", 1)
    with Tail(job) as tail:
        say_and_await(puppet, tail, "exact\r\n")
        proxy.fault = always(status, on="/api/v0/")
        say_and_await(puppet, tail, numbered(0, 100))
        wait_until(lambda: proxy.requests("/logs/tail"))
        proxy.stop()
        proxy.start()
        say_and_await(puppet, tail, numbered(100, 200))
        puppet.say("last")
        puppet.end()
        assert own_output(tail.result()) == "exact\r\n" + numbered(0, 200) + "last"
    assert "over the websocket" in caplog.text


def test_what_the_websocket_cannot_carry_is_marked(job, proxy, puppet):
    proxy.fault = always(404, on="/api/v0/")
    puppet.say(b"\xff\n")
    puppet.end()
    assert "This log was not read. The log is not valid UTF-8" in collect(job.tail())


FOLLOWING_KERNEL = """\
import asyncio, sys, rayjob_widgets as rw
async def main():
    async for text in rw.RayJobClient(sys.argv[1]).tail_job_logs(sys.argv[2]):
        print(text, end="", flush=True)
asyncio.run(main())
"""


def test_the_copy_survives_a_killed_kernel_a_second_one_and_the_cluster(job, proxy, puppet, cache):
    command = [sys.executable, "-c", FOLLOWING_KERNEL, proxy.address, job.id]
    puppet.say(numbered(0, 300_000))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as other, Tail(job) as tail:
        other.stdout.read(1000)
        say_and_await(puppet, tail, "both follow\n")
        other.kill()
        puppet.end()
        whole = tail.result()
    assert own_output(whole) == numbered(0, 300_000) + "both follow\n"
    copies = [path.read_text() for path in cache.glob("*/output.log")]
    assert len(copies) == 1
    assert all(map(whole.startswith, copies))
    proxy.stop()
    assert subprocess.check_output(command, text=True) == whole


def test_a_reused_id_is_another_job(client):
    ids = (f"reused-{number}" for number in range(100))

    def run_twice():
        """Ray fails the second job, and spoils the id, if it still watches the first."""
        first = client.submit(rw.JobSpec("echo first", submission_id=next(ids)))
        log = collect(first.tail())
        loop.run(
            first._async.binding._bound[0].backend.delete(first._async.status)
        )  # As someone else would.
        second = client.submit(rw.JobSpec("echo second", submission_id=first.id))
        return second.wait().phase is rw.Phase.SUCCEEDED and (first, log, second)

    first, log, second = wait_until(run_twice)
    # Ray appends to the earlier job's file.
    assert own_output(collect(second.tail())) == "first\nsecond\n"
    assert first.logs() == log
    first.delete()
    assert client.job(first.id).status().entrypoint == "echo second"
