"""Adds to a run's spool what its metric files on this node have gained."""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path

from ..faults import guarding, ignoring
from ..workspace import Workspace
from . import frames
from .followed import EventFile, FollowedFile
from .search import Search, is_event_file
from .spool import Spool
from .tables import TableFile
from .tune import TuneFile, TuneSearch

STEP = "follow the job's metric files"
MOST_FILES, MOST_EXAMINED, MOST_READ_BYTES = 200, 2000, 1000**3
_LEAST_PAUSE_SECONDS = 1.0
# The search takes at most this much of a CPU, and so does looking at the files that it has found.
_CPU_SHARE = 0.005


class Recorder:
    """Only the runner's own is given the ``log``. It alone reads a volume and Tune's files."""

    def __init__(self, workspace: Workspace, log: Path | None, node: str = "") -> None:
        self._workspace, staging = workspace, workspace.layout.staging
        self._spool = Spool(workspace.layout.folders)
        self._fields = {"node": node, "attempt": staging.attempt if staging else 0}
        self._roots = [str(workspace.outputs)]
        if workspace.layout.has_own_directory:  # Any other is shared with other jobs.
            self._roots.append(str(workspace.cwd))
        if staging and staging.checkpoints and staging.volume and log:
            self._roots.append(str(workspace.cwd / staging.checkpoints))
        inputs = {str(workspace.cwd / name) for name in staging.inputs} if staging else ()
        self._search, self._tune = Search(inputs), log and TuneSearch(log)
        self._files: dict[str, FollowedFile] = {}
        self._examined = self._recorded = self._read_bytes = 0
        self._said: set[str] = set()
        self._search_at = time.monotonic() + _LEAST_PAUSE_SECONDS
        self._lock = threading.Lock()

    def follow(self, has_ended: threading.Event) -> None:
        pause = _LEAST_PAUSE_SECONDS
        while not has_ended.wait(pause):
            pause = self.update()

    def update(self, *, is_last: bool = False, has_succeeded: bool = False) -> float:
        """Returns the seconds until the next update is due. It does not raise."""
        cost = 0.0
        with self._lock, guarding(STEP):
            if is_last or time.monotonic() > self._search_at:
                began = time.thread_time()
                self._find_new()
                self._search_at = time.monotonic() + (time.thread_time() - began) / _CPU_SHARE
            for file in list(self._files.values()):
                began = time.thread_time()
                with ignoring(FileNotFoundError, PermissionError):
                    if not self._drain(file, is_closed=has_succeeded):
                        cost += time.thread_time() - began
        return max(_LEAST_PAUSE_SECONDS, cost / _CPU_SHARE)

    def _find_new(self) -> None:
        for path in self._tune.results() if self._tune else ():
            if path not in self._files:
                self._files[path] = TuneFile(path)
        self._roots += [root for root in self._workspace.train_folders() if root not in self._roots]
        for path in self._search.candidates(self._roots):
            if path not in self._files and (start := self._workspace.own_part_of(path)) is not None:
                if self._examined == MOST_EXAMINED:
                    self._say_stopped(f"{MOST_EXAMINED:,} new tables and event files")
                    break
                self._examined += 1
                kind = EventFile if is_event_file(path.rpartition("/")[2]) else TableFile
                self._files[path] = kind(path, start)
        if self._search.bound:
            self._say_stopped(self._search.bound)

    def _drain(self, file: FollowedFile, *, is_closed: bool) -> bool:
        """Returns whether the file had gained anything."""
        fields, has_gained = {**self._fields, "file": self._name_of(file.path)}, False
        while not self._spool.is_full:
            was_known, before = file.has_metrics, file.read_bytes
            if self._read_bytes > MOST_READ_BYTES:
                self._say(f"Only {MOST_READ_BYTES // 1000**3} GB of the metric files was read.")
                break
            if (frame := file.read(fields, is_closed=is_closed)) is None:
                break
            has_gained, self._read_bytes = True, self._read_bytes + file.read_bytes - before
            if frame and not (was_known or isinstance(file, TuneFile)):
                self._recorded += 1
                if self._recorded > MOST_FILES:
                    self._say(f"Only the first {MOST_FILES} metric files of a node are read.")
                    file.has_metrics = False
                    break
            self._spool.add(frame)
        return has_gained

    def _name_of(self, path: str) -> str:
        root = next((root for root in self._roots if path.startswith(f"{root}/")), "/")
        return os.path.relpath(path, root)

    def _say_stopped(self, bound: str) -> None:
        self._say(f"The search for metric files stopped at {bound}.")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._spool.add(frames.note(text))
