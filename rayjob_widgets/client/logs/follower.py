"""Follows a job's log to disk for as long as anyone reads it, at a pace that is gentle."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from rayjob_widgets.client.logs.source import LogSource
from rayjob_widgets.client.signals import Pacer, Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import LogGoneError, NoListenerError, RayJobError, explained
from rayjob_widgets.logs.storage.mirror import Read
from rayjob_widgets.logs.storage.record import Record
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.status import Phase

# In seconds.
_BUSY_INTERVAL = 0.105
_QUIET_INTERVAL = 1.0
_QUIET_AFTER = 2.0
_LONGEST_RETRY = 5.0
_RECORD_INTERVAL = 10.0
# Bytes a second that we may spend on reading again what we already hold.
_REREAD_RATE = 4_000_000

_pacer = Pacer(per_second=20)
_followers: dict[Watcher, "Follower"] = {}


@contextmanager
def follow(watcher: Watcher, *, wants_preview: bool = False) -> Iterator["Reader"]:
    if watcher not in _followers:
        _followers[watcher] = Follower(watcher, wants_preview)
    follower = _followers[watcher]
    reader = Reader(follower)
    follower.readers.append(reader)
    try:
        yield reader
    finally:
        follower.readers.remove(reader)
        if not follower.readers:
            _followers.pop(watcher).close()


class Reader:
    """One consumer's place in the log."""

    def __init__(self, follower: "Follower") -> None:
        self.follower = follower
        self.offset = 0
        self.is_looking = True
        # Set when bytes that were already read turned out to be misplaced.
        self.was_rewound = False
        self.wakeup = Wakeup()

    @property
    def backlog(self) -> int:
        return self.follower.file.size - self.offset

    def look(self, is_looking: bool) -> None:
        if is_looking and not self.is_looking:
            self.follower.hurry()
        self.is_looking = is_looking

    def read(self, limit: int) -> bytes:
        data = self.follower.file.read(self.offset, limit)
        self.offset += len(data)
        return data


class Follower:
    def __init__(self, watcher: Watcher, wants_preview: bool) -> None:
        self._watcher = watcher
        self._store = LogStore()
        self._saved = self._store.open(Record(watcher.status, is_ephemeral=watcher.is_ephemeral))
        self._wakeup = Wakeup()
        self._grew_at = time.monotonic()
        self._recorded_at = time.monotonic()
        self._is_hurried = False
        self.file = self._saved.file
        self.source = LogSource(watcher, self._saved, self._on_data, self._on_rewind)
        self.readers: list[Reader] = []
        self.is_over = self.was_saved = self._saved.is_complete
        # Why the end of the log is missing, once it is over.
        self.gap: str | None = None
        # Why the last request failed, and how many in a row brought nothing.
        self.problem: RayJobError | None = None
        self.failures = 0
        # When the last request that reached the log's end began.
        self.current_as_of = 0.0
        # The log's end, while the bytes before it are on their way.
        self.preview = b""
        self._task = asyncio.create_task(self._run(wants_preview and not self.file.size))

    def hurry(self) -> None:
        """Make the next request as soon as the rate limit allows."""
        self._is_hurried = True
        self._wakeup.set()

    def close(self) -> None:
        self._task.cancel()
        self._saved.close()
        if self._watcher.is_deleted:
            self._store.forget(self._watcher.status)

    async def _run(self, wants_preview: bool) -> None:
        with self._watcher.polling(), self._watcher.changed.listening(self._on_status):
            while not self.is_over:
                await _pacer.turn(self._watcher.status.address)
                began, self._is_hurried = time.monotonic(), False
                try:
                    if wants_preview and self._watcher.backend.has_log(self._watcher.status):
                        wants_preview = False
                        with suppress(RayJobError):  # The read that follows will deal with it.
                            self.preview = await self.source.preview()
                        self._wake_readers()
                    interval = await self._advance(began)
                except Exception as error:
                    interval = self._note_failure(explained(error))
                self._wake_readers()
                await self._rest(began, interval)
        await asyncio.to_thread(self._store.trim)

    async def _advance(self, began: float) -> float:
        """Make one request, and say how long after its start the next one is due."""
        status = self._watcher.status
        has_log = self._watcher.backend.has_log(status)
        read = await self.source.read() if has_log else Read(caught_up=True)
        self.problem, self.failures = None, 0
        if read.caught_up:
            self.current_as_of, self.preview = began, b""
        if self.source.is_complete or (status.phase.is_final and not has_log):
            self.is_over = True
            record = replace(self._saved.record, status=status, complete_size=self.file.size)
            self._saved.save(record)
        is_busy = status.phase.is_final or not read.caught_up
        is_busy = is_busy or time.monotonic() < self._grew_at + _QUIET_AFTER
        interval = _BUSY_INTERVAL if is_busy else _QUIET_INTERVAL
        if status.phase.is_final:
            return interval
        return max(interval, min((read.reread - 4 * read.added) / _REREAD_RATE, 60))

    def _note_failure(self, error: RayJobError) -> float:
        self.problem = error
        self.failures += 1
        phase = self._watcher.status.phase
        is_gone = isinstance(error, LogGoneError) or (
            self._watcher.is_ephemeral and isinstance(error, NoListenerError)
        )
        if phase is Phase.LOST or self._watcher.is_deleted or (phase.is_final and is_gone):
            self.gap = str(error) if isinstance(error, LogGoneError) else "The cluster is gone."
            self.is_over, self.problem, self.failures, self.preview = True, None, 0, b""
            return 0
        return min(_BUSY_INTERVAL * 2 ** min(self.failures - 1, 10), _LONGEST_RETRY)

    async def _rest(self, began: float, interval: float) -> None:
        while not self.is_over:
            is_watched = any(reader.is_looking for reader in self.readers)
            least = _BUSY_INTERVAL if is_watched else _QUIET_INTERVAL
            left = began + (least if self._is_hurried else max(least, interval)) - time.monotonic()
            if left <= 0:
                return
            await self._wakeup.wait(left)

    def _on_status(self) -> None:
        status, now = self._watcher.status, time.monotonic()
        is_new_phase = status.phase is not self._saved.record.status.phase
        if is_new_phase:
            self._grew_at = now
            self.hurry()
        is_due = is_new_phase or now > self._recorded_at + _RECORD_INTERVAL
        if is_due and not self._task.cancelling():
            self._saved.save(replace(self._saved.record, status=status))
            self._recorded_at = now

    def _on_data(self) -> None:
        self._grew_at, self.failures = time.monotonic(), 0
        self._wake_readers()

    def _on_rewind(self, offset: int) -> None:
        for reader in self.readers:
            if reader.offset > offset:
                reader.offset, reader.was_rewound = offset, True

    def _wake_readers(self) -> None:
        for reader in self.readers:
            reader.wakeup.set()
