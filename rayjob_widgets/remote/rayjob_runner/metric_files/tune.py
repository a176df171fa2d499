"""Ray Tune's files, which lie in Ray's own folder. Tune prints only some values, rounded."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import BinaryIO

from . import frames
from .tables import LinesFile, Row, objects_in

_MOST_KEYS, _CONFIG = 100, "config/"
_CHUNK_BYTES, _LONGEST_LINE = 4 * 1024**2, 4096
_EXPERIMENT = re.compile(rb"View detailed results here: [^\n]*/([^/\n]+)\n(?:To visualize(.*)\n)?")


class TuneFile(LinesFile):
    kind = frames.TUNE

    def _rows(self, lines: list[str], file: BinaryIO, start: int) -> list[Row]:
        return [_result(entry) for entry in objects_in(lines) if "trial_id" in entry]


class TuneSearch:
    """Tune keeps each experiment's files in Ray's session folder, and prints its name."""

    def __init__(self, log: Path) -> None:
        self._log, self._offset = log, log.stat().st_size
        self._artifacts = log.parent.parent / "artifacts"
        self._known = self._experiments()
        self._ours: list[Path] = []
        self._announced: dict[str, str] = {}

    def results(self) -> list[str]:
        """Returns the paths of the files of this job's trials."""
        self._find_ours()
        return sorted(str(path) for folder in self._ours for path in folder.glob("*/result.json"))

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
            file.seek(self._offset)
            while chunk := file.read(_CHUNK_BYTES) + file.readline(_LONGEST_LINE):
                for name, hint in _EXPERIMENT.findall(chunk):
                    self._announced[os.fsdecode(name)] = os.fsdecode(hint)
            self._offset = file.tell()


def _result(entry: Row) -> Row:
    # Text may be a secret. The client takes it from the log, where those are masked.
    params = [
        (name.removeprefix(_CONFIG), str(value))
        for name, value in entry.items()
        if name.startswith(_CONFIG) and isinstance(value, (int, float))
    ]
    numbers = [
        (name, value)
        for name, value in entry.items()
        if type(value) in {int, float} and not name.startswith(_CONFIG)
    ]
    numbers.sort(key=lambda pair: pair[0].count("/"))
    return {
        "trial": str(entry["trial_id"]),
        "params": dict(params[:_MOST_KEYS]),
        "report": dict(numbers[:_MOST_KEYS]),
        "is_cut": max(len(numbers), len(params)) > _MOST_KEYS,
    }
