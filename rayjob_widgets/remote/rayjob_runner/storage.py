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

from .faults import guarding, ignoring
from .protocol import HEAD, PIECES

KEPT_VARIABLE, _KEPT_GB = "RAYJOB_WIDGETS_KEPT_GB", 20
KEPT_RUNS = 2000
# Large files leave the rest to logs, reports and small files, by which runs are compared.
LARGE_SHARE, SMALL_BYTES = 0.9, 1000**2
# Of the disk, this much is left free.
SPARE_BYTES = 1000**3
# A client gets this long to fetch a run's outputs, whatever they take up.
SAFE_SECONDS = 3600
PIECE_SECONDS = 600
_LOCK, _SIZE, _DISPOSABLE = "lock", "size", "disposable.json"


def kept_bytes() -> float:
    with ignoring(ValueError):
        return float(os.environ.get(KEPT_VARIABLE, _KEPT_GB)) * 1000**3
    return _KEPT_GB * 1000**3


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


class RunFolders:
    """The dashboard serves ``public``. ``private`` holds the working directory."""

    def __init__(self, logs: Path, name: str) -> None:
        self.public, self.private = logs / name, logs.parent / name

    @property
    def is_finished(self) -> bool:
        """Whether the job has ended, and its outputs were taken from here."""
        return (self.private / _DISPOSABLE).exists()

    def create(self) -> None:
        for folder in (self.private, self.public):
            folder.mkdir(parents=True, exist_ok=True)

    def hold(self) -> int:
        """Nothing here is removed until the descriptor is closed, or this process ends."""
        self.create()
        descriptor = os.open(self.private / _LOCK, os.O_CREAT | os.O_WRONLY, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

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
        shutil.rmtree(self.public / PIECES, ignore_errors=True)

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
