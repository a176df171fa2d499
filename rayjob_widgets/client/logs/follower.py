"""Follows one job's log to disk for as long as anyone reads it."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client.logs import pace
from rayjob_widgets.client.logs.sources.chooser import SourceChooser
from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.tasks.signals import Pacer, Wakeup
from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.logs.storage.merging import Read
from rayjob_widgets.logs.storage.record import LogRecord
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.errors import DiskError, LogGoneError, NoListenerError, RayJobError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.tracing import ignoring

_UNMASKED = (
    "You may not read this job's Secret, so its secrets are not masked, and the log is not saved."
)
_SHORTER = "The cluster's copy has become shorter than ours."
_REMOVED = "Its cluster was removed before all of it was read."
_SHORT_READS_TO_GIVE_UP = 3
_SECRET_RETRY_SECONDS = 5
_TRIMS_PER_CAP = 20


class Reader:
    """One consumer's place in the log."""

    def __init__(self, follower: "Follower", watcher: Watcher, interest: Interest) -> None:
        self.follower = follower
        self._watcher, self._interest = watcher, interest
        self._watching = ExitStack()
        self._watching.enter_context(watcher.watched(interest))
        self.is_standing_by = False
        self.offset = 0
        self.is_looking = True
        # Set when bytes that were already read have been replaced.
        self.was_rewound = False
        self.wakeup = Wakeup()

    @property
    def backlog(self) -> int:
        return self.follower.file.size - self.offset

    def look(self, is_looking: bool) -> None:
        if is_looking and not self.is_looking:
            self.follower.hurry()
        self.is_looking = is_looking

    def stand_by(self, is_standing_by: bool) -> None:
        """Slows the polling down while the reader's page is hidden."""
        if is_standing_by != self.is_standing_by:
            self.is_standing_by = is_standing_by
            self.close()
            interest = Interest.BACKGROUND if is_standing_by else self._interest
            self._watching.enter_context(self._watcher.watched(interest))
            if not is_standing_by:
                self.follower.hurry()

    def close(self) -> None:
        self._watching.close()

    def read(self, limit: int) -> bytes:
        data = self.follower.file.read(self.offset, limit)
        self.offset += len(data)
        return data


