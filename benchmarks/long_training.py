"""Measures inputs, checkpoints and restarts: python -m benchmarks.long_training [NAME...]

It needs the tests' environment, and root. docs/internals/performance.md describes each measure.
"""

import hashlib
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import requests

import rayjob_widgets as rw
from benchmarks.results import seconds_for
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.remote.rayjob_runner.protocol import PART_BYTES
from rayjob_widgets.spec.inputs import local
from tests.support.hosts import Hosts
from tests.support.jobs import python, wait_for_checkpoint, wait_for_output
from tests.support.waiting import wait_until

INPUT_BYTES = 2 * 10**9
# Prints the seconds that a fixed amount of work takes. It saves about every 30 seconds.
TRAIN = """
    import hashlib, os, time
    os.makedirs("ckpt", exist_ok=True)
    began, weights = time.time(), bytearray(os.urandom(200_000_000))
    for save in range(3):
        for step in range(STEPS):
            hashlib.md5(weights).digest()
        weights[:: 1000] = os.urandom(200_000)
        with open("ckpt/model.pt", "wb") as file:
            file.write(weights)
    for step in range(STEPS // 2):
        hashlib.md5(weights).digest()
    print(time.time() - began)
"""
FIRST_LINE = "echo first=$(date +%s.%N); echo 1 > ckpt/state; sleep 600"


def _memory_of(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def _timed_submit(hosts, spec):
    """The seconds, and the most that the kernel's and the head's memory have grown."""

    def memories():
        return _memory_of([psutil.Process()]), _memory_of(hosts.head.processes_with(""))

    before = peak = memories()
    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(seconds_for, lambda: hosts.client().submit(spec))
        while not timing.done():
            peak = [*map(max, peak, memories())]
            time.sleep(0.25)
    return timing.result(), peak[0] - before[0], peak[1] - before[1]


def _bare_puts(hosts, path):
    headers = {"Authorization": f"Bearer {hosts.token}"}
    with path.open("rb") as file, requests.Session() as session:
        while part := file.read(PART_BYTES):
            url = f"{hosts.address}/api/packages/gcs/bare-{file.tell()}.zip"
            session.put(url, part, headers=headers).raise_for_status()


def inputs(hosts):
    counts, upload, hash_files = {}, JobsApi.upload, local._hash  # noqa: SLF001

    async def count_upload(api, package):
        counts["sent"] += package.size
        await upload(api, package)

    def count_hashing(root, files, *more):
        counts["hashed"] += sum(info.st_size for info in files.values())
        hash_files(root, files, *more)

    def submit():
        counts.update(sent=0, hashed=0)
        return _timed_submit(hosts, spec)

    JobsApi.upload, local._hash = count_upload, count_hashing  # noqa: SLF001
    with tempfile.TemporaryDirectory() as folder:
        with (large := Path(folder, "large")).open("wb") as file:
            file.writelines(os.urandom(10**7) for _ in range(INPUT_BYTES // 10**7))
        (small := Path(folder, "small")).write_text("1")
        os.sync()
        # No node has the resource, so that no job copies the input while the next is timed.
        spec = rw.JobSpec("true", inputs={"data": folder}, resources={"none": 1})
        ours, kernel, head = submit()
        figures = [
            f"the kernel grows by {kernel / 1e6:.0f} MB, and the head by {head / 1e6:.0f} MB"
        ]
        for change in ("the same again", "one small file changed"):
            seconds, *_ = submit()
            figures.append(f"{change}: {seconds:.1f} s, and bytes {counts}")
            small.write_text("2")
        bare = seconds_for(lambda: _bare_puts(hosts, large))
    yield f"{ours:.1f} s against {bare:.1f} s: {bare / ours:.2f} of their speed"
    yield from figures


def saving(hosts):
    def seconds(steps, **fields):
        code = python(TRAIN.replace("STEPS", str(steps)))
        job = hosts.client().submit(rw.JobSpec(code, num_cpus=1, **fields))
        job.wait()
        return float(job.logs().split()[-1]), job.status().duration.total_seconds()

    weights = os.urandom(200_000_000)
    steps = round(30 / min(seconds_for(lambda: hashlib.md5(weights)) for _ in range(3)))
    without, kept = seconds(steps), seconds(steps, checkpoints="ckpt")
    for what, ours, theirs in zip(("the work", "the job"), kept, without, strict=True):
        yield f"{what} takes {ours:.1f} s against {theirs:.1f} s: {ours / theirs - 1:+.1%}"


def _first_lines(job):
    return [float(time) for time in re.findall(r"first=(\d+\.\d+)", job.logs())]


def restart(hosts):
    def new_job(spec):
        began, job = time.time(), hosts.client().submit(spec)
        seconds = wait_until(lambda: _first_lines(job))[0] - began
        job.stop()
        job.wait()
        return seconds

    spec = rw.JobSpec(FIRST_LINE, num_cpus=1, checkpoints="ckpt", restarts=1)
    plain = statistics.median(
        new_job(replace(spec, checkpoints=None, restarts=0)) for _ in range(3)
    )
    alike = statistics.median(new_job(spec) for _ in range(3))
    wait_for_checkpoint(job := hosts.client().submit(spec), {"state": "1\n"})
    (host := hosts.host_of(hosts.client().job(f"{job.id}-attempt-1"))).kill()
    wait_for_output(job, "holds 1 file")
    ours = wait_until(lambda: _first_lines(job)[1:])[0] - host.record["end_time_ms"] / 1000
    job.stop()
    yield f"{ours:.1f} s against {alike:.1f} s for the same job anew: {ours / alike:.2f}"
    yield f"against {plain:.1f} s for one with no checkpoints and restarts: {ours / plain:.2f}"


if __name__ == "__main__":
    measures = {function.__name__: function for function in (saving, restart, inputs)}
    with tempfile.TemporaryDirectory() as folder, Hosts() as hosts:
        os.environ |= {f"RAYJOB_WIDGETS_{kind}_DIR": folder for kind in ("CACHE", "DATA")}
        for name in sys.argv[1:] or measures:
            for figure in measures[name](hosts):
                print(f"{name}: {figure}", flush=True)
