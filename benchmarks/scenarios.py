"""Runs one scenario with whichever release is on the path, and prints its figures as JSON."""

import asyncio
import hashlib
import json
import logging
import random
import resource
import statistics
import sys
import time
from pathlib import Path

import rayjob_widgets as rw
from benchmarks.simulated_ray import SimulatedRay
from rayjob_widgets.client import loop
from tests.support.proxy import Proxy
from tests.support.scripted_ray import ScriptedRay

DAY = 24 * 3600
ray = SimulatedRay()


def lines(start, stop):
    return b"".join(b"%011d %s\n" % (number, b"x" * 87) for number in range(start, stop))


class Tail:
    """Follows a job's log, and keeps its size and hash."""

    def __init__(self, client, job_id):
        self.size, self.digest = 0, hashlib.sha256()
        self.on_piece = lambda: None
        self.task = asyncio.create_task(self._follow(client.tail_job_logs(job_id)))

    async def _follow(self, pieces):
        async for piece in pieces:
            self.size += len(piece)
            self.digest.update(piece.encode())
            self.on_piece()

    async def check(self, job_id, expected):
        ray.jobs[job_id].update(status="SUCCEEDED")
        await self.task
        whole = hashlib.sha256()
        for piece in expected:
            whole.update(piece)
        assert self.digest.digest() == whole.digest(), "The log is not exact."


def ends(client):
    for number in range(200):
        ray.add(f"job-{number}")
    jobs = client.jobs()

    async def scenario():
        waits = asyncio.gather(*jobs)
        await asyncio.sleep(60)
        ray.requests.clear()
        began = time.monotonic()
        for info in ray.jobs.values():
            info.update(status="SUCCEEDED")
        await waits
        return {"seconds": time.monotonic() - began, "status requests": ray.requests["/api/jobs"]}

    return scenario()


def panels(client):
    ray.add("job", job_id="01000000")
    job = client.job("job")

    async def requests_of(count):
        shown = [rw.StatusPanel(job) for _ in range(count)]
        await asyncio.sleep(30)
        ray.requests.clear()
        await asyncio.sleep(90)
        for panel in shown:
            panel.close()
        return ray.requests.total()

    async def scenario():
        return {"requests of 1": await requests_of(1), "requests of 20": await requests_of(20)}

    return scenario()


async def bar(client):
    def drawings(epoch):
        return [b"\rEpoch %3d: %4d/1000 |%s|" % (epoch, n, b"#" * 77) for n in range(1000)]

    log = bytearray(b"".join(b"".join(drawings(epoch)) + b"\n" for epoch in range(60)))
    ray.add_log("job", log)
    tail, unseen, delays = Tail(client, "job"), [], []

    def note_delays():
        while unseen and unseen[0][0] <= tail.size:
            delays.append(time.monotonic() - unseen.pop(0)[1])

    tail.on_piece = note_delays
    await asyncio.sleep(10)
    ray.log_bytes, began = 0, time.monotonic()
    for epoch in range(60, 63):
        for drawing in [*drawings(epoch), b"\n"]:
            log += drawing
            unseen.append((len(log), time.monotonic()))
            await asyncio.sleep(0.1)
    rate = ray.log_bytes / (time.monotonic() - began)
    await tail.check("job", [log])
    return {"kB a second": rate / 1000, "median delay": statistics.median(delays)}


async def quiet(client):
    ray.add_log("job", log := lines(0, 100_000))
    tail = Tail(client, "job")
    await asyncio.sleep(DAY)
    await tail.check("job", [log])
    return {"MB": ray.log_bytes / 1e6}


async def growing(client):
    began, per_second, delays = time.monotonic(), 10**7 / DAY, []

    def log_so_far(last):
        count = min(int((time.monotonic() - began) * per_second), 10**7)
        starts = range(max(count - last, 0) if last > 0 else 0, count, 650)
        return (lines(start, min(start + 650, count)) for start in starts)

    ray.add("job")
    ray.logs["job"], ray.link_rate = log_so_far, 2e6
    tail, seen = Tail(client, "job"), 0

    def note_delay():
        """Of the oldest line in the piece."""
        nonlocal seen
        delays.append(time.monotonic() - began - (seen + 1) / per_second)
        seen = tail.size // 100

    tail.on_piece = note_delay
    await asyncio.sleep(DAY)
    await tail.check("job", log_so_far(-1))
    return {
        "GB": ray.log_bytes / 1e9,
        "median delay": statistics.median(delays),
        "longest delay": max(delays),
    }


def submit():
    rng, walks = random.Random(0), 0
    (folder := Path("project")).mkdir()
    for number in range(500):
        (folder / f"{number}.txt").write_text(rng.randbytes(50_000).hex())

    def count_walks(event, arguments):
        nonlocal walks
        walks += (
            event in {"os.scandir", "os.listdir"} and Path(str(arguments[0])).name == folder.name
        )

    sys.addaudithook(count_walks)
    with Proxy() as server:
        server.fault = ScriptedRay().handle
        client, times = rw.RayJobClient(server.address), []
        for _ in range(6):
            walks, began = 0, time.perf_counter()
            client.submit(rw.JobSpec("true", working_dir=folder))
            times.append(time.perf_counter() - began)
    return {"seconds": statistics.median(times[1:]), "walks": walks}


def metrics():
    rng, scripted = random.Random(0), ScriptedRay()
    job = scripted.add("job")
    for step in range(10**6):
        job.say(f"step={step} loss={rng.random():.4f} acc={rng.random():.4f} lr=0.001\n")
    job.end()
    with Proxy() as server:
        server.fault = scripted.handle
        handle, figures = rw.RayJobClient(server.address).job("job"), {}
        handle.logs()
        for call in ("first call", "second call"):
            began = time.perf_counter()
            assert len(handle.metrics()) == 10**6
            figures[call] = time.perf_counter() - began
    return {**figures, "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000}


def main(name):
    logging.disable()
    if name in {"submit", "metrics"}:
        return globals()[name]()
    ray.install()
    return loop.run(globals()[name](rw.RayJobClient("http://ray.example.com:8265")))


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
