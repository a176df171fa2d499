"""An open copy of one run's log: a folder with ``output.log``, ``job.json`` and a lock.

Only the lock's holder writes. Another kernel reads what was there, keeps the rest in a
temporary file, and takes over if the holder goes.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock

from rayjob_widgets.logs.storage.log_file import LogFile, Segment
from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.logs.storage.record import LogRecord, write_record
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)

LOG, RECORD = "output.log", "job.json"


class SavedLog:
    """A log and its record. Without a ``folder``, nothing is saved."""

    def __init__(self, record: LogRecord, folder: Path | None) -> None:
        self.record = record
        self._folder = folder
        self._lock: BaseFileLock | None = None
        # While saving is held back, this has the record and the size to restore.
        self._before_hold: tuple[LogRecord, int] | None = None
        lock = try_lock(folder) if folder else None  # Lock first, so that the size cannot change.
        self.file = LogFile(_open(folder / LOG) if folder else None)
        self._take_over(lock)

    @property
    def is_complete(self) -> bool:
        return self.record.complete_size == self.file.size

    @property
    def is_held_back(self) -> bool:
        return self._before_hold is not None

    @property
    def segment(self) -> Segment:
        return Segment(self.file, self.record.segment_start)

    def save(self, record: LogRecord) -> None:
        self.record = record
        if self._folder is None or self.is_held_back:
            return
        with ignoring(OSError):  # The earlier record stays, and it still describes a prefix.
            if self._lock is None and self.file.size >= (self._folder / LOG).stat().st_size:
                self._take_over(try_lock(self._folder))
            if self.file.is_saving:
                write_record(self._folder / RECORD, record)

    def begin_segment(self, note: str) -> None:
        """Keep all that is there, and mirror the cluster's file anew below a marker."""
        self.file.append(marker(note).encode())
        self.save(replace(self.record, segment_start=self.file.size, was_read_before_stop=False))

    def hold_back(self) -> None:
        """Stop saving new output, until ``discard_held_back`` drops it."""
        self._before_hold = self._before_hold or (self.record, self.file.size)
        self.file.is_saving = False

    def discard_held_back(self) -> None:
        assert self._before_hold is not None
        (self.record, size), self._before_hold = self._before_hold, None
        self.file.truncate(min(size, self.file.size))
        self._take_over(self._lock)

    def close(self) -> None:
        self.save(self.record)
        self.file.close()
        if self._lock:
            self._lock.release()

    def _take_over(self, lock: BaseFileLock | None) -> None:
        if lock:
            self._lock = lock
            with ignoring(OSError):
                self.file.start_saving()


def try_lock(folder: Path) -> BaseFileLock | None:
    lock = FileLock(folder / "lock", timeout=0, mode=0o600, thread_local=False)
    try:
        folder.stat()  # The lock would bring back a folder that was removed.
        lock.acquire()
    except OSError as error:
        _logger.debug("A saved log could not be locked: %s", error)
        return None
    return lock


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("r+b", buffering=0)
    except OSError as error:
        _logger.debug("A saved log is opened read-only: %s", error)
        return path.open("rb", buffering=0)
