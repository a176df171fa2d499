"""A run's spool on one node, to which several processes may add."""

from __future__ import annotations

import os
from pathlib import Path

from ..log_pieces import LogPieces
from ..protocol import METRIC_PIECES, METRIC_SPOOL
from ..storage import RunFolders, locked
from . import frames

MOST_BYTES = 50 * 1000**2
_FULL = f"Only the first {MOST_BYTES // 1000**2} MB of the job's metric files are kept, compressed."


class Spool:
    """Its file appears with its first frame."""

    def __init__(self, folders: RunFolders) -> None:
        self.path, self._folders = folders.public / METRIC_SPOOL, folders
        self._lock, self._full_mark = (folders.private / f"spool-{n}" for n in ("lock", "full"))
        self._pieces: LogPieces | None = None

    @property
    def size(self) -> int:
        return size_of(self.path)

    @property
    def is_full(self) -> bool:
        return self._full_mark.exists()

    def add(self, content: bytes) -> int:
        """Adds the whole frames with which ``content`` starts, and returns their size."""
        _, taken = frames.split(content)
        with locked(self._lock):
            if taken and not self.is_full:
                before = self.size
                if is_too_much := before + taken > MOST_BYTES:
                    self._full_mark.touch()
                try:
                    with self.path.open("ab") as file:
                        file.write(frames.note(_FULL) if is_too_much else content[:taken])
                except OSError:
                    os.truncate(self.path, before)  # Half a frame would spoil all later ones.
                    raise
        return taken

    def read(self, start: int = 0) -> bytes:
        with locked(self._lock):
            return read_from(self.path, start)

    def serve(self) -> int:
        """Publishes what is new, and returns the spool's size. Only one process may call this."""
        if size := self.size:
            if self._pieces is None:
                (folder := self._folders.public / METRIC_PIECES).mkdir(exist_ok=True)
                self._pieces = LogPieces(self.path, folder)
            self._pieces.update()
        return size


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def read_from(path: Path, start: int) -> bytes:
    if size_of(path) <= start:
        return b""
    with path.open("rb") as file:
        file.seek(start)
        return file.read()
