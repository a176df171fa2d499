"""Writes what a watcher learns into its run's record, before anyone who waits hears of it."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.errors import DiskError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord, StoredRequest
from rayjob_widgets.runs.store import RunStore, warn_not_recorded
from rayjob_widgets.stored_json import NewerFormatError

# How old a running job's "last seen" may get.
_REWRITE_SECONDS = 60
# The pauses before a failed write is repeated. Each change of the status repeats it too.
_RETRY_SECONDS = (1, 5, 30, 120, 600, 3000)


class Recorder:
    """What cannot be written stays due, so a disk that fails for a while loses nothing."""

    def __init__(self, watcher: Watcher, add_as_sent: Callable[[], None] | None = None) -> None:
        """``add_as_sent`` is the write from before the submit, if that has failed."""
        self._watcher, self._add_as_sent = watcher, add_as_sent
        self._store = RunStore()
        # The status that names the record, once that has been read or made.
        self._stored_as: JobState | None = None
        self._must_confirm = add_as_sent is not None
        self._written: object = None
        self._is_due = False
        self._request: StoredRequest | None = None
        self._retrying: asyncio.Task[None] | None = None
        self.has_request = self.is_settled = False
        # A loss that an earlier kernel saw too is not waited out again.
        self.was_lost_before = self._was_lost = False
        self.note_change()

    def note_change(self) -> None:
        if not self._try_to_record() and (self._retrying is None or self._retrying.done()):
            self._retrying = asyncio.create_task(self._retry())

    def note_request(self, request: StoredRequest) -> None:
        self._request, self._is_due = request, True
        self.note_change()

    def settle(self) -> None:
        self.is_settled = self._is_due = True
        self.note_change()

    @property
    def is_removed(self) -> bool:
        """Whether the job was deleted through another kernel."""
        return self._stored_as is not None and self._store.is_removed(self._stored_as)

    async def _retry(self) -> None:
        try:
            for pause in _RETRY_SECONDS:
                await asyncio.sleep(pause)
                if self._try_to_record():
                    return
        except asyncio.CancelledError:  # The kernel is ending.
            self._try_to_record()
            raise

    def _try_to_record(self) -> bool:
        """Returns whether there is no use in another try."""
        try:
            if not self._watcher.is_deleted:
                self._open()
                self._write()
        except DiskError as error:
            warn_not_recorded(error)
            return isinstance(error, NewerFormatError)
        return True

    def _open(self) -> None:
        """Find or make the record, and move it when the cluster confirms the submit."""
        watcher, store, status = self._watcher, self._store, self._watcher.status
        if self._stored_as is not None:
            if status.is_confirmed and not self._stored_as.is_confirmed:
                store.confirm(status)
                self._stored_as, self._is_due = status, True
            return
        if self._add_as_sent:
            self._add_as_sent()
            self._add_as_sent = None
        record = store.for_writing(status)
        # Meanwhile a listing may have made a record from the log, which has no request.
        self._must_confirm |= not (record and record.request)
        if self._must_confirm:
            store.confirm(status)
            record = store.for_writing(status)
        if record is None and status.is_saved_copy and not (status.trial or store.has_log(status)):
            self._stored_as = status  # It was deleted since its status was read, and stays so.
            return
        if record is None:
            now = watcher.backend.clock.now()
            submitted_at = datetime.now(UTC) - (now - (status.started_at or now))
            record = RunRecord(
                status=status, submitted_at=submitted_at, is_ephemeral=watcher.is_ephemeral
            )
            store.add(record)
        self._stored_as = status
        self.has_request = store.request(status) is not None
        self.is_settled |= record.is_settled
        self.was_lost_before = self._was_lost = record.status.phase is Phase.LOST
        watcher.recall(record)

    def _write(self) -> None:
        watcher, status = self._watcher, self._watcher.status
        is_lost = status.phase is Phase.LOST
        if is_lost or not status.is_saved_copy:
            if self._was_lost and not is_lost:
                self.is_settled = self.was_lost_before = False
            self._was_lost = is_lost
            minute = loop_time() // _REWRITE_SECONDS
            reason = status.has_ended and status.reason
            state = status.phase, reason, watcher.stops_at_start, minute
            self._is_due |= state != self._written
            self._written = state
        if self._is_due and self.is_settled and not status.is_confirmed:
            self._store.remove(status)
        elif self._is_due:
            known = {
                "diagnosis": watcher.diagnosis,
                "peaks": watcher.checkup.peaks,
                "request": self._request,
                "is_ephemeral": watcher.is_ephemeral,
            }
            self._store.update(
                status,
                is_settled=self.is_settled,
                stops_at_start=watcher.stops_at_start,
                **{name: value for name, value in known.items() if value},
            )
        self._is_due = False