class Follower:
    def __init__(self, watcher: Watcher, pacer: Pacer, *, wants_preview: bool) -> None:
        self._watcher, self._pacer = watcher, pacer
        self._store = LogStore()
        record = LogRecord(watcher.status, is_ephemeral=watcher.is_ephemeral)
        self._saved = self._store.open(record, is_new=watcher.was_submitted_here)
        self._sources = SourceChooser(
            LogSink(watcher, self._saved, pacer, self._on_data, self._on_rewind, self._on_metrics)
        )
        self._wakeup = Wakeup()
        self._phase = watcher.status.phase
        self._grew_at = self._failing_since = loop_time()
        self._is_hurried = False
        self._short_reads = 0
        self.file = self._saved.file
        self._trimmed_size = self.file.size
        self.readers: list[Reader] = []
        # The log is resumed if it ended with a gap or without masks, and that cause goes away.
        self.is_over = self.was_saved = self._saved.is_complete
        # Why the end of the log is missing, if it is.
        self.gap: str | None = None
        # Why the last request failed, and how many in a row brought nothing.
        self.problem: RayJobError | None = None
        self.failures = 0
        # How many requests have begun, and which was the last to reach the log's end.
        self.requests = self.current_as_of = 0
        self.reread_bytes = 0
        # The size of the run's spool of metrics, as its runner last gave it.
        self.metric_bytes = 0
        # The log's end, while the bytes before it are on their way.
        self.preview = b""
        self._task = asyncio.create_task(self._run(wants_preview and not self.file.size))

    @property
    def is_streaming(self) -> bool:
        return self._sources.source.is_streaming

    @property
    def is_masked(self) -> bool:
        return not self._saved.is_held_back

    @property
    def has_failed_to_save(self) -> bool:
        return self._saved.has_failed

    @property
    def is_worth_keeping(self) -> bool:
        return self.is_masked and self.file.size <= self._store.cap

    @property
    def notes(self) -> list[str]:
        """What is unusual about where the log comes from."""
        unmasked = None if self.is_masked else _UNMASKED
        return list(filter(None, [self._sources.source.note, unmasked]))

    def hurry(self) -> None:
        """Make the next request as soon as the rate limit allows."""
        self._is_hurried = True
        self.is_over &= self._is_sealed
        self._wakeup.set()

    def note_read_before_stop(self) -> None:
        self._saved.save(replace(self._saved.record, was_read_before_stop=True))

    def close(self) -> None:
        self._task.cancel()
        self._sources.close()
        self._saved.close()
        if self._watcher.is_deleted:
            with ignoring(DiskError):  # The deletion itself reports that.
                self._store.forget(self._watcher.status)
        elif self.file.size != self._trimmed_size or self.file.size > self._store.cap:
            self._trim()

    @property
    def _is_sealed(self) -> bool:
        return self._saved.is_complete and not self._saved.is_held_back

    async def _run(self, wants_preview: bool) -> None:
        with self._watcher.changed.listening(self._on_status):
            while not self._is_sealed:
                if self.is_over:
                    await self._wait_to_resume()
                await self._pacer.turn()
                began, self._is_hurried = loop_time(), False
                self.requests += 1
                try:
                    if wants_preview and self._has_log:
                        wants_preview = False
                        await self._show_preview()
                    pause = await self._advance()
                except Exception as error:
                    pause = self._note_failure(explained(error))
                self._wake_readers()
                await self._wait_for_next_read(began, pause)

    @property
    def _has_log(self) -> bool:
        return self._watcher.backend.logs.exists(self._watcher.status)

    async def _show_preview(self) -> None:
        with ignoring(RayJobError):  # The read that follows will deal with it.
            self.preview = await self._sources.preview()
        self._wake_readers()

    async def _advance(self) -> float:
        """Make one request, and return the seconds from its start until the next is due."""
        status = self._watcher.status
        if not self._has_log:
            await self._sources.read_last_lines()
        read = await self._sources.read() if self._has_log else self._read_nothing()
        self.problem, self.failures = None, 0
        self.reread_bytes += read.reread
        self._short_reads = self._short_reads + 1 if read.is_short else 0
        if self._has_log:
            self.gap = _SHORTER if read.is_short else None
        if read.caught_up:
            self.current_as_of, self.preview = self.requests, b""
            if status.phase is Phase.RUNNING and self._has_log:
                self._watcher.checkup.note_log(self.file.size, self.file.read)
            # Trim only now, or a log that is too large to keep would evict others as it arrives.
            if self.file.size > self._trimmed_size + self._store.cap / _TRIMS_PER_CAP:
                self._trim()
        if status.has_ended and self._short_reads >= _SHORT_READS_TO_GIVE_UP:
            self.file.append(marker(gap_note(_SHORTER, self.file.size)).encode())
            self.gap, read.is_complete = None, True
        if read.is_complete:
            size = self.file.size
            self._saved.save(replace(self._saved.record, status=status, complete_size=size))
        is_lost = status.phase is Phase.LOST and read.caught_up
        if is_lost:
            self.gap = self.gap or status.reason
        self.is_over = read.is_complete or is_lost or (status.has_ended and not self._has_log)
        if status.has_ended:
            return pace.BUSY_SECONDS
        is_busy = not read.caught_up or loop_time() < self._grew_at + pace.QUIET_AFTER_SECONDS
        return pace.after_read(read, self._saved.segment, is_busy=is_busy)

    def _read_nothing(self) -> Read:
        """The job has no log yet, or a RayJob's has gone with its cluster."""
        record, status = self._saved.record, self._watcher.status
        was_cut = record.attempt and not record.was_read_before_stop
        self.gap = _REMOVED if was_cut else status.connection_error
        return Read(caught_up=True, is_complete=status.has_ended and not self.gap)

    def _note_failure(self, error: RayJobError) -> float:
        watcher = self._watcher
        if not self.failures:
            self._failing_since = loop_time()
        self.problem = error
        self.failures += 1
        is_gone = isinstance(error, LogGoneError) or (
            watcher.is_ephemeral and isinstance(error, NoListenerError)
        )
        is_lost = watcher.status.phase is Phase.LOST or watcher.is_deleted
        if is_lost or (watcher.status.has_ended and is_gone):
            self.gap = str(error) if isinstance(error, LogGoneError) else "The cluster is gone."
            self.is_over, self.problem, self.failures, self.preview = True, None, 0, b""
        return pace.after_failure(loop_time() - self._failing_since)

    async def _wait_for_next_read(self, began: float, pause: float) -> None:
        while not self.is_over:
            present = [reader for reader in self.readers if not reader.is_standing_by]
            is_watched = any(reader.is_looking for reader in present)
            least = pace.BUSY_SECONDS if is_watched else pace.QUIET_SECONDS
            if not (present or self._watcher.status.phase.is_final):
                least = pace.STANDBY_SECONDS
            left = began + (least if self._is_hurried else max(least, pause)) - loop_time()
            if left <= 0:
                return
            await self._wakeup.wait(left)

    async def _wait_to_resume(self) -> None:
        while self.is_over:
            is_unmasked, watcher = self._saved.is_held_back, self._watcher
            await self._wakeup.wait(_SECRET_RETRY_SECONDS if is_unmasked else None)
            with ignoring(RayJobError):
                if is_unmasked and await watcher.backend.logs.secrets(watcher.status) is not None:
                    self.is_over = False

    def _on_status(self) -> None:
        if self._phase is not (phase := self._watcher.status.phase):
            self._phase, self._grew_at = phase, loop_time()
            self.hurry()

    def _on_data(self) -> None:
        self._grew_at, self.failures = loop_time(), 0
        if self._saved.record.was_read_before_stop:
            self._saved.save(replace(self._saved.record, was_read_before_stop=False))
        self._wake_readers()

    def _on_rewind(self, offset: int) -> None:
        for reader in self.readers:
            if reader.offset > offset:
                reader.offset, reader.was_rewound = offset, True

    def _on_metrics(self, size: int) -> None:
        if size != self.metric_bytes:
            self.metric_bytes = size
            self._wake_readers()

    def _trim(self) -> None:
        self._trimmed_size = self.file.size
        if self._store.is_trim_due(self.file.size):
            asyncio.get_running_loop().run_in_executor(None, self._store.trim)

    def _wake_readers(self) -> None:
        for reader in self.readers:
            reader.wakeup.set()


def gap_note(cause: str, size: int) -> str:
    """``size`` is that of what was read of the log."""
    return f"{'The end of this log may be missing' if size else 'This log was not read'}. {cause}"
