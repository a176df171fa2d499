"""Copies a growing remote file whose server can only send its last N lines.

The answer carries no offset. So we look for its first bytes in what we hold, accept the
place only if it is the only one, check the whole overlap, and append the rest. A block that
repeats unseen can fool that, which an audit finds and a whole read corrects.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from rayjob_widgets.logs.storage.log_file import Segment
from rayjob_widgets.logs.storage.merging import Read, first_difference, peek
from rayjob_widgets.logs.storage.window import Tuning, Window, line_count

# Opens the last N lines of the remote file, or all of it for None.
Fetch = Callable[[int | None], AbstractAsyncContextManager[AsyncIterator[bytes]]]


class Mirror:
    def __init__(
        self,
        file: Segment,
        fetch: Fetch,
        on_rewind: Callable[[int], None],
        tuning: Tuning | None = None,
    ) -> None:
        """``on_rewind`` is called with the offset from which a whole read corrected the file."""
        self._file = file
        self._fetch = fetch
        self._on_rewind = on_rewind
        self._tuning = tuning or Tuning()
        self._window = Window(file, self._tuning)
        self._must_read_whole = False
        # The bytes up to this offset are verified, and are never truncated.
        self.trusted_size = min(file.size, self._tuning.read_whole_below)
        # Whether the last read compared every byte.
        self.is_verified = False

    async def read(self, *, whole: bool = False) -> Read:
        """Make one request. Call again until the result has ``caught_up``."""
        self.is_verified = False
        if whole or self._must_read_whole or self._file.size < self._tuning.read_whole_below:
            read = await self._read_whole()
        elif expected := self._window.probe():
            read = await self._probe(expected)
        else:
            read = await self._read_window()
        self._window.note_quiet(read.caught_up and not read.added)
        return read

    async def audit(self) -> None:
        """Compare what we hold now with the remote file. It may run beside ``read``."""
        offset, end = 0, self._file.size
        async with self._fetch(None) as chunks:
            async for chunk in chunks:
                if first_difference(self._file.read(offset, len(chunk)), chunk) is not None:
                    break
                if (offset := offset + len(chunk)) >= end:
                    self.trusted_size = max(self.trusted_size, min(end, self._file.size))
                    return
        self._must_read_whole = True

    async def _read_whole(self) -> Read:
        read, self._must_read_whole = Read(), False
        async with self._fetch(None) as chunks:
            await self._merge(0, chunks, read, is_whole=True)
        self.is_verified = read.caught_up
        if not (read.caught_up or read.has_restarted):
            read.caught_up = read.is_short = self._must_read_whole = True
            self.trusted_size = self._file.size
        return read

    async def _probe(self, expected: bytes) -> Read:
        async with self._fetch(line_count(expected)) as chunks:
            answer, _ = await peek(chunks, len(expected) + 1)
        return Read(caught_up=answer == expected, reread=len(answer))

    async def _read_window(self) -> Read:
        read = Read()
        async with self._fetch(self._window.lines) as answer:
            head, chunks = await peek(answer, self._tuning.fingerprint)
            places = await self._locate(head)
            if len(places) != 1:
                is_all_of_it = len(head) == self._tuning.fingerprint and (
                    0 in places or head == self._file.read(0, len(head))
                )
                self._must_read_whole |= is_all_of_it or not self._window.widen()
                return read
            try:
                await self._merge(places[0], chunks, read, is_whole=False)
            except Exception:
                self._window.note_cut(has_added=bool(read.added))
                raise
        self._must_read_whole |= not read.caught_up
        self._window.note_hit(read.added_lines)
        return read

    async def _locate(self, fingerprint: bytes) -> list[int]:
        """Find up to two lines within the window that start with ``fingerprint``."""
        if len(fingerprint) < self._tuning.fingerprint:
            return []
        needle = b"\n" + fingerprint
        places: list[int] = []
        end, lines = self._file.size, 0
        while end > 0 and lines <= self._window.lines and len(places) < 2:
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
        self, offset: int, chunks: AsyncIterator[bytes], read: Read, *, is_whole: bool
    ) -> None:
        async for chunk in chunks:
            held = self._file.read(offset, len(chunk))
            if (same := first_difference(held, chunk)) is not None:
                read.has_restarted = is_whole and offset + same < self.trusted_size
                if read.has_restarted or not is_whole:
                    return
                held = held[:same]
                self._file.truncate(offset + same)
                self._on_rewind(self._file.size)
            if new := chunk[len(held) :]:
                self._file.append(new)
                read.added += len(new)
                # Only a window needs the count.
                read.added_lines += 0 if is_whole else new.count(b"\n")
            read.reread += len(held)
            offset += len(chunk)
            if is_whole:
                self.trusted_size = max(self.trusted_size, offset)
        read.caught_up = offset == self._file.size
