"""A dashboard in this process, on a virtual clock, so that a day takes minutes.

It replaces `Dashboard.open`, which every release has, and counts the bodies of its answers.
"""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import parse_qs

from rayjob_widgets.backends.ray.dashboard import Dashboard
from tests.support.scripted_ray import last_lines
from tests.support.virtual_time import VirtualLoop

ROUND_TRIP_SECONDS = 0.01
_CHUNK_BYTES = 64 * 1024


class SimulatedRay:
    def __init__(self):
        self.jobs = {}
        self.requests = Counter()
        self.log_bytes = 0
        self.link_rate = 100e6
        # For a job's id, a function that returns its log so far, or that log's last lines.
        self.logs = {}

    def add(self, job_id, /, **info):
        usual = {"submission_id": job_id, "status": "RUNNING", "entrypoint": "python train.py"}
        start = round(time.time() * 1000)
        self.jobs[job_id] = {**usual, "driver_node_id": "node", "start_time": start, **info}

    def add_log(self, job_id, log):
        self.add(job_id)
        self.logs[job_id] = lambda lines: _pieces(last_lines(log, lines))

    def install(self):
        loop = VirtualLoop()
        asyncio.new_event_loop = lambda: loop
        time.monotonic, time.time = loop.time, lambda: 1_800_000_000 + loop.time()
        Dashboard.open = self._open

    @asynccontextmanager
    async def _open(self, method, route, **_):
        path, _, query = route.partition("?")
        self.requests["/api/jobs" if path.startswith("/api/jobs") else path] += 1
        await asyncio.sleep(ROUND_TRIP_SECONDS)
        if path == "/api/v0/logs/file":
            fields = {key: value for key, [value] in parse_qs(query).items()}
            job_id = fields["filename"].removeprefix("job-driver-").removesuffix(".log")
            pieces = self.logs.get(job_id, lambda _: [])(int(fields["lines"]))
            yield SimpleNamespace(content=SimpleNamespace(iter_any=lambda: self._send(pieces)))
            return
        answer = {}
        if path.startswith("/api/jobs/"):
            answer = self.jobs.get(path.removeprefix("/api/jobs/")) or [*self.jobs.values()]

        async def read():
            return json.dumps(answer)

        yield SimpleNamespace(read=read)

    async def _send(self, pieces):
        for piece in pieces:
            self.log_bytes += len(piece)
            await asyncio.sleep(len(piece) / self.link_rate)
            yield piece


def _pieces(data):
    return (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))
