"""Publishes a running job's vitals: what it uses, and how long it has been silent."""

from __future__ import annotations

import json
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from ..faults import guarding, ignoring
from ..job_config import JobConfig
from ..protocol import VERSION, VITALS
from ..storage import write_whole
from .nodes import NodeMeter
from .processes import OwnProcesses, pause_after
from .rank_usage import has_ranks, read_rank_usage
from .usage import CPU, MEMORY, OWN, Json, Reading, Silence, UsageLog

_FIRST_SECONDS = 1.0
# A short job does not pay for finding the dashboard.
_FIRST_NODE_SECONDS, _NODE_SECONDS, _RETRY_SECONDS = 30.0, 15.0, 120.0
# Of the dashboard's time.
_DASHBOARD_SHARE = 0.01


class Monitor:
    def __init__(self, config: JobConfig, log: Path, folder: Path) -> None:
        self._config, self._log, self._path = config, log, folder / VITALS
        self._began = time.monotonic()
        self._processes = OwnProcesses(log.parent)
        self._usage, self._silence = UsageLog(), Silence(0)
        # The memory and the CPUs of the job's workers on other nodes, while those are known.
        self._other_workers: tuple[float, float] | None = None
        self._counts_other_nodes = False
        self._lock, self._ended = threading.Lock(), threading.Event()

    def start(self) -> None:
        if sys.platform == "linux":
            nodes = cache(partial(NodeMeter, self._config.id, dict(os.environ)))
            self._repeat(self._sample, _FIRST_SECONDS)
            self._repeat(partial(self._sample_nodes, nodes), _FIRST_NODE_SECONDS)

    def finish(self) -> Json:
        """The last vitals, with the peak of the command's largest process, however brief."""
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
                # A dashboard that does not answer, or a full disk, may pass.
                with guarding("measure the job"), ignoring(OSError):
                    pause = step()

        threading.Thread(target=run, daemon=True).start()

    def _sample(self) -> float:
        began = time.thread_time()
        (memory, cpus), size = self._processes.measure(), self._log.stat().st_size
        folder = self._path.parent
        elsewhere = read_rank_usage(folder) if has_ranks(folder) else self._other_workers
        with self._lock:
            self._counts_other_nodes = elsewhere is not None
            if memory:  # Or else the command has just ended.
                more_memory, more_cpus = elsewhere or (0, 0)
                totals = {MEMORY: memory + more_memory, CPU: cpus + more_cpus}
                self._usage.add(self._now, [Reading(name, OWN, totals[name]) for name in totals])
            self._silence.note_log(self._now, size, self._read_log)
        write_whole(self._path, json.dumps(self._vitals(), separators=(",", ":")).encode())
        return pause_after(time.thread_time() - began)

    def _read_log(self, offset: int, length: int) -> bytes:
        with self._log.open("rb") as log:
            return os.pread(log.fileno(), length, offset)

    def _sample_nodes(self, connect: Callable[[], NodeMeter]) -> float:
        try:
            nodes, began = connect(), time.monotonic()
            sample = nodes.read()
        except Exception:
            self._other_workers = None  # An old figure must not pass for a present one.
            raise
        with self._lock:
            self._other_workers = sample.memory, sample.cpus
            self._usage.add(self._now, sample.readings)
        pause = (time.monotonic() - began) / _DASHBOARD_SHARE
        return min(max(_NODE_SECONDS, pause), _RETRY_SECONDS)

    def _vitals(self) -> Json:
        with self._lock:
            return {
                "version": VERSION,
                "run": self._config.tag,
                "now": round(self._now, 1),
                "silence": self._silence.as_json(self._now),
                "counts_other_nodes": self._counts_other_nodes,
                **self._usage.as_json(),
            }
