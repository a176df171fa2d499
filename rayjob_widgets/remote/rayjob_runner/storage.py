"""Where a node keeps its runs' files, and for how long."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from .protocol import HEAD

KEPT_BYTES = 20 * 1000**3
KEPT_RUNS = 1000
# A client gets this long to fetch a run's outputs, whatever they take up.
SAFE_SECONDS = 3600
PIECE_SECONDS = 600
_LOCK, _SIZE = "lock", "size"


def log_path() -> Path:
    """Ray makes the driver's log file the entrypoint's standard output."""
    if sys.platform == "darwin":
        path = Path(os.fsdecode(fcntl.fcntl(1, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
    else:
        path = Path("/proc/self/fd/1").readlink()
    if not (path.name.startswith("job-driver-") and path.is_file()):
        raise FileNotFoundError("Ray's log folder was not found.")
    return path


def write_whole(path: Path, content: bytes) -> None:
    """A reader finds the old content or the new, never a part of either."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)


class RunFolders:
    """The dashboard serves ``public``. ``private`` holds the working directory."""

    def __init__(self, logs: Path, name: str) -> None:
        self._logs = logs
        self.public, self.private = logs / name, logs.parent / name

    def create(self) -> None:
        """The lock is held until this process ends, however it does."""
        self.remove()
        self.private.mkdir(parents=True)
        fcntl.flock(os.open(self.private / _LOCK, os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)
        self.public.mkdir(parents=True)

    def remove(self) -> None:
        for folder in (self.public, self.private):
            shutil.rmtree(folder, ignore_errors=True)

    def note_end(self) -> None:
        files = (path for folder in (self.public, self.private) for path in folder.rglob("*"))
        write_whole(self.private / _SIZE, b"%d" % sum(path.lstat().st_size for path in files))

    def prune_others(self) -> None:
        """Remove the oldest of this node's ended runs, until the rest are within the bounds."""
        ended = []
        for folder in self.private.parent.iterdir():
            run = RunFolders(self._logs, f"{folder.parent.name}/{folder.name}")
            with suppress(OSError, ValueError):  # It still runs, or another runner removes it.
                ended.append((*run.age_and_size(), run))
        total = 0
        for count, (age, size, run) in enumerate(sorted(ended, key=lambda each: each[0]), 1):
            total += size
            if age > SAFE_SECONDS and (total > KEPT_BYTES or count > KEPT_RUNS):
                run.remove()
            elif age > PIECE_SECONDS:
                (run.public / HEAD).unlink(missing_ok=True)
                shutil.rmtree(run.public / "log", ignore_errors=True)

    def age_and_size(self) -> tuple[float, int]:
        """Raises ``OSError`` unless the run has ended."""
        mark = self.private / _SIZE
        if not mark.exists():  # Its runner may have been killed.
            with (self.private / _LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.note_end()
        return time.time() - mark.stat().st_mtime, int(mark.read_bytes())
