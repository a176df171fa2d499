"""A file that is read as it grows, and TensorBoard's kind of it."""

from __future__ import annotations

import os
import re
from typing import Any, BinaryIO

from . import frames

BATCH_BYTES = 1024**2
_WITNESS_BYTES = 64
_HEADER_BYTES, _FOOTER_BYTES, _LARGEST_EVENT = 12, 4, 64 * 1024
# Text and settings may hold secrets, and pictures would only fill the spool.
_NO_SCALAR = re.compile(b"\n\x04text|\n\x07hparams|\x89PNG\r\n")


class FollowedFile:
    """``start`` is the size that it had before the run, if it is only added to."""

    kind = ""

    def __init__(self, path: str, start: int = 0) -> None:
        self.path = path
        # True once it is known to hold metrics, and False once it is known to hold none.
        self.has_metrics: bool | None = None
        self.read_bytes = 0
        self._offset, self._witness = start, b""
        self._stamp: tuple[int, int, int] | None = None
        self._is_anew = True

    def read(self, fields: dict[str, Any], *, is_closed: bool) -> bytes | None:
        """Returns the next frame, which may be empty, or None if nothing whole is new.

        ``is_closed`` says that nothing more will be written, and that nothing was cut off.
        """
        status = os.stat(self.path)  # noqa: PTH116 - A Path takes longer to make.
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        is_spent = stamp == self._stamp and not (is_closed and self._offset < status.st_size)
        if is_spent or self.has_metrics is False:
            return None
        with open(self.path, "rb") as file:  # noqa: PTH123
            if status.st_size < self._offset or self._witness not in (b"", self._end_read(file)):
                self._start_over()
            file.seek(start := self._offset)
            payload, self._offset = self._take(file, status.st_size, is_closed=is_closed)
            self._witness = self._end_read(file)
        if self._offset == start:
            self._stamp = stamp
            return None
        self.read_bytes += min(self._offset - start, 2 * BATCH_BYTES)
        if not payload:
            return b""
        is_anew, self._is_anew, self.has_metrics = self._is_anew, False, True
        return frames.frame(self.kind, payload, is_anew=is_anew, **fields)

    def _take(self, file: BinaryIO, size: int, *, is_closed: bool) -> tuple[bytes, int]:
        """Returns what is to be sent of the next whole entries, and where those end."""
        raise NotImplementedError

    def _start_over(self) -> None:
        """It was written anew, as when Lightning adds a column."""
        self._offset, self._is_anew = 0, True

    def _end_read(self, file: BinaryIO) -> bytes:
        start = max(self._offset - _WITNESS_BYTES, 0)
        return os.pread(file.fileno(), self._offset - start, start)


class EventFile(FollowedFile):
    """Its events are passed on as they are, as the items of one protocol buffer."""

    kind = frames.EVENTS

    def _take(self, file: BinaryIO, size: int, *, is_closed: bool) -> tuple[bytes, int]:
        start, content = file.tell(), file.read(BATCH_BYTES)
        items, at = list[bytes](), 0
        while at + _HEADER_BYTES <= len(content):
            length = int.from_bytes(content[at : at + 8], "little")
            end = at + _HEADER_BYTES + length + _FOOTER_BYTES
            is_kept = length <= _LARGEST_EVENT
            # A network's file system shows zeros where a write is still on its way.
            if not length or end > (len(content) if is_kept else size - start):
                break
            event = content[at + _HEADER_BYTES : end - _FOOTER_BYTES]
            if is_kept and not _NO_SCALAR.search(event):
                items += (b"\n", _varint(length), event)
            at = end
        return b"".join(items), start + at


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
