"""Keeps measurements of a job in bounded space. Clients use it too, for jobs with no runner."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

MEMORY, CPU, GPU, GPU_MEMORY = "memory", "cpu", "gpu", "gpu_memory"
# The owner of what is measured for the job's own processes.
OWN = "job"
MAX_POINTS, MAX_SERIES, _IDLE_PERCENT = 240, 82, 5
# Ray writes these to the log of every job on the cluster.
_RAYS_LINE = re.compile(
    rb"^(?:\x1b\[[\d;]*m)*\((?:autoscaler|raylet|gcs_server)\b.*\n", re.MULTILINE
)
# More than this between two looks is output, whatever it is.
_MOST_EXAMINED_BYTES, _MOST_BARS = 200_000, 1000
_ESCAPE = re.compile(rb"\x1b\[[\d;]*[A-Za-z]")
# The count that stands before a bar's clock, as in "3/10 [00:01<" and "0.00 row [01:15,".
_BARS_COUNT = re.compile(rb"(?<![^ |])(\d\S{0,30})(?: \w{1,20})? \[\d+:\d\d[<,:]")
_BARS_TITLE = re.compile(rb"[^:|]{0,200}?(?=:| *\d+%\||$)")
# A placement group's GPU is GPU_group_0_<id>, which the dashboard rewrites to camel case.
_GPU_RESOURCE = re.compile(r"GPU(?:Group[0-9A-Fa-f]+)?")

Json = dict[str, Any]


class Reading(NamedTuple):
    quantity: str
    owner: str
    # In bytes, CPUs or percent.
    value: float
    limit: float | None = None
    is_reserved: bool = False


class _Series:
    """Each point stands for a span, with its most memory or its mean load."""

    def __init__(self) -> None:
        self._points: list[list[float]] = []
        self._span = 1.0
        self._fields: Json = {"peak": 0, "idle_since": None}

    def add(self, at: float, reading: Reading) -> None:
        fields, value = self._fields, reading.value
        is_idle = reading.is_reserved and value < _IDLE_PERCENT
        since = at if fields["idle_since"] is None else fields["idle_since"]
        fields.update(quantity=reading.quantity, owner=reading.owner, limit=reading.limit)
        fields.update(last=value, last_at=at, peak=max(fields["peak"], value))
        fields["idle_since"] = since if is_idle else None
        self._put([at, value, 1])
        while len(self._points) > MAX_POINTS:
            points, self._points, self._span = self._points, [], self._span * 2
            for point in points:
                self._put(point)

    def as_json(self) -> Json:
        points = [[round(at), float(f"{value:.4g}")] for at, value, _ in self._points]
        return {**self._fields, "points": points}

    def _put(self, point: list[float]) -> None:
        if not self._points or self._points[-1][0] // self._span != point[0] // self._span:
            self._points.append(point)
            return
        (_, old, count), (at, new, more) = self._points[-1], point
        is_memory = self._fields["quantity"] in {MEMORY, GPU_MEMORY}
        value = max(old, new) if is_memory else (old * count + new * more) / (count + more)
        self._points[-1] = [at, value, count + more]


class UsageLog:
    def __init__(self) -> None:
        self._series: dict[tuple[str, str], _Series] = {}
        self._is_cut = False

    def add(self, at: float, readings: Iterable[Reading]) -> None:
        for reading in readings:
            key = reading.quantity, reading.owner
            if key in self._series or len(self._series) < MAX_SERIES:
                self._series.setdefault(key, _Series()).add(round(at, 1), reading)
            else:
                self._is_cut = True

    def as_json(self) -> Json:
        return {
            "series": [series.as_json() for series in self._series.values()],
            "is_cut": self._is_cut,
        }


class Silence:
    """How long something has printed nothing, and what pause is usual for it."""

    def __init__(self, at: float, log_size: int = 0) -> None:
        self.last_at, self.bursts = at, 0
        self._longest = [0.0, 0.0]
        self._log_size = log_size
        # Each bar's count, by its title.
        self._bars: dict[bytes, bytes] = {}

    def note_log(self, at: float, size: int, read: Callable[[int, int], bytes]) -> None:
        """Takes the log's size, and calls ``read(at, length)`` for what is new."""
        start, self._log_size = self._log_size, size
        if 0 < (added := size - start) <= _MOST_EXAMINED_BYTES:
            self.note_text(at, read(start, added))
        elif added:
            self.note_output(at)

    def note_text(self, at: float, text: bytes) -> None:
        """Ray's notices are no output, and nor is a bar that is redrawn where it stood."""
        has_news = False
        for line in _ESCAPE.sub(b"", _RAYS_LINE.sub(b"", text)).splitlines():
            if count := _BARS_COUNT.search(line):
                title = _BARS_TITLE.match(line, 0, count.start())
                key = title[0] if title else b""
                has_news |= self._bars.get(key) != count[1]
                self._bars[key] = count[1]
            else:
                has_news |= bool(line.strip())
        if len(self._bars) > _MOST_BARS:
            self._bars.clear()
        if has_news:
            self.note_output(at)

    def note_output(self, at: float) -> None:
        if at > self.last_at + 1 or not self.bursts:
            self.bursts += 1
            self._longest = sorted([*self._longest, at - self.last_at])[1:]
            self.last_at = at

    def as_json(self, now: float) -> Json:
        """A pause is usual once there have been two as long."""
        seconds, usual = round(now - self.last_at), round(self._longest[0])
        return {"seconds": seconds, "usual": usual, "bursts": self.bursts}


