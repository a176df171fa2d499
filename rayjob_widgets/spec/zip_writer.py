"""Writes a zip archive in constant memory, where ``zipfile`` keeps a record of each file.

There are no timestamps and only two modes, so that equal content gives equal bytes.
"""

import shutil
import stat
import struct
import tempfile
import zlib
from collections.abc import Iterable
from typing import IO

_VERSION, _MADE_ON_UNIX, _UTF8_NAMES, _DEFLATED, _FIRST_DAY = 20, 3 << 8, 1 << 11, 8, 33
_MOST_PLAIN_ENTRIES = 0xFFFF


class ZipWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._directory = tempfile.TemporaryFile()  # noqa: SIM115 - Closed by close().
        self._count = 0

    def add(self, name: str, chunks: Iterable[bytes], *, is_executable: bool = False) -> None:
        """Add a file, or a folder if ``name`` ends in "/"."""
        encoded, start = name.encode(), self._file.tell()
        self._file.write(bytes(30) + encoded)
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        checksum = size = packed = 0
        for chunk in chunks:
            checksum, size = zlib.crc32(chunk, checksum), size + len(chunk)
            packed += self._file.write(compressor.compress(chunk))
        packed += self._file.write(compressor.flush())
        format_fields = struct.pack("<5H", _VERSION, _UTF8_NAMES, _DEFLATED, 0, _FIRST_DAY)
        header = format_fields + struct.pack("<3I2H", checksum, packed, size, len(encoded), 0)
        self._file.seek(start)
        self._file.write(b"PK\3\4" + header)
        self._file.seek(0, 2)

        kind = stat.S_IFDIR if name.endswith("/") else stat.S_IFREG
        mode = kind | (0o755 if is_executable or kind == stat.S_IFDIR else 0o644)
        self._directory.write(struct.pack("<4sH", b"PK\1\2", _MADE_ON_UNIX | _VERSION) + header)
        self._directory.write(struct.pack("<3H2I", 0, 0, 0, mode << 16, start) + encoded)
        self._count += 1

    def finish(self) -> None:
        start, size, count = self._file.tell(), self._directory.tell(), self._count
        self._directory.seek(0)
        shutil.copyfileobj(self._directory, self._file)
        if count >= _MOST_PLAIN_ENTRIES:
            zip64_end = (b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, start)
            self._file.write(struct.pack("<4sQ2H2I4Q", *zip64_end))
            self._file.write(struct.pack("<4sIQI", b"PK\6\7", 0, start + size, 1))
            count = _MOST_PLAIN_ENTRIES
        self._file.write(struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, size, start, 0))

    def close(self) -> None:
        self._directory.close()
