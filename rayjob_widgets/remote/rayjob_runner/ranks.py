"""Gives a distributed job's ranks the driver's folders, or stand-ins on another node."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .job_config import JobConfig
from .protocol import OUTPUT_VARIABLE, RANKS, VERSION
from .report import PART_BYTES
from .storage import write_whole
from .usage import Silence
from .workspace import Workspace


class DriverFolders(NamedTuple):
    cwd: str
    outputs: str
    python_path: str
    patterns: list[str]

    @classmethod
    def here(cls) -> DriverFolders:
        env = os.environ
        return cls(str(Path.cwd()), env[OUTPUT_VARIABLE], env["PYTHONPATH"], JobConfig(env).outputs)

    def receive(self, names: list[str], read: Callable[[str, int], bytes]) -> None:
        """Put another node's outputs where the runner will find them."""
        for name in names:
            (path := Path(self.outputs, name)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                while content := read(name, file.tell()):
                    file.write(content)


class Roll:
    """Publishes where each rank runs, how it has ended, and how long it has been silent."""

    def __init__(self, places: list[tuple[int, str]]) -> None:
        self._ranks = [
            {"rank": rank, "pid": pid, "node_id": node, "exit_code": None}
            for rank, (pid, node) in enumerate(places)
        ]
        self._silences = [Silence(time.monotonic()) for _ in places]
        self._due = 0.0

    def note(self, events: list[tuple[int, bytes | int]]) -> None:
        now = time.monotonic()
        for rank, event in events:
            if isinstance(event, bytes):
                self._silences[rank].note_output(now)
            else:
                self._ranks[rank]["exit_code"], self._due = event, now
        if now >= self._due:
            self._due = now + 2
            pairs = zip(self._ranks, self._silences)  # noqa: B905 - Python 3.9 has no strict.
            ranks = [{**rank, "silence": silence.as_json(now)} for rank, silence in pairs]
            with suppress(OSError):
                (path := Path(os.environ[OUTPUT_VARIABLE], RANKS)).parent.mkdir(exist_ok=True)
                write_whole(path, json.dumps({"version": VERSION, "ranks": ranks}).encode())


class NodeFolders:
    def __init__(self, driver: DriverFolders) -> None:
        self._own: Workspace | None = None
        self._found: dict[str, Path] = {}
        if os.path.isdir(driver.outputs):
            self.cwd = driver.cwd
            self.variables = {OUTPUT_VARIABLE: driver.outputs, "PYTHONPATH": driver.python_path}
        else:
            self._own = Workspace(Path(tempfile.mkdtemp(prefix="rayjob-")), driver.patterns)
            self.cwd, self.variables = str(self._own.cwd), self._own.variables(os.environ)

    def outputs(self) -> list[str]:
        """Those that the driver cannot see."""
        self._found = self._own.find_outputs()[0] if self._own else {}
        return [name for name, path in self._found.items() if path.is_file()]

    def read(self, name: str, offset: int) -> bytes:
        with self._found[name].open("rb") as file:
            file.seek(offset)
            return file.read(PART_BYTES)

    def remove(self) -> None:
        if self._own:
            shutil.rmtree(self._own.outputs.parent, ignore_errors=True)
