"""Serves a growing log as files that never change, and a small head that lists them.

Pieces are short near the log's end and longer further back. So a reader that is any distance
behind needs few requests, and gets again at most half as much as it lacks.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from .faults import guarding, ignoring
from .protocol import HEAD, VERSION, piece_name
from .storage import write_whole

# Fewer bytes than this travel in the head.
SMALLEST_PIECE = 4096
LARGEST_PIECE = 8 * 1024**2
# Longer ones would save few requests, and copy a flood many times.
_LARGEST_MERGED = 1024**2
# A reader that is further behind starts again from Ray's own file.
KEPT_BYTES = 256 * 1024**2
_WITNESS_BYTES = 64


class LogPieces:
    def __init__(self, log: Path, folder: Path) -> None:
        self._log = os.open(log, os.O_RDONLY)
        self._folder = folder
        # Where each piece starts, and where the last one ends.
        self._bounds = [0]
        self._size = 0
        self._last_bytes = b""
        self._published: object = None
        self._is_withdrawn = False
        # The size of the run's spool of metrics, so that a reader of the log need not ask for it.
        self.metrics = 0

    def update(self, progress: object = None, *, has_ended: bool = False) -> None:
        """Publish what the log has gained. After a fault it withdraws, and does not raise."""
        if self._is_withdrawn:
            return
        with guarding("serve the log"), ignoring(OSError):
            self._publish(progress, has_ended)
            return
        self.withdraw()

    def withdraw(self) -> None:
        """Remove the head, which sends readers to Ray's own file."""
        self._is_withdrawn = True
        with ignoring(OSError):
            (self._folder / HEAD).unlink(missing_ok=True)
            self._remove(self._bounds)

    def _publish(self, progress: object, has_ended: bool) -> None:
        size = os.fstat(self._log).st_size
        if (state := (size, progress, has_ended, self.metrics)) == self._published:
            return
        if self._witness() != self._last_bytes:
            raise OSError("The log was overwritten, as by `> /dev/stdout`.")
        self._size = size
        self._last_bytes = self._witness()
        self._extend()
        self._merge()
        head = {"version": VERSION, "bounds": self._bounds, "size": size, "has_ended": has_ended}
        head |= {"metrics": self.metrics} if self.metrics else {}
        line = json.dumps({**head, "progress": progress}, separators=(",", ":"))
        write_whole(self._folder / HEAD, self._read(self._bounds[-1], size) + b"\n" + line.encode())
        self._published = state

    def _extend(self) -> None:
        bounds = self._bounds
        if self._size - bounds[-1] > KEPT_BYTES:
            self._remove(bounds)
            bounds[:] = [self._size - LARGEST_PIECE]
        while self._size - bounds[-1] >= SMALLEST_PIECE:
            end = min(self._size, bounds[-1] + LARGEST_PIECE)
            self._write(bounds[-1], end)
            bounds.append(end)
            while end - bounds[0] > KEPT_BYTES:
                self._remove(bounds[:2])
                del bounds[0]

    def _merge(self) -> None:
        bounds = self._bounds
        for index in range(len(bounds) - 2, 0, -1):
            start, _, end = pair = bounds[index - 1 : index + 2]
            if end - start <= min(_LARGEST_MERGED, (self._size - end) // 2):
                self._write(start, end)
                self._remove(pair)
                del bounds[index]

    def _witness(self) -> bytes:
        return self._read(max(self._size - _WITNESS_BYTES, 0), self._size)

    def _read(self, start: int, end: int) -> bytes:
        content = os.pread(self._log, end - start, start)
        if len(content) != end - start:
            raise OSError("The log has become shorter.")
        return content

    def _write(self, start: int, end: int) -> None:
        path = self._folder / piece_name(start, end)
        path.parent.mkdir(exist_ok=True)
        write_whole(path, self._read(start, end))

    def _remove(self, bounds: list[int]) -> None:
        for index, end in enumerate(bounds[1:]):
            (self._folder / piece_name(bounds[index], end)).unlink(missing_ok=True)
