"""Times one job on the cluster at RAY_ADDRESS, for benchmarks.nodes, and prints its seconds."""

import asyncio
import re
import statistics
import sys
import time
from pathlib import Path

import rayjob_widgets as rw

PRINT_LINES = f"python {Path(__file__).with_name('print_lines.py')}"
ONE_TASK = "python -c 'import ray; ray.get(ray.remote(lambda: 1).remote())'"
JOBS = {
    "nothing, on the head": ("true", None),
    "nothing, on a worker": ("true", 1),
    "five seconds, on a worker": ("sleep 5", 1),
    "one task, from the head": (ONE_TASK, None),
    "one task, from a worker": (ONE_TASK, 1),
}


def until_the_end(client, command, num_cpus):
    """From the command's last act until Ray has the job's end. All hosts share one clock."""
    job = client.submit(rw.JobSpec(f"{command}; date +%s.%N", num_cpus=num_cpus))
    assert job.wait().phase is rw.Phase.SUCCEEDED
    return client.get_job_info(job.id).end_time / 1000 - float(job.logs().split()[-1])


async def median_delay(job):
    delays = []
    async for text in job.tail():
        delays += [time.time() - float(at) for at in re.findall(r" at ([\d.]+) ", text)]
    return statistics.median(delays)


if __name__ == "__main__":
    client, name = rw.RayJobClient(), sys.argv[1]
    if name == "delay":
        spec = rw.JobSpec(f"{PRINT_LINES} 400 --per-second 20", num_cpus=1)
        print(asyncio.run(median_delay(client.submit(spec))))
    else:
        print(until_the_end(client, *JOBS[name]))
