"""An actor that waits for a lock that it holds, beside a failed task and an unplaced actor."""

import contextlib
import os
import threading

import ray


@ray.remote(num_cpus=0, max_retries=0)
def parse():
    raise ValueError("bad <row>")


@ray.remote(num_cpus=0.5)
class Worker:
    def step(self):
        self.ballast = bytearray(b"x") * 300_000_000
        print("taking the lock", os.environ.get("HF_TOKEN"), flush=True)
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()  # the deadlock


with contextlib.suppress(ValueError):
    ray.get(parse.remote())
worker = Worker.remote()
ray.get(worker.__ray_ready__.remote())
late = Worker.options(name="late", num_cpus=2).remote()
ray.get(worker.step.remote())
