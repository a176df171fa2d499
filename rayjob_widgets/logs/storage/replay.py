"""Extends a log from sources that cannot resume, but restart at the top or at any point."""

from collections.abc import AsyncIterator

from rayjob_widgets.logs.storage.log_file import Segment
from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.logs.storage.merging import Read, first_difference

_OVERLAP_BYTES = 512
_MAX_SPLICED_BYTES = 64 * 1024**2
_MAX_CANDIDATES = 50


class Replay:
    """Reads a source that restarts at the top. Unless ``is_exact``, its line endings are LF."""

    def __init__(self, file: Segment, *, is_exact: bool = False) -> None:
        self._file = file
        self._held = file.size if is_exact else _length_with_lf_endings(file)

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
        read.is_short = offset < self._held
        return read


def begins_alike(file: Segment, head: bytes) -> bool:
    """Whether a source that starts with ``head`` has our log, whatever its line endings."""
    ours, theirs = (data.translate(None, b"\r\n") for data in (file.read(0, len(head)), head))
    return first_difference(ours, theirs) is None


async def splice(file: Segment, chunks: AsyncIterator[bytes]) -> Read:
    """Append what follows the overlap with ``file``, from a source that has lost its start."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        del data[:-_MAX_SPLICED_BYTES]
    held = file.tail(_MAX_SPLICED_BYTES)
    overlap = len(data) if data in held else _overlap(held, data)
    if data and not overlap:
        file.append(marker("Output is missing here: Kubernetes kept only the end.").encode())
    file.append(bytes(data[overlap:]))
    return Read(caught_up=True, added=len(data) - overlap, reread=overlap)


async def with_lf_endings(
    chunks: AsyncIterator[bytes], *, keeps_lone_returns: bool
) -> AsyncIterator[bytes]:
    held = b""
    async for chunk in chunks:
        data = (held + chunk).replace(b"\r\n", b"\n")
        held = b"\r" if data.endswith(b"\r") else b""
        data = data[: len(data) - len(held)]
        yield data if keeps_lone_returns else data.replace(b"\r", b"\n")


def has_crlf(file: Segment) -> bool:
    return _length_with_lf_endings(file) != file.size


def _overlap(held: bytes, data: bytearray) -> int:
    """The length of the longest start of ``data`` with which ``held`` ends."""
    start, at = data[:_OVERLAP_BYTES], max(len(held) - len(data), 0) - 1
    for _ in range(_MAX_CANDIDATES):
        if (at := held.find(start, at + 1)) < 0:
            break
        if data.startswith(held[at:]):
            return len(held) - at
    short = range(min(len(start), len(held)), 0, -1)
    return next((size for size in short if size > 32 and held.endswith(data[:size])), 0)


def _length_with_lf_endings(file: Segment) -> int:
    pairs, last = 0, b""
    for chunk in file.chunks():
        pairs += (last + chunk).count(b"\r\n")
        last = chunk[-1:]
    return file.size - pairs
