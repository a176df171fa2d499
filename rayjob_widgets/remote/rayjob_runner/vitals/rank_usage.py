"""Measures ranks on other nodes. They are children of an actor, which Ray's figures leave out."""

from __future__ import annotations

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from ..faults import guarding, ignoring
from ..layout import Layout
from ..protocol import LAYOUT_VARIABLE
from ..storage import write_whole
from .processes import Descendants, pause_after

_FILE = "ranks-usage.json"
_ASK_SECONDS, _STALE_SECONDS = 2.0, 60


class RankMeter:
    """Measures a node's ranks from inside their actor, in a thread so that no line waits."""

    def __init__(self) -> None:
        # The memory in bytes, and the CPUs in use.
        self.latest = (0.0, 0.0)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        processes = Descendants()
        while True:
            began = time.thread_time()
            with guarding("measure the ranks"):
                self.latest = processes.measure()
            time.sleep(pause_after(time.thread_time() - began))


class RankUsage:
    """Writes the sum of the ``actors``' usage for the runner, and never blocks the launcher."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors
        # There is none if the runner could not start.
        layout = os.environ.get(LAYOUT_VARIABLE)
        self._path = Layout(*json.loads(layout)).folders.public / _FILE if layout else None
        self._asked: list[Any] = []
        self._due = 0.0

    def update(self) -> None:
        import ray

        if not self._path or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _ASK_SECONDS
        if self._asked and ray.wait(self._asked, num_returns=len(self._asked), timeout=0)[1]:
            return
        with ignoring(OSError, ray.exceptions.RayError):  # The launcher reports a lost rank.
            uses = ray.get(self._asked)
            totals = [sum(use[0] for use in uses), sum(use[1] for use in uses)]
            is_known = len(uses) == len(self._actors)  # Not before they have been asked.
            write_whole(self._path, json.dumps(totals if is_known else None).encode())
        self._asked = [actor.usage.remote() for actor in self._actors]


def has_ranks(folder: Path) -> bool:
    return (folder / _FILE).exists()


def read_rank_usage(folder: Path) -> tuple[float, float] | None:
    """The memory and the CPUs of the ranks on other nodes, if the launcher has just told them."""
    path = folder / _FILE
    totals, age = json.loads(path.read_bytes()), time.time() - path.stat().st_mtime
    return (totals[0], totals[1]) if totals and age < _STALE_SECONDS else None
