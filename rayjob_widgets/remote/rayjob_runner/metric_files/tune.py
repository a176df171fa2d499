"""Copies what Ray Tune records of each trial, since it prints only some of that, rounded."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .faults import ignoring
from .protocol import VERSION
from .storage import write_whole

_MAX_VALUES, _MAX_KEYS = 500_000, 100
_LEAST_PAUSE_SECONDS, _PAUSE_PER_CPU_SECOND = 1, 50
_CHUNK_BYTES, _LONGEST_LINE = 4 * 1024**2, 4096
_EXPERIMENT = re.compile(rb"View detailed results here: [^\n]*/([^/\n]+)\n(?:To visualize(.*)\n)?")


class TuneRecorder:
    """Tune keeps each experiment's files in Ray's session folder, and prints its name."""

    def __init__(self, log: Path, target: Path) -> None:
        self._log, self._target = log, target
        self._artifacts = log.parent.parent / "artifacts"
        self._known = self._experiments()
        self._ours: list[Path] = []
        self._announced: dict[str, str] = {}
        self._offsets = {log: log.stat().st_size}
        self._trials: dict[str, dict[str, Any]] = {}
        self._values, self._due = 0, 0.0
        self._is_cut = False

    def update(self, *, is_last: bool = False) -> None:
        if is_last or time.monotonic() > self._due:
            began = time.thread_time()
            with ignoring(OSError):
                self._find_ours()
                results = [path for folder in self._ours for path in folder.glob("*/result.json")]
                if sum(map(self._read, sorted(results))):
                    self._write()
            cost = time.thread_time() - began
            self._due = time.monotonic() + _LEAST_PAUSE_SECONDS + _PAUSE_PER_CPU_SECOND * cost

    def _experiments(self) -> set[Path]:
        return set(self._artifacts.glob("*/*/driver_artifacts"))

    def _find_ours(self) -> None:
        if new := self._experiments() - self._known:
            self._read_log()
        for name, hint in self._announced.items():
            named = [path for path in new if path.parent.name == name]
            # Another job may have chosen the same name. Tune prints the path only for TensorBoard.
            if len(ours := [path for path in named if str(path) in hint or not hint]) == 1:
                self._ours += ours
                self._known |= {*self._artifacts.glob(f"*/{name}/driver_artifacts")}
                self._announced = {n: h for n, h in self._announced.items() if n != name}

    def _read_log(self) -> None:
        with self._log.open("rb") as file:
            file.seek(self._offsets[self._log])
            while chunk := file.read(_CHUNK_BYTES) + file.readline(_LONGEST_LINE):
                for name, hint in _EXPERIMENT.findall(chunk):
                    self._announced[os.fsdecode(name)] = os.fsdecode(hint)
            self._offsets[self._log] = file.tell()

    def _read(self, path: Path) -> int:
        """Returns how many bytes were new."""
        start = self._offsets.get(path, 0)
        if path.stat().st_size <= start:
            return 0
        with path.open("rb") as file:
            file.seek(start)
            while (line := file.readline()).endswith(b"\n"):
                self._offsets[path] = file.tell()
                with ignoring(ValueError, LookupError, AttributeError):
                    self._add(json.loads(line))
        return self._offsets.get(path, 0) - start

    def _add(self, result: dict[str, Any]) -> None:
        # Text may be a secret. The client takes it from the log, where those are masked.
        config = _flat(result.pop("config"))
        params = {name: str(value) for name, value in config if isinstance(value, (int, float))}
        trial = self._trials.setdefault(str(result["trial_id"]), {"reports": []})
        trial["params"] = dict(list(params.items())[:_MAX_KEYS])
        numbers = [(name, value) for name, value in _flat(result) if type(value) in {int, float}]
        numbers.sort(key=lambda pair: pair[0].count("/"))
        self._values += len(report := dict(numbers[:_MAX_KEYS]))
        self._is_cut |= self._values > _MAX_VALUES or max(len(numbers), len(params)) > _MAX_KEYS
        if self._values > _MAX_VALUES:
            del trial["reports"][-1:]
        trial["reports"].append(report)

    def _write(self) -> None:
        record = {"version": VERSION, "trials": self._trials, "is_cut": self._is_cut}
        self._target.parent.mkdir(exist_ok=True)
        write_whole(self._target, json.dumps(record, separators=(",", ":")).encode())


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
