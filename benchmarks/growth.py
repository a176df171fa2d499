"""How costs grow with a sweep's or a log's size: python -m benchmarks.growth [NAME...]

The dashboard is the tests' scripted one, on a virtual clock. Its own CPU time is counted too.
"""

import asyncio
import gc
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pytest

from rayjob_widgets.client.async_sweep import AsyncSweep
from rayjob_widgets.client.comparison.ranking import result_rows
from rayjob_widgets.metrics.shapes import shape_of
from tests.support.scripted_sweep import add_sweep
from tests.support.world import World

_rng = random.Random(0)


def in_new_world(scenario, *arguments):
    async def run(patch):
        async with world.serving(patch):
            return await scenario(world, *arguments)

    world = World()
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner(loop_factory=lambda: world.loop) as runner,
    ):
        for kind in ("CACHE", "DATA"):
            os.environ[f"RAYJOB_WIDGETS_{kind}_DIR"] = f"{folder}/{kind}"
        world.folder = Path(folder)
        gc.collect()
        return runner.run(run(patch))


def compare(scenario, few, many, *arguments):
    in_new_world(scenario, few, *arguments)  # Imports and schemas are paid for once.
    pairs = [[in_new_world(scenario, size, *arguments) for size in (few, many)] for _ in range(5)]
    small, large = map(statistics.median, zip(*pairs, strict=True))
    return f"{large:.2f} s for {many:,}, {small:.2f} s for {few:,}: {large / small:.1f}x"


async def first_results(world, trials):
    world.ray.logs = world.folder
    add_sweep(world.ray, "sweep", trials)
    began = time.process_time()
    rows = await result_rows(await AsyncSweep(await world.client().job("sweep")).trials())
    seconds = time.process_time() - began
    assert [row["loss"] for row in rows] == [number + 1.5 for number in range(trials)]
    return seconds


async def first_metrics(world, shapes, rounds):
    shape_of.__self__.clear()  # As in a new kernel.
    names = ["".join(_rng.choices("bcdfgkvwxz", k=12)) for _ in range(shapes)]
    job = world.ray.add("job")
    for step in range(rounds):
        job.say("".join(f"step={step} {name}={_rng.random():.4f}\n" for name in names))
    job.end()
    handle = await world.client().job("job")
    await handle.logs()
    began = time.process_time()
    assert len(await handle.metrics()) == shapes * rounds
    return time.process_time() - began


async def fetched_on_joining(world, seconds):
    def drawings(epoch):
        return [b"\rEpoch %3d: %4d/1000 |%s|" % (epoch, n, b"#" * 77) for n in range(1000)]

    async def follow():
        async for piece in (await world.client().job("job")).tail():
            seen.extend(piece.encode())

    job, seen = world.ray.add("job"), bytearray()
    job.say(b"".join(b"".join(drawings(epoch)) + b"\n" for epoch in range(60)))
    following = asyncio.create_task(follow())
    for drawing in drawings(60)[: 10 * seconds]:
        job.say(drawing)
        await asyncio.sleep(0.1)
    while_running = world.log_bytes()
    job.end()
    await following
    assert seen == job.log, "The log is not exact."
    total = world.log_bytes()
    return (
        f"{while_running / 1e6:.1f} MB in {seconds} s, and {total / 1e6:.1f} MB once it has ended"
    )


def results():
    return compare(first_results, 100, 1000)


def shapes():
    return "; ".join(
        f"each {rounds} times, {compare(first_metrics, 1000, 10_000, rounds)}" for rounds in (2, 20)
    )


def join():
    return "; ".join(in_new_world(fetched_on_joining, seconds) for seconds in (10, 60))


if __name__ == "__main__":
    for measure in (results, shapes, join):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{measure.__name__}: {measure()}", flush=True)
