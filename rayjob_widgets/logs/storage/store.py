"""Keeps followed logs on disk, so that they outlive the cluster and the kernel.

Each copy is a folder with ``output.log``, ``job.json`` and a lock. Only the lock's holder
writes; a second kernel on the same job starts a copy of its own.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.logs.storage.log_file import LogFile
from rayjob_widgets.logs.storage.record import Record
from rayjob_widgets.spec.quantities import parse_bytes
from rayjob_widgets.status import JobStatus, Phase, run_of

_DEFAULT_CAP = 2 * 1024**3
_LOG, _RECORD, _LOCK = "output.log", "job.json", "lock"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Copy:
    folder: Path
    record: Record
    size: int

    @property
    def is_complete(self) -> bool:
        return self.record.complete_size == self.size


class SavedLog:
    """An open copy of a job's log. Without a ``folder``, nothing is kept."""

    def __init__(self, record: Record, folder: Path | None, lock: BaseFileLock | None) -> None:
        self.record = record
        self._folder = folder
        self._lock = lock
        self.file = LogFile((folder / _LOG).open("r+b", buffering=0) if folder else None)

    @property
    def is_complete(self) -> bool:
        return self.record.complete_size == self.file.size

    def save(self, record: Record) -> None:
        self.record = record
        # LOST is our conclusion, not the cluster's word, so it is drawn anew each time.
        if self._folder and self._lock and record.status.phase is not Phase.LOST:
            # On a full disk the earlier record stays, and it still describes a prefix.
            with suppress(OSError):
                _write_record(self._folder, record)

    def close(self) -> None:
        self.file.close()
        if self._lock:
            self._lock.release()


class LogStore:
    def __init__(self) -> None:
        cache = os.environ.get("RAYJOB_WIDGETS_CACHE_DIR")
        self._root = Path(cache or platformdirs.user_cache_dir("rayjob-widgets")) / "logs"

    def find(self, address: str, job_id: str) -> Record | None:
        """The record of the latest run under this id."""
        copies = self._copies(_key(address, job_id))
        latest = max(copies, key=lambda c: (run_of(c.record.status), _worth(c)), default=None)
        return latest.record if latest else None

    def records(self) -> list[Record]:
        """Every copy's record. Of several for one run, the fullest comes last."""
        return [copy.record for copy in sorted(self._copies("*"), key=_worth)]

    def open(self, record: Record) -> SavedLog:
        """Open the fullest copy of this run's log, or a new one."""
        best = max(self._copies_of_run(record.status), key=_worth, default=None)
        try:
            if best and best.is_complete:
                return SavedLog(best.record, best.folder, _try_lock(best.folder))
            if best:
                record = replace(best.record, status=record.status, complete_size=None)
            if best and (lock := _try_lock(best.folder)):
                saved = SavedLog(record, best.folder, lock)
                saved.save(record)
                return saved
            return self._create(record, best)
        except OSError as error:
            _logger.warning("This log will not be kept in %s: %s", self._root, error.strerror)
            return SavedLog(Record(record.status, is_ephemeral=record.is_ephemeral), None, None)

    def forget(self, status: JobStatus) -> None:
        for copy in self._copies_of_run(status):
            shutil.rmtree(copy.folder, ignore_errors=True)

    def trim(self) -> None:
        """Remove the oldest copies that nobody has open, until the rest fit the cap."""
        usage = sorted(self._usage())
        excess = sum(size for _, size, _ in usage) - _cap()
        for _, size, folder in usage:
            if excess <= 0:
                return
            if lock := _try_lock(folder):
                shutil.rmtree(folder, ignore_errors=True)
                lock.release()
                excess -= size

    def _create(self, record: Record, seed: _Copy | None) -> SavedLog:
        key = _key(record.status.address, record.status.job_id)
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{key}-", dir=self._root))
        lock = _try_lock(folder)
        (folder / _LOG).touch(mode=0o600)
        if seed:
            shutil.copyfile(seed.folder / _LOG, folder / _LOG)
        _write_record(folder, record)
        return SavedLog(record, folder, lock)

    def _copies_of_run(self, status: JobStatus) -> list[_Copy]:
        copies = self._copies(_key(status.address, status.job_id))
        return [copy for copy in copies if run_of(copy.record.status) == run_of(status)]

    def _copies(self, key: str) -> Iterator[_Copy]:
        for folder in self._root.glob(f"{key}-*"):
            with suppress(OSError):
                text = (folder / _RECORD).read_text("utf-8", errors="replace")
                if record := Record.from_json(text):
                    yield _Copy(folder, record, (folder / _LOG).stat().st_size)

    def _usage(self) -> Iterator[tuple[float, int, Path]]:
        for folder in self._root.glob("*-*"):
            with suppress(OSError):
                log = (folder / _LOG).stat()
                # Even an empty copy takes a few blocks.
                yield log.st_mtime, log.st_size + 8192, folder


def _key(address: str, job_id: str) -> str:
    return hashlib.sha256(json.dumps([address, job_id]).encode()).hexdigest()[:24]


def _worth(copy: _Copy) -> tuple[bool, int]:
    return copy.is_complete, copy.size


def _cap() -> int:
    try:
        return parse_bytes(os.environ.get("RAYJOB_WIDGETS_CACHE_SIZE") or _DEFAULT_CAP, "size")
    except InvalidInputError as error:
        _logger.warning("RAYJOB_WIDGETS_CACHE_SIZE is ignored: %s", error)
        return _DEFAULT_CAP


def _try_lock(folder: Path) -> BaseFileLock | None:
    lock = FileLock(folder / _LOCK, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except OSError:
        return None
    return lock


def _write_record(folder: Path, record: Record) -> None:
    draft = folder / f"{_RECORD}.new"
    draft.touch(mode=0o600)
    draft.write_text(record.to_json(), "utf-8")
    draft.replace(folder / _RECORD)
