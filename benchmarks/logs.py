"""Measures the log path against its peers, in one run: python -m benchmarks.logs [NAME...]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import asyncio
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

import rayjob_widgets as rw
from tests.support.jobs import Puppet, numbered
from tests.support.lab import Lab, chromium

PRINT_LINES = f"python {Path(__file__).with_name('print_lines.py')}"
FLOOD = 50_000 * 60
ON_SCREEN = """text => [...document.querySelectorAll('.rjw-line, .widget-output pre')]
    .some(node => node.textContent.includes(text))"""
RECORD_SMOOTHNESS = """() => {
    window.frameGaps = []; window.keyDelays = [];
    let last = performance.now();
    const tick = (now) => { frameGaps.push(now - last); last = now; requestAnimationFrame(tick); };
    requestAnimationFrame(tick);
    addEventListener("keydown", (event) => requestAnimationFrame(
        () => keyDelays.push(performance.now() - event.timeStamp)), true);
}"""


class Bench:
    def __init__(self, cluster, folder, env=None):
        self.cluster, self.folder, self.client = cluster, folder, cluster.client()
        self._env = env

    def submit(self, arguments):
        return self.client.submit(rw.JobSpec(f"{PRINT_LINES} {arguments}"))

    def rays_client(self):
        from ray.job_submission import JobSubmissionClient  # Reads the token when imported.

        return JobSubmissionClient(self.cluster.address)

    def forget_saved_logs(self):
        shutil.rmtree(os.environ["RAYJOB_WIDGETS_CACHE_DIR"], ignore_errors=True)

    @contextmanager
    def notebook(self, *cells):
        setup = f"import rayjob_widgets as rw; client = rw.RayJobClient({self.cluster.address!r})"
        with chromium() as browser, Lab(self.folder, env=self._env) as lab:
            page = browser.new_page(viewport={"width": 1280, "height": 1000})
            page.set_default_timeout(900_000)
            with lab.notebook(page, *cells, setup) as book:
                book.run(len(cells))
                yield book


def until_on_screen(book, text, start):
    began = time.perf_counter()
    start()
    book.page.wait_for_function(ON_SCREEN, arg=text, polling=10)
    return time.perf_counter() - began


def delay(bench):
    async def median_delay(client, job_id):
        delays = []
        async for text in client.tail_job_logs(job_id):
            delays += [time.time() - float(at) for at in re.findall(r" at ([\d.]+) ", text)]
        return statistics.median(delays)

    async def both():
        clients, job = (bench.client, bench.rays_client()), bench.submit("400 --per-second 20")
        return await asyncio.gather(*(median_delay(client, job.id) for client in clients))

    ours, rays = asyncio.run(both())
    return f"{ours * 1000:.0f} ms against Ray's {rays * 1000:.0f} ms: {rays / ours:.1f}x lower"


def read(bench):
    async def seconds(client):
        bench.forget_saved_logs()
        began = time.perf_counter()
        size = sum([len(text) async for text in client.tail_job_logs(job.id)])
        assert size > 10**8
        return time.perf_counter() - began

    job, rays_client = bench.submit(10**6), bench.rays_client()
    job.wait()
    runs = [[asyncio.run(seconds(c)) for c in (bench.client, rays_client)] for _ in range(5)]
    ours, rays = map(statistics.median, zip(*runs, strict=True))
    least = min(theirs / mine for mine, theirs in runs)
    return f"{ours:.2f} s against Ray's {rays:.2f} s: {rays / ours:.1f}x faster, least {least:.1f}x"


def screen(bench):
    puppet = Puppet(bench.folder)
    job = bench.client.submit(rw.JobSpec(puppet.entrypoint))
    append = (
        "for start in range(0, 10_000, 10):\n"
        "    out.append_stdout(''.join(f'line {n}\\n' for n in range(start, start + 10)))"
    )
    cells = [f"client.job({job.id!r})", "import ipywidgets; out = ipywidgets.Output(); out", append]

    def print_in_tens(first):
        for start in range(first, first + 10_000, 10):
            puppet.say(numbered(start, start + 10))

    with bench.notebook(*cells) as book:
        book.run(0)
        until_on_screen(book, "ready", lambda: puppet.say("ready\n"))
        ours = statistics.median(
            until_on_screen(book, f"line {first + 9999}", lambda first=first: print_in_tens(first))
            for first in range(100_000, 150_000, 10_000)
        )
        puppet.end()
        book.run(1)
        outputs = until_on_screen(book, "line 9999\n", lambda: book.start(2))
    return f"{ours:.2f} s against Output's {outputs:.0f} s: {outputs / ours:.0f}x faster"


def attach(bench):
    jobs = {count: bench.submit(count) for count in (1000, 10**6)}
    for job in jobs.values():
        job.wait()
    times = {count: [] for count in jobs}
    with bench.notebook(*(f"client.job({job.id!r})" for job in jobs.values())) as book:
        for _ in range(5):
            for index, count in enumerate(jobs):
                book.command("notebook:clear-all-cell-outputs")
                book.evaluate("__import__('ipywidgets').Widget.close_all()")
                bench.forget_saved_logs()
                last = f"line {count - 1:08}"
                times[count].append(until_on_screen(book, last, lambda i=index: book.start(i)))
                book.output(index).get_by_text("lines · ended").wait_for()
    small, large = map(statistics.median, times.values())
    return f"{large:.2f} s for a million lines, {small:.2f} s for a thousand: {large / small:.2f}x"


def memory(bench):
    growth = []
    for count in (10**6, 10**7):
        cell = f"job = client.submit(rw.JobSpec('{PRINT_LINES} {count} --per-second 250000')); job"
        with bench.notebook(cell) as book:
            kernel = psutil.Process(book.evaluate("__import__('os').getpid()"))
            idle = peak = kernel.memory_info().rss
            ended = book.run(0).get_by_text(re.compile(rf"{count // 1000:,},00\d lines · ended"))
            while not ended.is_visible():
                peak = max(peak, kernel.memory_info().rss)
                book.page.wait_for_timeout(50)
            growth.append((peak - idle) / 10**6)
    return "{:.0f} MB above idle for 100 MB, {:.0f} MB for 1 GB".format(*growth)


def flood_figures(bench):
    def use_the_page(book, is_done):
        """The 95th percentiles of the time between frames, and from a key to its frame."""
        book.page.evaluate("() => { frameGaps.length = keyDelays.length = 0 }")
        while not is_done():
            book.page.locator(".cm-content").nth(1).press_sequentially("typing ", delay=60)
            book.output(0).get_by_role("log").hover()
            for _ in range(5):
                book.page.mouse.wheel(0, -200)
            book.output(0).get_by_role("log").press("End")
        samples = book.page.evaluate("[frameGaps, keyDelays]")
        return [statistics.quantiles(values, n=20)[-1] for values in samples]

    cell = f"job = client.submit(rw.JobSpec('{PRINT_LINES} {FLOOD} --per-second 50000')); job"
    with bench.notebook(cell, "# ") as book:
        book.page.evaluate(RECORD_SMOOTHNESS)
        ended = book.run(0).get_by_text(re.compile(r"3,000,00\d lines · ended"))
        busy = use_the_page(book, ended.is_visible)
        deadline = time.monotonic() + 15
        idle = use_the_page(book, lambda: time.monotonic() > deadline)
        return busy, idle, book.evaluate("job.id")


def flood(bench):
    busy, idle, job_id = flood_figures(bench)
    log = bench.client.job(job_id).logs()  # The kernel's saved copy.
    numbers = re.findall(r"^line (\d+)", log, re.MULTILINE)
    assert list(map(int, numbers)) == list(range(FLOOD))
    return (
        f"all {FLOOD:,} lines in order; frame gap {busy[0]:.0f} ms against {idle[0]:.0f} ms idle, "
        f"key to frame {busy[1]:.0f} ms against {idle[1]:.0f} ms idle"
    )


def run(*functions):
    """Those that the command line names, or all."""
    measures = {function.__name__: function for function in functions}
    with tempfile.TemporaryDirectory() as folder, rw.LocalCluster() as cluster:
        os.environ["RAYJOB_WIDGETS_CACHE_DIR"] = f"{folder}/cache"
        os.environ["RAYJOB_WIDGETS_DATA_DIR"] = f"{folder}/data"
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.token}
        for name in sys.argv[1:] or measures:
            print(f"{name}: {measures[name](Bench(cluster, folder))}", flush=True)


if __name__ == "__main__":
    run(delay, read, screen, attach, memory, flood)
