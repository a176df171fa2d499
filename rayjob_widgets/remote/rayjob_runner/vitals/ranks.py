"""The record of a distributed job's ranks."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from ..faults import ignoring
from ..protocol import OUTPUT_VARIABLE, RANKS, VERSION
from ..storage import write_whole
from .usage import Silence


class RankRecord:
    """Publishes where each rank runs, how it has ended, and how long it has been silent."""

    def __init__(self, processes: list[tuple[int, str]]) -> None:
        """``processes`` has each rank's pid and node id."""
        self._ranks = [
            {"rank": rank, "pid": pid, "node_id": node, "exit_code": None}
            for rank, (pid, node) in enumerate(processes)
        ]
        self._silences = [Silence(time.monotonic()) for _ in processes]
        self._due = 0.0
        self.note([])

    def note(self, events: list[tuple[int, bytes | int]]) -> None:
        now = time.monotonic()
        for rank, event in events:
            if isinstance(event, bytes):
                self._silences[rank].note_text(now, event)
            else:
                self._ranks[rank]["exit_code"], self._due = event, now
        if now >= self._due:
            self._due = now + 2
            pairs = zip(self._ranks, self._silences)  # noqa: B905 - Python 3.9 has no strict.
            ranks = [{**rank, "silence": silence.as_json(now)} for rank, silence in pairs]
            with ignoring(OSError):
                (path := Path(os.environ[OUTPUT_VARIABLE], RANKS)).parent.mkdir(exist_ok=True)
                write_whole(path, json.dumps({"version": VERSION, "ranks": ranks}).encode())


def first_ranks(outputs: Path) -> dict[str, int]:
    """The lowest rank on each node, by the node's id. It is empty for a job with no ranks."""
    if not (path := outputs / RANKS).exists():
        return {}
    ranks = json.loads(path.read_bytes())["ranks"]
    return {rank["node_id"]: rank["rank"] for rank in reversed(ranks)}