def nodes_of_job(summary: Json, ray_job_id: str | None, driver_node: str | None) -> list[Json]:
    """The living nodes with the job's driver or workers, from ``/nodes?view=summary``."""
    return [
        node
        for node in summary["data"]["summary"]
        if node["raylet"].get("state") == "ALIVE"
        and (node["raylet"].get("nodeId") == driver_node or _workers(node, ray_job_id))
    ]


def node_readings(node: Json, ray_job_id: str | None, supervisor: int | None) -> Iterator[Reading]:
    """A node's memory, CPU and GPUs. The pid ``supervisor`` holds the entrypoint's own GPUs."""
    name = f"node {node.get('hostname') or node['raylet']['nodeId'][:8]}"
    if node.get("mem"):
        total, available = node["mem"][:2]
        yield Reading(MEMORY, name, total - available, total)
    if node.get("cpu") is not None and node.get("cpus"):
        yield Reading(CPU, name, node["cpu"] / 100 * node["cpus"][0], node["cpus"][0])
    gpus = sorted(node.get("gpus") or [], key=lambda gpu: gpu["index"])
    slots = {
        int(slot["slot"])
        for worker in _workers(node, ray_job_id, supervisor)
        for resource, used in (worker.get("usedResources") or {}).items()
        if _GPU_RESOURCE.fullmatch(resource)
        for slot in used["resourceSlots"]
    }
    # Ray's slots number the GPUs only if it has all of the node's. A MIG slice's index has gaps.
    is_known = node["raylet"].get("resourcesTotal", {}).get("GPU") == len(gpus)
    for slot, gpu in enumerate(gpus):
        if slot in slots or not is_known:
            owner = f"GPU {gpu['index']} of {name}"
            if (load := gpu.get("utilizationGpu")) is not None and load >= 0:
                yield Reading(GPU, owner, load, 100, is_reserved=is_known)
            yield Reading(GPU_MEMORY, owner, gpu["memoryUsed"] * 2**20, gpu["memoryTotal"] * 2**20)


def workers_use(node: Json, ray_job_id: str | None, details: Json) -> tuple[float, float]:
    """The memory and the CPUs of a job's workers on a node. ``details`` is from ``/nodes/<id>``.

    The job that ``details`` gives for each worker is often out of date.
    """
    pids = {worker["pid"] for worker in _workers(node, ray_job_id)}
    own = [worker for worker in details["data"]["detail"]["workers"] if worker["pid"] in pids]
    memory = sum((worker.get("memoryInfo") or {}).get("rss") or 0 for worker in own)
    return memory, sum(worker.get("cpuPercent") or 0 for worker in own) / 100


def _workers(node: Json, ray_job_id: str | None, supervisor: int | None = None) -> list[Json]:
    return [
        worker
        for worker in node["raylet"].get("coreWorkersStats") or ()
        if worker.get("jobId", "") == ray_job_id or worker.get("pid", 0) == supervisor
    ]
