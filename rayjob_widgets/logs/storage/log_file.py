"""The bytes of one log, on disk."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

from rayjob_widgets.errors import RayJobError

_CHUNK_BYTES = 1024**2


class LogFile:
    """A file that grows at its end, and always holds a prefix of what it was given."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        """Wrap an unbuffered ``file``. Without one, use a file that vanishes when closed."""
        self._file = file or _temporary_file()
        self.is_temporary = file is None
        self.size = self._file.seek(0, os.SEEK_END)

    def read(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(0, min(length, self.size - offset)))

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        for offset in range(start, self.size, _CHUNK_BYTES):
            yield self.read(offset, _CHUNK_BYTES)

    def append(self, data: bytes) -> None:
        """Add ``data``. When the disk is full, carry on in the temporary folder."""
        try:
            try:
                self._write(data)
            except OSError:
                if self.is_temporary:
                    raise
                self._move_to_temporary_file()
                self._write(data)
        except OSError as error:
            raise _no_room(error) from None

    def truncate(self, size: int) -> None:
        self._file.truncate(size)
        self.size = size

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        self._file.seek(self.size)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
        self.size += len(data)

    def _move_to_temporary_file(self) -> None:
        spare = _temporary_file()
        try:
            self._file.seek(0)
            with open(spare.fileno(), "wb", closefd=False) as writer:
                shutil.copyfileobj(self._file, writer)
        except OSError:
            spare.close()
            raise
        self._file.close()
        self._file, self.is_temporary = spare, True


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

    def chunks(self) -> Iterator[bytes]:
        return self._file.chunks(self.start)

    def append(self, data: bytes) -> None:
        self._file.append(data)

    def truncate(self, size: int) -> None:
        self._file.truncate(self.start + size)


def _temporary_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(buffering=0)
    except OSError as error:
        raise _no_room(error) from None


def _no_room(error: OSError) -> RayJobError:
    return RayJobError(
        f"The log cannot be written to disk: {error.strerror}. "
        "Free some space, or point RAYJOB_WIDGETS_CACHE_DIR at a folder that has some."
    )
