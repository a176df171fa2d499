"""An open copy of one run's log: a folder with ``output.log``, ``job.json`` and a lock.

Only the lock's holder writes. Another kernel reads what was there, keeps the rest in a
temporary file, and takes over if the holder goes.
"""

import errno
import logging
from dataclasses import replace
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock, Timeout

from rayjob_widgets.logs.storage.log_file import LogFile, Segment
from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.logs.storage.record import LogRecord, read_record, write_record
from rayjob_widgets.stored_json import StoredFileError, warn_once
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
        # Whether the disk lacks some of it, and no other kernel is saving it.
        self.has_failed = folder is None
        with ignoring(OSError):  # Lock first, so that the size cannot change.
            self._lock = try_lock(folder) if folder else None
        self.file = LogFile(_open(folder / LOG) if folder else None)
        self._was_complete = self.is_complete
        self._start_saving()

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
        is_last = record.complete_size is not None
        try:
            self._write(self._folder, tries_again=is_last)
            self.has_failed = self._lock is not None and not self.file.is_saving
        except (OSError, StoredFileError) as error:
            # The earlier record stays, and it still describes a prefix.
            self.has_failed = True
            _logger.debug("A saved log was not written: %s", error)
            was_deleted = isinstance(error, FileNotFoundError)
            if is_last and not (self._was_complete or was_deleted):
                warn_not_saved(self._folder.parent, error)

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
        self._start_saving()

    def close(self) -> None:
        self.save(self.record)
        self.file.close()
        if self._lock:
            self._lock.release()

    def _start_saving(self) -> None:
        if self._lock:
            with ignoring(OSError):  # The last save tries again.
                self.file.start_saving()

    def _write(self, folder: Path, *, tries_again: bool) -> None:
        if self._lock is None and self.file.size >= (folder / LOG).stat().st_size:
            read_record(folder / RECORD)  # The last holder may have been of a later release.
            self._lock, tries_again = try_lock(folder), True
        if self._lock and tries_again and not self.file.is_saving:
            self.file.start_saving()
        if self.file.is_saving:
            write_record(folder / RECORD, self.record)


def try_lock(folder: Path) -> BaseFileLock | None:
    """Returns None if another holds it. Raises ``OSError``."""
    lock = FileLock(folder / "lock", timeout=0, mode=0o600, thread_local=False)
    folder.stat()  # The lock would bring back a folder that was removed.
    with ignoring(Timeout):
        lock.acquire()
        return lock
    return None


def warn_not_saved(root: Path, error: OSError | StoredFileError) -> None:
    cause = f"{error.strerror or error}." if isinstance(error, OSError) else error
    warn_once(
        _logger,
        f"A log will not be kept in {root}: {cause} "
        "If that lasts, point RAYJOB_WIDGETS_CACHE_DIR at another folder.",
    )


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("r+b", buffering=0)
    except OSError as error:
        if error.errno not in {errno.EROFS, errno.EACCES, errno.EPERM}:
            raise
        _logger.debug("A saved log is opened read-only: %s", error)
        return path.open("rb", buffering=0)
