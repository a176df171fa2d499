"""Measures what several nodes cost, in one run: python -m benchmarks.nodes [NAME...]

It needs the tests' environment, and root. docs/internals/performance.md describes each measure.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import requests

import rayjob_widgets as rw
from benchmarks.releases import ROOT, measure, package_of
from benchmarks.results import seconds_for
from benchmarks.timed_jobs import JOBS
from tests.support.hosts import Hosts
from tests.support.proxy import LOG_ROUTE

WITHOUT_A_COURIER = "a2ac195"


def _carriers_memory():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(n in " ".join(process.cmdline()) for n in ("runner.courier", "ray::Home")):
                memory = process.memory_info()
                total += memory.rss - memory.shared  # Ray's object store has a fixed size.
    return total


def _bring(hosts, size):
    """The seconds from the command's end to the job's, and the peak memory of both carriers."""
    # The pause lets the courier connect, as it has in any job that writes so much.
    command = f"head -c {size} /dev/urandom > $RAYJOB_OUTPUT_DIR/big; sleep 3; date +%s.%N"
    job, peak = hosts.client().submit(rw.JobSpec(command, num_cpus=1)), 0
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(job.wait)
        while not ended.done():
            peak = max(peak, _carriers_memory())
            time.sleep(0.5)
    assert sum(part.stat().st_size for part in hosts.run_folder(job).glob("files/*")) == size
    end_time = hosts.get(f"/api/jobs/{job.id}")["end_time"] / 1000
    return end_time - float(job.logs().split()[-1]), peak


def outputs(hosts):
    def bare_read():
        query = {"node_id": node_id, "filename": "big", "lines": -1, "timeout": 1800}
        headers = {"Authorization": f"Bearer {hosts.token}"}
        answer = requests.get(hosts.address + LOG_ROUTE, query, headers=headers, stream=True)
        assert sum(map(len, answer.iter_content(1024**2))) == 10**9

    (_, small_peak), (ours, peak) = _bring(hosts, 10**8), _bring(hosts, 10**9)
    node_id = hosts.workers[0].node_id
    with (hosts.workers[0].logs / "big").open("wb") as file:
        file.writelines(os.urandom(10**7) for _ in range(100))
    bare = seconds_for(bare_read)
    yield f"{ours:.1f} s against {bare:.1f} s: {bare / ours:.2f} of its speed"
    yield f"{peak / 1e6:.0f} MB, against {small_peak / 1e6:.0f} MB for a tenth of the bytes"


def _then_and_now(name, times):
    with package_of(WITHOUT_A_COURIER) as earlier:
        runs = [[measure(p, "timed_jobs", name) for p in (earlier, ROOT)] for _ in range(times)]
    then, now = map(statistics.median, zip(*runs, strict=True))
    return f"{then:.3f} s then, {now:.3f} s now"


def end(_hosts):
    return (f"{name}: {_then_and_now(name, 5)}" for name in JOBS)


def delay(_hosts):
    yield _then_and_now("delay", 3)


if __name__ == "__main__":
    measures = {function.__name__: function for function in (outputs, end, delay)}
    with tempfile.TemporaryDirectory() as folder, Hosts() as hosts:
        os.environ |= {f"RAYJOB_WIDGETS_{kind}_DIR": folder for kind in ("CACHE", "DATA")}
        os.environ |= {"RAY_ADDRESS": hosts.address, "RAY_AUTH_TOKEN": hosts.token}
        for name in sys.argv[1:] or measures:
            for figure in measures[name](hosts):
                print(f"{name}: {figure}", flush=True)
