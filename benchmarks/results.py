"""Measures the runner and what it brings back, in one run: python -m benchmarks.results [NAME...]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import asyncio
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import requests

import rayjob_widgets as rw
from benchmarks.logs import PRINT_LINES, run
from tests.support.jobs import Puppet, python, wait_for_output
from tests.support.proxy import LOG_ROUTE, Proxy
from tests.support.waiting import Tail, wait_until


def seconds_for(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def counting_proxy(bench):
    headers = {"Authorization": f"Bearer {bench.cluster.token}"}
    return Proxy(bench.cluster.address, upstream_headers=headers)


def fetched(proxy):
    return sum(request.sent for request in proxy.requests(LOG_ROUTE))


def round_trip(bench):
    rays_client = bench.rays_client()

    def through_ray():
        job_id = rays_client.submit_job(entrypoint="python -c pass")
        while not rays_client.get_job_status(job_id).is_terminal():
            time.sleep(0.1)

    works = (lambda: bench.client.run(lambda: 1).result(), through_ray)
    runs = [[seconds_for(work) for work in works] for _ in range(6)][1:]
    ours, rays = map(statistics.median, zip(*runs, strict=True))
    return f"{ours:.2f} s against Ray's {rays:.2f} s: {ours / rays:.2f}x"


def overhead(bench):
    # As its last act, the job reads the CPU time of the runner, which leads its session.
    code = """
        import os, psutil, time
        runner = psutil.Process(os.getsid(0))
        print(sum(runner.cpu_times()[:2]), time.time() - runner.create_time())
    """
    job = bench.client.submit(
        rw.JobSpec(f"{PRINT_LINES} 1500000 --per-second 50000; {python(code)}")
    )
    job.wait()
    used, lasted = map(float, job.logs()[-100:].split()[-2:])
    return f"{used:.2f} s of CPU in a job of {lasted:.1f} s: {used / lasted:.1%}"


def download(bench):
    job = bench.client.submit(
        rw.JobSpec("head -c 1000000000 /dev/urandom > $RAYJOB_OUTPUT_DIR/big")
    )
    job.wait()
    node = bench.client.get_job_info(job.id).driver_node_id
    with ThreadPoolExecutor(1) as pool:
        idle = peak = psutil.Process().memory_info().rss
        ours = pool.submit(seconds_for, lambda: job.download(bench.folder))
        while not ours.done():
            peak = max(peak, psutil.Process().memory_info().rss)
            time.sleep(0.02)
    # The peer reads the same bytes as one file.
    bench.client.submit(
        rw.JobSpec(f"mv {bench.folder}/big $(dirname $(readlink /proc/$$/fd/1))/big")
    ).wait()

    def bare_read():
        query = {"node_id": node, "filename": "big", "lines": -1, "timeout": 1800}
        headers = {"Authorization": f"Bearer {bench.cluster.token}"}
        answer = requests.get(
            bench.cluster.address + LOG_ROUTE, query, headers=headers, stream=True
        )
        assert sum(map(len, answer.iter_content(1024**2))) == 10**9

    ours, bare = ours.result(), seconds_for(bare_read)
    times = f"{ours:.1f} s against {bare:.1f} s: {bare / ours:.2f} of its speed"
    return f"{times}, with {(peak - idle) / 1e6:.0f} MB more memory"


def bar(bench):
    rates = []
    for runner in (True, False):
        puppet = Puppet(tempfile.mkdtemp(dir=bench.folder))
        with counting_proxy(bench) as proxy:
            job = rw.RayJobClient(proxy.address).submit(
                rw.JobSpec(puppet.entrypoint, runner=runner)
            )
            puppet.say("x" * 3_000_000 + "ready")
            wait_for_output(job, "ready")
            with Tail(job) as tail:
                before, began = fetched(proxy), time.perf_counter()
                for step in range(200):
                    puppet.say(f"\r{step:3}/200 |{'#' * 90}|")
                    time.sleep(0.1)
                wait_until(lambda tail=tail: "199/200" in tail.text[-200:])
                rates.append((fetched(proxy) - before) / (time.perf_counter() - began))
            puppet.end()
            job.wait()
    return "{:.0f} kB/s, against {:.0f} kB/s with no runner".format(*(r / 1000 for r in rates))


def growing(bench):
    async def size_of(job):
        return sum([len(text) async for text in job.tail()])

    with counting_proxy(bench) as proxy:
        spec = rw.JobSpec(f"{PRINT_LINES} 10000000 --per-second 100000")
        size = asyncio.run(size_of(rw.RayJobClient(proxy.address).submit(spec)))
        assert size > 10**9
        return f"{fetched(proxy) / 1e9:.3f} GB fetched for {size / 1e9:.3f} GB"


if __name__ == "__main__":
    run(round_trip, overhead, download, bar, growing)
