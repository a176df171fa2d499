"""Measures the following of metric files: python -m benchmarks.metric_files [NAME...]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import random
import statistics
import threading
import time
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

import rayjob_widgets as rw
from benchmarks.logs import run
from tests.support.jobs import Puppet, wait_for_output
from tests.support.metric_files import RecordedRun
from tests.support.waiting import wait_until

SCALARS, FILES, SECONDS = 1_000_000, 100_000, 60
# Counts all that the kernel reads from any server, statuses and the log included.
COUNT_BYTES = """
from aiohttp.client_proto import ResponseHandler
from rayjob_widgets.client.loop import call as on_loop
fetched, receive = [0], ResponseHandler.data_received
def counting(self, data):
    fetched[0] += len(data)
    receive(self, data)
ResponseHandler.data_received = counting
"""
HAS_VALUE = "text => document.querySelector('.rjw-chart .rjw-legend strong')?.textContent === text"


def waiting_job(bench, name):
    """Returns a job that waits, its output folder, and what ends it."""
    (folder := Path(bench.folder, name)).mkdir()
    puppet = Puppet(folder)
    job = bench.client.submit(rw.JobSpec(f"echo $RAYJOB_OUTPUT_DIR; {puppet.entrypoint}"))
    wait_for_output(job, "/outputs\n")
    return job, Path(job.logs().splitlines()[-1]), puppet


def delay(bench):
    job, outputs, puppet = waiting_job(bench, "delay")
    delays = []
    with bench.notebook(f"client.job({job.id!r})") as book:
        book.run(0)
        with (outputs / "metrics.csv").open("w", buffering=1) as file:
            file.write("step,loss\n0,0\n")
            for step in range(1, 21):
                file.write(f"{step},{step}.5\n")
                began = time.perf_counter()
                book.page.wait_for_function(HAS_VALUE, arg=f"{step}.5", polling=10)
                delays.append(time.perf_counter() - began)
                book.page.wait_for_timeout(370 * step % 3000)  # Out of step with every poll.
    puppet.end()
    return f"median {statistics.median(delays):.1f} s, longest {max(delays):.1f} s"


def traffic(bench):
    job, outputs, puppet = waiting_job(bench, "traffic")
    with bench.notebook(COUNT_BYTES, f"job = client.job({job.id!r}); job") as book:
        book.run(0)
        book.run(1)
        writer = RecordWriter(str(path := outputs.parent / "events"))
        for step in range(SCALARS):
            event = Event(wall_time=time.time(), step=step // 4)
            event.summary.value.add(tag=f"loss{step % 4}", simple_value=random.random())
            writer.write(event.SerializeToString())
        writer.close()
        content = path.read_bytes()
        with (outputs / "events.out.tfevents.1").open("wb", buffering=0) as file:
            for start in range(0, len(content), size := len(content) // (10 * SECONDS)):
                file.write(content[start : start + size])
                book.page.wait_for_timeout(100)
        count = "sum(len(s.values) for s in on_loop(lambda: job._async.measured.current.series()))"
        wait_until(lambda: book.evaluate(count) == SCALARS)
        live = book.evaluate("fetched[0]")
        (outputs / "events.out.tfevents.1").unlink()  # Or it would come back as an output too.
        puppet.end()
        book.evaluate("job.wait().job_id")
        wait_until(
            lambda: book.evaluate("on_loop(lambda: job._async.measured.current.files.is_whole)")
        )
        whole = book.evaluate("fetched[0]")
    return (
        f"{live / 1e6:.1f} MB for {len(content) / 1e6:.1f} MB: {live / len(content):.2f}x, "
        f"and {whole / len(content):.2f}x with the copy that is kept"
    )


def search(bench):
    def share(name, folders, suffix, *, is_changing):
        (session := Path(bench.folder, name)).mkdir()
        upload = session / "upload"
        for number in range(FILES):
            (folder := upload / str(number % folders)).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}{suffix}").touch()
        recorded, has_ended, cost = RecordedRun(session, upload), threading.Event(), []

        def follow():
            recorded.recorder.follow(has_ended)
            cost.append(time.thread_time())

        (thread := threading.Thread(target=follow)).start()
        for second in range(2 * SECONDS):
            if is_changing:
                (recorded.folder / f"0/new{second}.png").touch()
            time.sleep(1)
        has_ended.set()
        thread.join()
        return f"{name} {cost[0] / (2 * SECONDS):.2%}"

    shares = [
        share("one growing folder", 1, ".png", is_changing=True),
        share("1,000 folders of tables", 1000, ".csv", is_changing=False),
    ]
    return ", ".join(shares)


if __name__ == "__main__":
    run(delay, traffic, search)
