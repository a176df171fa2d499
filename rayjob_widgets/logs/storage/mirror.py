"""Copies a growing remote file whose server can only send its last N lines.

The answer carries no offset. So we look for its first bytes in what we hold, accept the
place only if it is the only one, check the whole overlap, and append the rest.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from rayjob_widgets.logs.storage.log_file import Segment

# Opens the last N lines of the remote file, or all of it for None.
Fetch = Callable[[int | None], AbstractAsyncContextManager[AsyncIterator[bytes]]]

_MAX_WINDOW = 2**30


@dataclass(frozen=True)
class Tuning:
    """Sizes in bytes, and ``least_window`` in lines. Tests shrink them."""

    read_whole_below: int = 64 * 1024
    fingerprint: int = 512
    search_step: int = 1024**2
    least_window: int = 64


@dataclass
class Read:
    """What one request did."""

    caught_up: bool = False
    added: int = 0
    added_lines: int = 0
    reread: int = 0


class Mirror:
    def __init__(
        self,
        file: Segment,
        fetch: Fetch,
        on_rewind: Callable[[int], None],
        tuning: Tuning | None = None,
    ) -> None:
        """``on_rewind`` hears the offset from which a whole read had to correct the file."""
        self._file = file
        self._fetch = fetch
        self._on_rewind = on_rewind
        self._tuning = tuning or Tuning()
        self._window = self._tuning.least_window
        # Bounds on a window that starts inside our file, and near enough to its end.
        self._too_narrow = 0
        self._too_wide: int | None = None
        self._must_read_whole = False
        # Whether the last read compared every byte. A window can be fooled by a repeat.
        self.is_verified = False

    async def read(self, *, whole: bool = False) -> Read:
        """Make one request. Call again until the result has ``caught_up``."""
        read = Read()
        if whole or self._must_read_whole or self._file.size < self._tuning.read_whole_below:
            self._must_read_whole = False
            async with self._fetch(None) as chunks:
                await self._merge(0, chunks, read, may_correct=True)
            self.is_verified = read.caught_up
        else:
            self.is_verified = False
            await self._read_window(read)
        return read

    async def _read_window(self, read: Read) -> None:
        async with self._fetch(self._window) as chunks:
            head = await _take(chunks, self._tuning.fingerprint)
            places = await self._locate(head[: self._tuning.fingerprint])
            if len(places) != 1:
                self._widen(is_at_file_start=0 in places or self._starts_with(head))
                return
            try:
                await self._merge(places[0], _chain(head, chunks), read, may_correct=False)
            except Exception:
                self._aim_after_cut(read)
                raise
        self._must_read_whole = not read.caught_up
        self._too_narrow, self._too_wide = 0, None
        # Shrink slowly: the window may be wide to reach back over repeating lines.
        expected = 2 * read.added_lines + self._tuning.least_window
        self._window = min(max(expected, self._window * 3 // 4), _MAX_WINDOW)

    def _widen(self, is_at_file_start: bool) -> None:
        self._too_narrow = self._window
        if is_at_file_start or self._window >= _MAX_WINDOW:
            self._must_read_whole = True
            self._window = (
                self._tuning.least_window if self._window >= _MAX_WINDOW else self._window
            )
        elif self._too_wide is not None and self._too_wide > self._window + 1:
            self._window = (self._window + self._too_wide) // 2
        else:
            self._too_wide = None
            self._window = min(self._window * 4, _MAX_WINDOW)

    def _aim_after_cut(self, read: Read) -> None:
        """A link that cuts long answers must not spend each of them on bytes that we hold."""
        if read.added:
            self._too_narrow, self._too_wide = 0, self._window
        else:
            self._too_wide = self._window
            self._window = max((self._too_narrow + self._window) // 2, self._tuning.least_window)

    def _starts_with(self, head: bytes) -> bool:
        size = self._tuning.fingerprint
        return len(head) >= size and self._file.read(0, size) == head[:size]

    async def _locate(self, fingerprint: bytes) -> list[int]:
        """Find up to two line starts where ``fingerprint`` stands, within the window's reach."""
        if len(fingerprint) < self._tuning.fingerprint:
            return []
        needle = b"\n" + fingerprint
        places: list[int] = []
        end, lines = self._file.size, 0
        while end > 0 and lines <= self._window and len(places) < 2:
            start = max(0, end - self._tuning.search_step)
            block = self._file.read(start, end - start + len(fingerprint))
            lines += block.count(b"\n", 0, end - start)
            if start == 0 and block.startswith(fingerprint):
                places.append(0)
            at = -1
            while len(places) < 2 and (at := block.find(needle, at + 1)) >= 0:
                places.append(start + at + 1)
            end = start
            await asyncio.sleep(0)
        return places

    async def _merge(
        self, offset: int, chunks: AsyncIterator[bytes], read: Read, *, may_correct: bool
    ) -> None:
        async for chunk in chunks:
            held = self._file.read(offset, len(chunk))
            if not chunk.startswith(held):
                if not may_correct:
                    return
                held = held[: next(at for at, byte in enumerate(held) if byte != chunk[at])]
                self._file.truncate(offset + len(held))
                self._on_rewind(self._file.size)
            if new := chunk[len(held) :]:
                self._file.append(new)
                read.added += len(new)
                read.added_lines += new.count(b"\n")
            read.reread += len(held)
            offset += len(chunk)
        read.caught_up = offset == self._file.size


async def _take(chunks: AsyncIterator[bytes], size: int) -> bytes:
    head = b""
    while len(head) < size and (chunk := await anext(chunks, None)) is not None:
        head += chunk
    return head


async def _chain(head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield head
    async for chunk in rest:
        yield chunk
