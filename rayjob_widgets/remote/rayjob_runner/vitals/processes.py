"""Measures the job's own processes on this node, from /proc."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..faults import ignoring

_DRIVER_LOG = re.compile(r"python-core-driver-([0-9a-f]{8})\w+_(\d+)\.log")
_WORKER_LOG = re.compile(r"worker-\w+-([0-9a-f]{8})-(\d+)\.out")
_PROPORTIONAL = re.compile(rb"^Pss: +(\d+)", re.MULTILINE)
# A worker that Ray started ahead of any job has this in its log's name.
_NO_JOB = "ffffffff"
# Measuring takes about this much of one CPU.
_CPU_SHARE = 0.003
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 30.0


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    is_worker: bool
    # With those of the children that it has waited for.
    cpu_ticks: int


def living_processes() -> Iterator[Process]:
    for path in Path("/proc").glob("[0-9]*"):
        with ignoring(OSError, ValueError):
            start, _, rest = (path / "stat").read_bytes().rpartition(b")")
            if (fields := rest.split())[0] != b"Z":
                ticks = sum(map(int, fields[11:15]))
                is_worker = b"(ray::" in start
                yield Process(int(path.name), int(fields[1]), int(fields[3]), is_worker, ticks)


def pause_after(cpu_seconds: float) -> float:
    """The seconds until the next measurement, after one that took so much."""
    return max(_LEAST_PAUSE_SECONDS, min(cpu_seconds / _CPU_SHARE, _LONGEST_PAUSE_SECONDS))


class _Meter:
    def __init__(self) -> None:
        self._ticks: dict[int, int] = {}
        self._measured_at = time.monotonic()

    def _add_up(
        self, families: dict[int, list[Process]], everyone: list[Process], *, left_out: int = 0
    ) -> tuple[float, float]:
        """The memory in bytes and the CPUs in use since the last call, with all descendants."""
        children = defaultdict(list)
        for process in everyone:
            children[process.parent].append(process)
        counted = {member.pid for family in families.values() for member in family}
        for family in families.values():
            for member in family:
                family += [child for child in children[member.pid] if child.pid not in counted]
        before = self._ticks
        self._ticks = {root: sum(p.cpu_ticks for p in family) for root, family in families.items()}
        ticks = sum(max(now - before.get(root, 0), 0) for root, now in self._ticks.items())
        since, self._measured_at = self._measured_at, time.monotonic()
        pids = {member.pid for family in families.values() for member in family} - {left_out}
        cpus = ticks / os.sysconf("SC_CLK_TCK") / max(self._measured_at - since, 1)
        return sum(map(_memory_of, pids)), cpus


class Descendants(_Meter):
    """This process, and all that it has started."""

    def measure(self) -> tuple[float, float]:
        everyone, is_first = list(living_processes()), not self._ticks
        family = [process for process in everyone if process.pid == os.getpid()]
        memory, cpus = self._add_up({os.getpid(): family}, everyone)
        return memory, 0 if is_first else cpus  # Its CPU time so far is from before the meter.


class OwnProcesses(_Meter):
    """The runner's session, the Ray workers of its drivers, and all their children."""

    def __init__(self, logs: Path) -> None:
        super().__init__()
        self._logs = logs
        self._ray_jobs: set[str] = set()

    def measure(self) -> tuple[float, float]:
        everyone = list(living_processes())
        session = [process for process in everyone if process.session == os.getpid()]
        workers = self._workers({process.pid for process in session}, everyone)
        families = {os.getpid(): session, **{worker.pid: [worker] for worker in workers}}
        return self._add_up(families, everyone, left_out=os.getpid())

    def _workers(self, session: set[int], everyone: list[Process]) -> list[Process]:
        """The Ray workers of the session's drivers, found by the job's id in their logs' names."""
        workers = {process.pid: process for process in everyone if process.is_worker}
        names, own = os.listdir(self._logs), {}  # noqa: PTH208 - There may be many.
        for driver in filter(None, map(_DRIVER_LOG.fullmatch, names)):
            if int(driver[2]) in session:
                self._ray_jobs.add(driver[1])
        for log in filter(None, map(_WORKER_LOG.fullmatch, names if self._ray_jobs else ())):
            if (pid := int(log[2])) in workers and self._job_of(log) in self._ray_jobs:
                own[pid] = workers[pid]
        return list(own.values())

    def _job_of(self, log: re.Match[str]) -> str:
        if log[1] == _NO_JOB:
            with ignoring(OSError), (self._logs / log[0]).open(errors="replace") as file:
                return file.readline(100).removeprefix(":job_id:").strip()
        return log[1]


def _memory_of(pid: int) -> int:
    """The process's memory in bytes. A page that several share counts once among them."""
    with ignoring(OSError):
        if found := _PROPORTIONAL.search(Path(f"/proc/{pid}/smaps_rollup").read_bytes()):
            return int(found[1]) * 1024
    return 0
