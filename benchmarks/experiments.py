"""Measures sweeps, charts and the leaderboard: python -m benchmarks.experiments [NAME...]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import os
import random
import statistics
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import rayjob_widgets as rw
from benchmarks.logs import PRINT_LINES, RECORD_SMOOTHNESS, run
from rayjob_widgets.metrics.figures import Figures, Summary
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.request import Request, stored
from rayjob_widgets.runs.store import RunStore
from tests.support.jobs import running

SPIN = """\
import time
def spin(seconds):
    began, used = time.perf_counter(), time.thread_time()
    while time.perf_counter() < began + seconds:
        sum(n * n for n in range(1000))
    return (time.thread_time() - used) / (time.perf_counter() - began)
"""
OPEN_CONSOLE = """\
import time
began = time.perf_counter()
console = rw.JobConsole(client)
while not console.table._plain.value:
    time.sleep(0.005)
seconds = time.perf_counter() - began
console
"""


def record_runs(bench, count):
    """Ended runs, each with a summary, in folders of their own."""
    for kind in ("CACHE", "DATA"):
        os.environ[f"RAYJOB_WIDGETS_{kind}_DIR"] = f"{bench.folder}/{count}/{kind}"
    store, rng, now = RunStore(), random.Random(0), datetime.now(UTC)
    for number in range(count):
        spec = rw.JobSpec(f"python train.py --seed {number} --lr {rng.random():.3f}")
        status = JobState(
            job_id=f"run-{number}",
            name=f"run-{number}",
            address=bench.cluster.address,
            entrypoint=spec.entrypoint,
            phase=rw.Phase.SUCCEEDED,
            reason="",
            started_at=now - timedelta(minutes=count - number),
        )
        status = replace(status, ended_at=status.started_at + timedelta(seconds=30))
        request = stored(Request(spec, None, None))
        store.add(RunRecord(status=status, request=request, is_settled=True))
        figures = {name: Figures(*[rng.random()] * 3) for name in ("loss", "val_loss")}
        store.results(status).save(Summary(figures))


def cell(bench):
    job = bench.client.submit(rw.JobSpec(f"{PRINT_LINES} 9000000 --per-second 10000 --metrics"))
    running(job)
    view = f"client.job({job.id!r})"
    with bench.notebook(SPIN, view, "beside = spin(30)", "alone = spin(30)") as book:
        book.run(0)
        book.run(1).get_by_role("img", name="Chart of loss").wait_for()
        book.evaluate("spin(10)")  # Time to catch up.
        book.run(2)
        beside = book.evaluate("beside")
        # The job goes on, so that the peer shares the machine with it too.
        book.restart()
        for index in (0, 3):
            book.run(index)
        alone = book.evaluate("alone")
    job.stop()
    return f"it runs {beside:.0%} of the time, and {alone:.0%} with no view: {beside / alone:.0%}"


def sweep(bench):
    (folder := Path(bench.folder, "project")).mkdir()
    spec = rw.JobSpec("echo {n}", params={"n": 0}, working_dir=folder)

    def seconds(submit, *arguments):
        for number in range(100):
            (folder / f"{number}.py").write_text(f"# {os.urandom(5000).hex()}")
        began = time.perf_counter()
        made = submit(spec, *arguments)
        taken = time.perf_counter() - began
        made.stop()
        made.wait()
        return taken

    client, grid = bench.client, {"n": range(100)}
    times = [(seconds(client.submit_sweep, grid), seconds(client.submit)) for _ in range(8)]
    many, one = map(statistics.median, zip(*times[1:], strict=True))
    return f"{many * 1000:.0f} ms for 100 trials, {one * 1000:.0f} ms for a job: {many / one:.2f}x"


def leaderboard(bench):
    def smoothness(count):
        record_runs(bench, count)
        code = "table = rw.JobTable(runs := rw.history()); table.selected = runs; table"
        with bench.notebook(code) as book:
            board = book.run(0).locator(".rjw-board")
            board.get_by_text(f"{count:,} of {count:,} done").wait_for()
            board.get_by_role("button", name="val_loss (last)").wait_for()
            book.page.evaluate(RECORD_SMOOTHNESS)
            deadline = time.monotonic() + 15
            while time.monotonic() < deadline:
                for name in ("lr", "val_loss (last)"):
                    board.get_by_role("button", name=name, exact=True).press("Enter")
                board.locator(".rjw-table-scroller").hover()
                for _ in range(10):
                    book.page.mouse.wheel(0, 30 if count < 100 else 300)
            samples = book.page.evaluate("[frameGaps, keyDelays]")
        return [statistics.quantiles(values, n=20)[-1] for values in samples]

    return "; ".join(
        f"{name} {many:.0f} ms for 1,000 runs, {few:.0f} ms for 10"
        for name, few, many in zip(
            ["frame gap", "sort to frame"], smoothness(10), smoothness(1000), strict=True
        )
    )


def console(bench):
    def seconds(count):
        record_runs(bench, count)
        # Importing the widgets, and a page's first ones, cost the same with any number of records.
        with bench.notebook("rw.JobTable([])", OPEN_CONSOLE) as book:
            book.run(0).get_by_label("Search jobs").wait_for(state="attached")
            book.evaluate("rw.JobConsole.__name__")
            began = time.time()
            book.start(1)
            book.output(1).get_by_role("button", name=f"run-{count - 1}").wait_for()
            return book.evaluate("seconds"), time.time() - began

    return "; ".join(
        f"{name} {many:.2f} s with 5,000 records, {few:.2f} s with 50: {many / few:.2f}x"
        for name, few, many in zip(["sent", "on screen"], seconds(50), seconds(5000), strict=True)
    )


if __name__ == "__main__":
    run(console, leaderboard, sweep, cell)
