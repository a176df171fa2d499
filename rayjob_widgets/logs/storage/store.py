"""Keeps followed logs on disk, up to a cap, so that they outlive the cluster and the kernel."""

import logging
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rayjob_widgets.formatting import format_size
from rayjob_widgets.logs.storage.record import LogRecord, read_record, write_record
from rayjob_widgets.logs.storage.saved_log import LOG, RECORD, SavedLog, try_lock, warn_not_saved
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.spec.quantities import parse_bytes
from rayjob_widgets.stored_json import (
    DamagedFileError,
    NewerFormatError,
    StoredFileError,
    UnreadableFileError,
    job_digest,
    names_in,
    remove_file,
    run_name,
    stat_of,
    warn_once,
)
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
class LogCopy:
    folder: Path
    record: LogRecord
    size: int

    @property
    def is_complete(self) -> bool:
        return self.record.complete_size == self.size

    @property
    def completeness(self) -> tuple[bool, int]:
        return self.is_complete, self.size

    @property
    def is_blank(self) -> bool:
        """Whether it was only opened, as by an old handle of a job that has been deleted."""
        is_empty = not (self.size or self.is_complete)
        return is_empty and self.folder.name == run_name(self.record.status)

    def exists(self) -> bool:
        return os.path.isfile(self.folder / LOG)


class LogStore:
    def __init__(self) -> None:
        self._root = cache_folder() / "logs"
        self.cap = _parsed_cap(os.environ.get("RAYJOB_WIDGETS_CACHE_SIZE"))

    def copies(self, digest: str) -> list[LogCopy]:
        """Returns those of one ``job_digest``. A run's fullest copy comes last."""
        return self._readable(name for name in self._names() if name.startswith(digest))

    def beyond(self, counts: Mapping[str, int]) -> list[LogCopy]:
        """Returns the copies of each ``job_digest`` that has more of them than ``counts`` says."""
        names = self._names()
        digests = [name.partition("-")[0] for name in names]
        wanted = {key for key, count in Counter(digests).items() if count > counts.get(key, 0)}
        return self._readable(
            name for name, key in zip(names, digests, strict=True) if key in wanted
        )

    def open(self, record: LogRecord, *, is_new: bool = False) -> SavedLog:
        """Open the fullest copy of this run's log, or a new one.

        A run that ``is_new`` has no copy from an earlier release, which only a listing would find.
        """
        try:
            if best := self._fullest(record.status, is_new=is_new):
                return SavedLog(best.record, best.folder)
            return SavedLog(record, self._create(record))
        except (OSError, StoredFileError) as error:
            # A second copy would not do: once complete, it would hide one that has more.
            warn_not_saved(self._root, error)
            return SavedLog(record, None)

    def forget(self, status: JobState) -> None:
        """Raises ``DiskError`` if a copy may be left."""
        folders = {copy.folder for copy in self._copies_of(status)}
        for folder in {*folders, self._root / run_name(status)}:
            remove_file(folder / LOG)
            shutil.rmtree(folder, ignore_errors=True)

    def is_trim_due(self, written: int) -> bool:
        """Counts a copy of this size. A trim for each would make a sweep's logs quadratic."""
        room = _room.get(key := (self._root, self.cap), 0) - written - _OVERHEAD_BYTES
        _room[key] = room if room > 0 else self.cap * _SLACK
        return room <= 0

    def trim(self) -> None:
        """Remove the oldest copies that nobody has open, until the rest fit the cap."""
        counted = []
        for _, size, name in sorted(self._usage()):
            if size <= self.cap:
                counted.append((self._counted_size(size, name), name))
            elif _remove(self._root / name):  # It can never fit, so no other is evicted for it.
                warn_once(
                    _logger,
                    f"A log is larger than the cache of {format_size(self.cap)}, and is not kept. "
                    "Raise RAYJOB_WIDGETS_CACHE_SIZE to keep such logs.",
                )
        room = self.cap - sum(size for size, _ in counted)
        for size, name in counted if room < 0 else ():
            if room < self.cap * _SLACK and _remove(self._root / name):
                room += size
        # Other processes write here too.
        _room[self._root, self.cap] = min(room, self.cap * _UNCHECKED)

    def _counted_size(self, size: int, name: str) -> int:
        """Counts a growing log as at most half the cap, so that it cannot evict all others."""
        if size > self.cap // 2 and not all(copy.is_complete for copy in self._readable([name])):
            return self.cap // 2
        return size

    def _create(self, record: LogRecord) -> Path:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            (folder := self._root / run_name(record.status)).mkdir(mode=0o700)
        except FileExistsError:  # It is damaged, a later release's, or being made right now.
            folder = Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=self._root))
        try:
            (folder / LOG).touch(mode=0o600)
            write_record(folder / RECORD, record)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder

    def _fullest(self, status: JobState, *, is_new: bool) -> LogCopy | None:
        usual = _copy_in(folder := self._root / run_name(status))
        if usual and usual.record.status.run == status.run and (is_new or usual.is_complete):
            return usual
        if is_new and not stat_of(folder):
            return None
        return max(self._copies_of(status), key=lambda copy: copy.completeness, default=None)

    def _copies_of(self, status: JobState) -> list[LogCopy]:
        """Raises ``UnreadableFileError``."""
        digest = job_digest(status.address, status.job_id)
        folders = [self._root / name for name in names_in(self._root) if name.startswith(digest)]
        copies = filter(None, map(_copy_in, folders))
        return [copy for copy in copies if copy.record.status.run == status.run]

    def _names(self) -> list[str]:
        try:
            return [name for name in names_in(self._root) if "-" in name]
        except UnreadableFileError as error:
            warn_once(_logger, f"The saved logs cannot be listed. {error}")
            return []

    def _readable(self, names: Iterable[str]) -> list[LogCopy]:
        copies = []
        for name in names:
            try:
                copies.append(_copy_in(self._root / name))
            except UnreadableFileError as error:
                warn_once(_logger, f"A saved log is left out. {error}")
        return sorted(filter(None, copies), key=lambda copy: copy.completeness)

    def _usage(self) -> Iterator[tuple[float, int, str]]:
        root = str(self._root)
        for name in self._names():
            with ignoring(OSError):
                log = os.stat(f"{root}/{name}/{LOG}")  # noqa: PTH116 - A Path costs more than this.
                yield log.st_mtime, log.st_size + _OVERHEAD_BYTES, name


def _copy_in(folder: Path) -> LogCopy | None:
    """Returns None if it is missing, damaged or newer. Raises ``UnreadableFileError``."""
    with ignoring(DamagedFileError, NewerFormatError):
        if (record := read_record(folder / RECORD)) and (log := stat_of(folder / LOG)):
            return LogCopy(folder, record, log.st_size)
    return None


def _remove(folder: Path) -> bool:
    with ignoring(OSError):
        if lock := try_lock(folder):
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()
            return True
    return False


def _parsed_cap(text: str | None) -> int:
    try:
        return parse_bytes(text or _DEFAULT_CAP, "size")
    except InvalidInputError as error:
        warn_once(_logger, f"RAYJOB_WIDGETS_CACHE_SIZE is ignored: {error}")
        return _DEFAULT_CAP
