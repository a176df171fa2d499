"""How the job table answers with 50 jobs and with 5,000: python -m benchmarks.table

It needs the tests' environment. A stand-in lists the jobs, of which one in 50 runs.
"""

import statistics
import tempfile
import time
from types import SimpleNamespace

from aiohttp import web

from benchmarks.logs import RECORD_SMOOTHNESS, Bench
from tests.support.proxy import Proxy

SECONDS = 15


def listing(count):
    now = int(time.time() * 1000)
    jobs = [
        {
            "submission_id": f"run-{number}",
            "status": "SUCCEEDED" if number % 50 else "RUNNING",
            "entrypoint": f"python train.py --seed {number}",
            "start_time": now - 60_000 * (count - number),
            "end_time": now if number % 50 else None,
        }
        for number in range(count)
    ]

    async def answer(_request):
        return web.json_response(jobs)

    return answer


def measure(count):
    """The 95th percentiles of the time between frames, and from a key to its frame."""
    with Proxy() as server, tempfile.TemporaryDirectory() as folder:
        server.fault = listing(count)
        cluster = SimpleNamespace(address=server.address, client=lambda: None)
        with Bench(cluster, folder).notebook("rw.JobTable(client)") as book:
            table = book.run(0)
            table.get_by_text(f"{count:,} jobs").wait_for()
            book.page.evaluate(RECORD_SMOOTHNESS)
            deadline = time.monotonic() + SECONDS
            while time.monotonic() < deadline:
                table.get_by_label("Search jobs").press_sequentially("train", delay=80)
                table.locator(".rjw-table .rjw-table-scroller").hover()
                for _ in range(10):
                    book.page.mouse.wheel(0, 300)
                table.get_by_label("Search jobs").fill("")
            samples = book.page.evaluate("[frameGaps, keyDelays]")
    return [statistics.quantiles(values, n=20)[-1] for values in samples]


if __name__ == "__main__":
    for name, few, many in zip(
        ["Frame gap", "Key to frame"], measure(50), measure(5000), strict=True
    ):
        print(f"{name}: {many:.0f} ms for 5,000 jobs, {few:.0f} ms for 50: {many / few:.1f}x")
