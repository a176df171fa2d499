"""Publishes a running job's vitals: what it uses, and how long it has been silent."""

from __future__ import annotations

import json
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from .job_config import JobConfig
from .nodes import Nodes
from .processes import OwnProcesses
from .protocol import VERSION, VITALS
from .storage import write_whole
from .usage import CPU, MEMORY, OWN, Json, Reading, Silence, UsageLog

_FIRST_SECONDS, _SAMPLE_SECONDS = 1.0, 2.0
# A short job does not pay for finding the dashboard.
_FIRST_NODE_SECONDS, _NODE_SECONDS, _RETRY_SECONDS = 30.0, 15.0, 120.0
# Of one CPU, and of the dashboard's time.
_SHARE = 0.003


class Monitor:
    def __init__(self, config: JobConfig, log: Path, folder: Path) -> None:
        self._config, self._log, self._path = config, log, folder / VITALS
        self._began = self._measured_at = time.monotonic()
        self._processes = OwnProcesses(log.parent)
        self._usage, self._silence = UsageLog(), Silence(0)
        self._lock, self._ended = threading.Lock(), threading.Event()

    def start(self) -> None:
        if sys.platform == "linux":
            nodes = cache(partial(Nodes, self._config.id, dict(os.environ)))
            self._repeat(self._sample, _FIRST_SECONDS)
            self._repeat(partial(self._sample_nodes, nodes), _FIRST_NODE_SECONDS)

    def finish(self) -> Json:
        """The kernel knows the peak of the command's largest process, however brief it was."""
        self._ended.set()
        vitals = self._vitals()
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        for series in vitals["series"]:
            if (series["quantity"], series["owner"]) == (MEMORY, OWN):
                series["peak"] = max(series["peak"], peak)
        return vitals

    @property
    def _now(self) -> float:
        return time.monotonic() - self._began

    def _repeat(self, step: Callable[[], float], first_pause: float) -> None:
        def run() -> None:
            pause = first_pause
            while not self._ended.wait(pause):
                pause = _RETRY_SECONDS
                with suppress(Exception):  # No fault of ours may disturb the job.
                    pause = step()

        threading.Thread(target=run, daemon=True).start()

    def _sample(self) -> float:
        began = time.thread_time()
        memory, cpu_seconds = self._processes.measure()
        before, self._measured_at = self._measured_at, time.monotonic()
        cpus, size = cpu_seconds / (self._measured_at - before), self._log.stat().st_size
        with self._lock:
            if memory:  # Or else the command has just ended.
                self._usage.add(self._now, [Reading(MEMORY, OWN, memory), Reading(CPU, OWN, cpus)])
            self._silence.note_log(self._now, size, self._read_log)
        write_whole(self._path, json.dumps(self._vitals(), separators=(",", ":")).encode())
        return max(_SAMPLE_SECONDS, min((time.thread_time() - began) / _SHARE, 30))

    def _read_log(self, offset: int, length: int) -> bytes:
        with self._log.open("rb") as log:
            return os.pread(log.fileno(), length, offset)

    def _sample_nodes(self, connect: Callable[[], Nodes]) -> float:
        nodes, began = connect(), time.monotonic()
        readings = nodes.read()
        with self._lock:
            self._usage.add(self._now, readings)
        return min(max(_NODE_SECONDS, (time.monotonic() - began) / _SHARE), _RETRY_SECONDS)

    def _vitals(self) -> Json:
        with self._lock:
            return {
                "version": VERSION,
                "run": self._config.tag,
                "now": round(self._now, 1),
                "silence": self._silence.as_json(self._now),
                **self._usage.as_json(),
            }
