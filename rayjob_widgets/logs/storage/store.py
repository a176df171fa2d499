"""Keeps followed logs on disk, up to a cap, so that they outlive the cluster and the kernel."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rayjob_widgets.formatting import format_size
from rayjob_widgets.logs.storage.record import LogRecord, read_record, write_record
from rayjob_widgets.logs.storage.saved_log import LOG, RECORD, SavedLog, try_lock
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.spec.quantities import parse_bytes
from rayjob_widgets.stored_json import job_digest
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import cache_folder

_DEFAULT_CAP = 2 * 1024**3
# Even an empty copy takes a few blocks.
_OVERHEAD_BYTES = 8192
# Shares of the cap: what a trim frees beyond it, and the most that is written between two trims.
_SLACK, _UNCHECKED = 0.01, 0.05

# By folder and cap: how many bytes this process may write before it must look at all copies again.
_room: dict[tuple[Path, int], float] = {}

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Copy:
    folder: Path
    record: LogRecord
    size: int

    @property
    def is_complete(self) -> bool:
        return self.record.complete_size == self.size

    @property
    def completeness(self) -> tuple[bool, int]:
        return self.is_complete, self.size


class LogStore:
    def __init__(self) -> None:
        self._root = cache_folder() / "logs"
        self.cap = _parsed_cap(os.environ.get("RAYJOB_WIDGETS_CACHE_SIZE"))

    def records(self, digest: str = "*") -> list[LogRecord]:
        """Returns the records of one ``job_digest``, or all. A run's fullest copy comes last."""
        return [
            copy.record for copy in sorted(self._copies(digest), key=lambda copy: copy.completeness)
        ]

    def open(self, record: LogRecord) -> SavedLog:
        """Open the fullest copy of this run's log, or a new one."""
        best = max(self._copies_of(record.status), key=lambda copy: copy.completeness, default=None)
        try:
            if best is None:
                return SavedLog(record, self._create(record))
            return SavedLog(best.record, best.folder)
        except OSError as error:
            _warn_once(f"Logs will not be kept in {self._root}: {error.strerror}.")
            return SavedLog(record, None)

    def forget(self, status: JobState) -> None:
        for copy in self._copies_of(status):
            shutil.rmtree(copy.folder, ignore_errors=True)

    def is_trim_due(self, written: int) -> bool:
        """Counts a copy of this size. A trim for each would make a sweep's logs quadratic."""
        room = _room.get(key := (self._root, self.cap), 0) - written - _OVERHEAD_BYTES
        _room[key] = room if room > 0 else self.cap * _SLACK
        return room <= 0

    def trim(self) -> None:
        """Remove the oldest copies that nobody has open, until the rest fit the cap."""
        counted = []
        for _, size, folder in sorted(self._usage()):
            if size <= self.cap:
                counted.append((self._counted_size(size, folder), folder))
            elif _remove(folder):  # This log can never fit, so no other is evicted for it.
                _warn_once(
                    f"A log is larger than the cache of {format_size(self.cap)}, and is not kept. "
                    "Raise RAYJOB_WIDGETS_CACHE_SIZE to keep such logs."
                )
        room = self.cap - sum(size for size, _ in counted)
        for size, folder in counted if room < 0 else ():
            if room < self.cap * _SLACK and _remove(folder):
                room += size
        # Other processes write here too.
        _room[self._root, self.cap] = min(room, self.cap * _UNCHECKED)

    def _counted_size(self, size: int, folder: Path) -> int:
        """Counts a growing log as at most half the cap, so that it cannot evict all others."""
        if size > self.cap // 2 and (copy := _copy_in(folder)) and not copy.is_complete:
            return self.cap // 2
        return size

    def _create(self, record: LogRecord) -> Path:
        digest = job_digest(record.status.address, record.status.job_id)
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{digest}-", dir=self._root))
        (folder / LOG).touch(mode=0o600)
        write_record(folder / RECORD, record)
        return folder

    def _copies_of(self, status: JobState) -> list[_Copy]:
        copies = self._copies(job_digest(status.address, status.job_id))
        return [copy for copy in copies if copy.record.status.run == status.run]

    def _copies(self, digest: str) -> Iterator[_Copy]:
        prefix, names = "" if digest == "*" else f"{digest}-", []
        with ignoring(OSError):
            names = [name for name in os.listdir(self._root) if name.startswith(prefix)]  # noqa: PTH208
        return filter(None, (_copy_in(self._root / name) for name in names))

    def _usage(self) -> Iterator[tuple[float, int, Path]]:
        for folder in self._root.glob("*-*"):
            with ignoring(OSError):
                log = (folder / LOG).stat()
                yield log.st_mtime, log.st_size + _OVERHEAD_BYTES, folder


def _copy_in(folder: Path) -> _Copy | None:
    with ignoring(OSError):
        if record := read_record(folder / RECORD):
            return _Copy(folder, record, (folder / LOG).stat().st_size)
    return None


def _remove(folder: Path) -> bool:
    if lock := try_lock(folder):
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
    return lock is not None


def _parsed_cap(text: str | None) -> int:
    try:
        return parse_bytes(text or _DEFAULT_CAP, "size")
    except InvalidInputError as error:
        _warn_once(f"RAYJOB_WIDGETS_CACHE_SIZE is ignored: {error}")
        return _DEFAULT_CAP


@cache
def _warn_once(warning: str) -> None:
    _logger.warning("%s", warning)
