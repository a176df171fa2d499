"""Writes what a watcher learns into its run's record, before anyone who waits hears of it."""

from datetime import UTC, datetime
from typing import Any

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore

# How old a running job's "last seen" may get.
_REWRITE_SECONDS = 60


class Recorder:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._store = RunStore()
        self._is_confirmed = watcher.status.is_confirmed
        self._written: object = None
        status = watcher.status
        if not (self._store.get(status) or self._store.confirm(status)):
            now = watcher.backend.clock.now()
            submitted_at = datetime.now(UTC) - (now - (status.started_at or now))
            self._store.add(
                RunRecord(
                    status=status, submitted_at=submitted_at, is_ephemeral=watcher.is_ephemeral
                )
            )
        record = self._store.get(status)
        self._was_stored = record is not None
        self.has_request = self._store.request(status) is not None
        self.is_settled = bool(record and record.is_settled)
        # A loss that an earlier kernel saw too is not waited out again.
        self.was_lost_before = bool(record and record.status.phase is Phase.LOST)
        self._was_lost = self.was_lost_before
        if record:
            watcher.recall(record)
        self.note_change()

    def note_change(self) -> None:
        watcher, status = self._watcher, self._watcher.status
        is_lost = status.phase is Phase.LOST
        if watcher.is_deleted or (status.is_saved_copy and not is_lost):
            return
        if status.is_confirmed and not self._is_confirmed:
            self._is_confirmed = True
            self._store.confirm(status)
        if self._was_lost and not is_lost:
            self.is_settled = self.was_lost_before = False
        self._was_lost = is_lost
        minute = loop_time() // _REWRITE_SECONDS
        state = status.phase, status.has_ended and status.reason, watcher.stops_at_start, minute
        if state != self._written:
            self._written = state
            known = {"diagnosis": watcher.diagnosis, "peaks": watcher.checkup.peaks}
            found = {name: value for name, value in known.items() if value}
            self.write(is_settled=self.is_settled, stops_at_start=watcher.stops_at_start, **found)

    def write(self, **changes: Any) -> None:
        self._store.update(self._watcher.status, **changes)

    def settle(self) -> None:
        self.is_settled = True
        if self._watcher.status.is_confirmed:
            self.write(is_settled=True, peaks=self._watcher.checkup.peaks)
        else:
            self._store.remove(self._watcher.status)

    @property
    def is_removed(self) -> bool:
        """Whether the job was deleted through another kernel."""
        return self._was_stored and self._store.get(self._watcher.status) is None
