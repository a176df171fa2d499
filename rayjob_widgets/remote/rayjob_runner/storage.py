"""Where a node keeps its runs' files, and for how long."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .faults import guarding, ignoring
from .protocol import HEAD, METRIC_PIECES, PIECES

KEPT_VARIABLE, _KEPT_GB = "RAYJOB_WIDGETS_KEPT_GB", 20
KEPT_RUNS = 2000
# Large files leave the rest to logs, reports and small files, by which runs are compared.
LARGE_SHARE, SMALL_BYTES = 0.9, 1000**2
# Of the disk, this much is left free.
SPARE_BYTES = 1000**3
# A client gets this long to fetch a run's outputs, whatever they take up.
SAFE_SECONDS = 3600
PIECE_SECONDS = 600
# remote/prestop.py knows these names too.
_LOCK, _SIZE, _DISPOSABLE, _EVICTED = "lock", "size", "disposable.json", "evicted"


def number_in(variable: str, default: float) -> float:
    with ignoring(ValueError):
        return float(os.environ.get(variable, default))
    return default


def kept_bytes() -> float:
    return number_in(KEPT_VARIABLE, _KEPT_GB) * 1000**3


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


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    with path.open("a") as lock:
        fcntl.flock(lock, mode)
        yield


def hold(path: Path) -> int:
    """Locks ``path`` until the descriptor is closed, or this process ends."""
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def is_held(path: Path) -> bool:
    try:
        with locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)


def read_json(path: Path) -> Any:
    """Returns None for a file that is not there."""
    return json.loads(path.read_bytes()) if path.exists() else None


def write_json(path: Path, content: object) -> None:
    write_whole(path, json.dumps(content, separators=(",", ":")).encode())


class RunFolders:
    """The dashboard serves ``public``. ``private`` holds the working directory."""

    def __init__(self, logs: Path, name: str) -> None:
        self.public, self.private = logs / name, logs.parent / name

    @property
    def is_finished(self) -> bool:
        """Whether the job has ended, and its outputs were taken from here."""
        return (self.private / _DISPOSABLE).exists()

    @property
    def is_held(self) -> bool:
        return is_held(self.private / _LOCK)

    @property
    def eviction_mark(self) -> Path:
        """A pod's preStop hook makes this file."""
        return self.private / _EVICTED

    def create(self) -> None:
        for folder in (self.private, self.public):
            folder.mkdir(parents=True, exist_ok=True)

    def hold(self) -> int:
        """Nothing here is removed until the descriptor is closed, or this process ends."""
        self.create()
        return hold(self.private / _LOCK)

    def remove(self) -> None:
        for folder in (self.public, self.private):
            shutil.rmtree(folder, ignore_errors=True)

    def finish(self, disposable: Iterable[Path]) -> None:
        """Mark the run as ended. ``disposable`` files go once no process holds it any more."""
        write_whole(self.private / _DISPOSABLE, json.dumps(list(map(str, disposable))).encode())
        self.note_size()
        with ignoring(BlockingIOError), self.unused():
            self.tidy()

    @contextmanager
    def unused(self) -> Iterator[None]:
        """Raises ``BlockingIOError`` while a process holds the run."""
        with locked(self.private / _LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield

    def tidy(self) -> None:
        listing = self.private / _DISPOSABLE
        if listing.exists() and (content := listing.read_bytes()):
            for path in map(Path, json.loads(content)):
                # The command may have linked a folder of ours to one that is not.
                if path.parent.resolve().is_relative_to(self.private.resolve()):
                    path.unlink(missing_ok=True)
            listing.write_bytes(b"")
            self._note_smaller_size()

    def drop_pieces(self) -> None:
        (self.public / HEAD).unlink(missing_ok=True)
        for name in (PIECES, METRIC_PIECES):
            shutil.rmtree(self.public / name, ignore_errors=True)

    def drop_large_files(self) -> None:
        for folder in filter(Path.is_dir, self.private.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)
        for part in self.public.glob("files/*"):
            if part.stat().st_size > SMALL_BYTES:
                part.unlink()
        self._note_smaller_size()

    def note_size(self, coming: int = 0) -> None:
        """Record the run's size on disk, with ``coming`` bytes that are still to arrive."""
        files = (path for folder in (self.public, self.private) for path in folder.rglob("*"))
        size = sum(path.lstat().st_size for path in files if not path.is_dir())
        write_whole(self.private / _SIZE, b"%d" % (size + coming))

    def note_use(self) -> None:
        if (mark := self.private / _SIZE).exists():
            mark.touch()
        else:
            self.note_size()

    def age_and_size(self) -> tuple[float, int]:
        """Raises ``OSError`` for a run that has not been measured, since it is in use."""
        mark = self.private / _SIZE
        if not mark.exists():  # Its runner may have been killed.
            if not (self.private / _LOCK).exists():
                raise FileNotFoundError("The run is only just being set up.")
            with self.unused():
                self.note_size()
        return time.time() - mark.stat().st_mtime, int(mark.read_bytes())

    def _note_smaller_size(self) -> None:
        before = (mark := self.private / _SIZE).stat()
        self.note_size()
        os.utime(mark, ns=(before.st_atime_ns, before.st_mtime_ns))


def prune_in_background(logs: Path, name: str) -> None:
    def run() -> None:
        with guarding("remove old runs' files"), ignoring(OSError):
            prune(logs, name)

    threading.Thread(target=run, daemon=True).start()


def prune(logs: Path, name: str, wanted: float = 0) -> int:
    """Bring the neighbours of the run ``name`` within the bounds, with ``wanted`` bytes to spare.

    The oldest lose their large files first. Returns how many bytes are left.
    """
    runs = []
    for folder in (logs.parent / name).parent.iterdir():
        run = RunFolders(logs, f"{folder.parent.name}/{folder.name}")
        with ignoring(OSError, ValueError):  # It is in use, or another runner removes it.
            runs.append((*run.age_and_size(), run))
    total, limit = 0, kept_bytes()
    for count, (age, size, run) in enumerate(sorted(runs, key=lambda entry: entry[0]), 1):
        with ignoring(OSError, ValueError), run.unused():
            run.tidy()
            if age > PIECE_SECONDS:
                run.drop_pieces()
            if age > SAFE_SECONDS and wanted + total + size > limit * LARGE_SHARE:
                run.drop_large_files()
            size = run.age_and_size()[1]
            if age > SAFE_SECONDS and (wanted + total + size > limit or count > KEPT_RUNS):
                run.remove()
                size = 0
        total += size
    return total


def admit(logs: Path, name: str, sizes: list[int], *, are_outputs: bool) -> list[str | None]:
    """Make room on the head for a run's files. Returns for each why there is none, or None."""
    limit = kept_bytes()
    large_limit = limit * LARGE_SHARE if are_outputs else limit
    refusals: list[str | None] = []
    wanted = min(sum(size for size in sizes if size <= large_limit), large_limit)
    kept, admitted = prune(logs, name, wanted), 0
    free = shutil.disk_usage(logs).free
    for size in sizes:
        is_small = size <= SMALL_BYTES
        if kept + admitted + size > (limit if is_small else large_limit):
            refusals.append(f"the head keeps at most {limit / 1e9:g} GB for all runs")
        elif admitted + size > free - (SMALL_BYTES if is_small else SPARE_BYTES):
            refusals.append("the head's disk is nearly full")
        else:
            refusals.append(None)
            admitted += size
    RunFolders(logs, name).note_size(admitted)
    return refusals
