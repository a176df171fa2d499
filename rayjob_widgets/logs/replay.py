"""Extends a log from a source that always starts over, and makes each line ending LF."""

from collections.abc import AsyncIterator

from rayjob_widgets.logs.log_file import LogFile
from rayjob_widgets.logs.mirror import Read


class Replay:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._held = _length_with_lf_endings(file)

    async def read(self, chunks: AsyncIterator[bytes]) -> Read:
        read = Read()
        offset = 0
        async for chunk in chunks:
            new = chunk[max(0, self._held - offset) :]
            self._file.append(new)
            self._held += len(new)
            offset += len(chunk)
            read.added += len(new)
        read.reread, read.caught_up = offset - read.added, True
        return read


def _length_with_lf_endings(file: LogFile) -> int:
    pairs, last = 0, b""
    for chunk in file.chunks():
        pairs += (last + chunk).count(b"\r\n")
        last = chunk[-1:]
    return file.size - pairs
