"""The bytes of one log, on disk."""

import os
import tempfile
from collections.abc import Iterator
from typing import IO

from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring

_CHUNK_BYTES = 1024**2


class LogFile:
    """A log that grows at its end.

    Its start is in a saved file. What cannot or must not be written there goes to an overflow
    file that vanishes when closed, so the saved file always holds a prefix of the log.
    """

    def __init__(self, saved: IO[bytes] | None = None) -> None:
        """``saved`` is unbuffered, and is only read until ``start_saving``."""
        self._saved = saved
        self._overflow: IO[bytes] | None = None
        self.is_saving = False
        self.size = self.saved_size = saved.seek(0, os.SEEK_END) if saved else 0

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        start = _read(self._saved, offset, min(end, self.saved_size))
        return start + _read(self._overflow, offset - self.saved_size, end - self.saved_size)

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        for offset in range(start, self.size, _CHUNK_BYTES):
            yield self.read(offset, _CHUNK_BYTES)

    def append(self, data: bytes) -> None:
        if self._saved and self.is_saving:
            with ignoring(OSError):  # When this disk is full, the temporary folder may have room.
                _write(self._saved, self.size, data)
                self.size = self.saved_size = self.size + len(data)
                return
            self.is_saving = False
        try:
            self._overflow = self._overflow or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            _write(self._overflow, self.size - self.saved_size, data)
        except OSError as error:
            raise RayJobError(
                f"The log cannot be written to disk: {error.strerror}. "
                "Free some space, or point RAYJOB_WIDGETS_CACHE_DIR at a folder that has some."
            ) from None
        self.size += len(data)

    def truncate(self, size: int) -> None:
        if self._saved and self.is_saving:
            self._saved.truncate(size)
        self.size, self.saved_size = size, min(size, self.saved_size)

    def start_saving(self) -> None:
        """Move the overflow to the saved file, and write there from now on. Raises ``OSError``."""
        assert self._saved is not None
        self._saved.truncate(offset := self.saved_size)
        for chunk in self.chunks(offset):
            _write(self._saved, offset, chunk)
            offset += len(chunk)
        self.saved_size, self.is_saving = self.size, True

    def close(self) -> None:
        for file in filter(None, [self._saved, self._overflow]):
            file.close()


class Segment:
    """The end of a ``LogFile`` from ``start`` on, as if it were a file."""

    def __init__(self, file: LogFile, start: int) -> None:
        self._file = file
        self.start = min(start, file.size)

    @property
    def size(self) -> int:
        return self._file.size - self.start

    def read(self, offset: int, length: int) -> bytes:
        return self._file.read(self.start + offset, length)

    def tail(self, length: int) -> bytes:
        return self.read(max(self.size - length, 0), length)

    def chunks(self) -> Iterator[bytes]:
        return self._file.chunks(self.start)

    def append(self, data: bytes) -> None:
        self._file.append(data)

    def truncate(self, size: int) -> None:
        self._file.truncate(self.start + size)


def _read(file: IO[bytes] | None, start: int, end: int) -> bytes:
    start = max(start, 0)
    if file is None or end <= start:
        return b""
    file.seek(start)
    return file.read(end - start)


def _write(file: IO[bytes], offset: int, data: bytes) -> None:
    file.seek(offset)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
