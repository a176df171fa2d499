"""Keeps run records in the user's data folder, one small file for each."""

import heapq
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayjob_widgets.logs.storage.store import LogCopy, LogStore
from rayjob_widgets.model.errors import DiskError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.index import RunIndex
from rayjob_widgets.runs.listing import Listing, read_record
from rayjob_widgets.runs.record import FORMAT_VERSION, FileHashes, RunRecord, StoredRequest
from rayjob_widgets.runs.request import of_trial
from rayjob_widgets.runs.saved_results import SavedResults
from rayjob_widgets.stored_json import (
    DamagedFileError,
    StoredFileError,
    UnreadableFileError,
    job_digest,
    load_json,
    remove_file,
    run_name,
    stat_of,
    warn_once,
    write_json,
)
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

_MANY_RECORDS = 500

_logger = logging.getLogger(__name__)


class RunStore:
    """Several kernels, of any release, may use it at once.

    A method that writes raises ``DiskError``. One that reads warns of a record that it cannot use
    and goes on without it, unless the store ``is_strict``: that raises ``UnreadableFileError``
    for a record that may be sound.
    """

    def __init__(self, *, is_strict: bool = False) -> None:
        self._root = data_folder() / "runs"
        self._is_strict = is_strict

    def get(self, status: JobState) -> RunRecord | None:
        with self._reading():
            return read_record(self._path(status))
        return None

    def request(self, status: JobState) -> StoredRequest | None:
        sweep = self.sweep_of(status) if status.trial else None
        if request := sweep and sweep.request and of_trial(sweep.request, status):
            return request
        return record.request if (record := self.get(status)) else None

    def sweep_of(self, trial: JobState) -> RunRecord | None:
        with self._reading():
            return read_record(self._sweeps_path(trial))
        return None

    def hashes(self, status: JobState) -> dict[str, str] | None:
        path = _hashes_beside(self._sweeps_path(status))
        with self._reading():
            if stored := load_json(path, FileHashes, FORMAT_VERSION):
                return stored.sha256
        return None

    def results(self, status: JobState) -> SavedResults:
        return SavedResults(self._root.with_name("results") / self._path(status).stem)

    def is_removed(self, status: JobState) -> bool:
        """Whether its record is known to be gone, and not only out of reach with its folder."""
        with ignoring(UnreadableFileError):
            return stat_of(self._path(status)) is None and stat_of(self._root) is not None
        return False

    def has_log(self, status: JobState) -> bool:
        logs = LogStore().copies(job_digest(status.address, status.job_id))
        return any(log.record.status.run == status.run and not log.is_blank for log in logs)

    def named(self, job_id: str, address: str) -> list[RunRecord]:
        """Each run that has had this id."""
        listing, digest = Listing(self._root), job_digest(address, job_id)
        listing.read(name for name in listing.names if name.startswith(digest))
        self._adopt(listing, LogStore().copies(digest))
        listing.warn()
        return listing.newest_first()

    def latest(self, job_id: str, address: str) -> RunRecord | None:
        return max(self.named(job_id, address), key=lambda record: record.status.run, default=None)

    def with_id(self, job_id: str) -> list[RunRecord]:
        """On any cluster, newest first."""
        listing = self._indexed(lambda index: index.names_of(job_id))
        found = [record for record in listing.newest_first() if record.status.job_id == job_id]
        listing.warn(UnreadableFileError if found else StoredFileError)
        return found

    def unsettled(self) -> list[RunRecord]:
        listing = self._indexed(lambda index: index.unfinished)
        listing.warn(UnreadableFileError)
        return [record for record in listing.newest_first() if not record.is_settled]

    def count(self) -> int:
        return len(Listing(self._root).names)

    def is_slow_to_search(self) -> bool:
        return not RunIndex.is_in(self._root) and self.count() > _MANY_RECORDS

    def all(self, latest: int | None = None, *, warns_again: bool = False) -> list[RunRecord]:
        """Newest first. ``latest`` asks only for so many of those that were written last."""
        listing = Listing(self._root)
        if latest is None:
            listing.read(listing.names)
            self._adopt_all(listing)
            listing.warn(again=warns_again)
        else:
            listing.read(heapq.nlargest(latest, listing.names, key=self._written_at))
        return listing.newest_first()

    def add(self, record: RunRecord, hashes: Mapping[str, str] | None = None) -> None:
        self.for_writing(record.status)
        self._write(record)
        if hashes is not None:
            path = _hashes_beside(self._path(record.status))
            with self._writing():
                write_json(path, FileHashes(dict(hashes)), FORMAT_VERSION)

    def for_writing(self, status: JobState) -> RunRecord | None:
        """Raises for a record that must not be written over. A damaged one begins anew."""
        path = self._path(status)
        with ignoring(DamagedFileError):
            return read_record(path)
        with self._writing():
            shutil.copy(path, aside := _damaged_beside(path))
        self._write(record := _first_record(status))
        _logger.warning("The record of %s was damaged, and is kept as %s.", status.job_id, aside)
        return record

    def confirm(self, status: JobState) -> None:
        """Give a new job the record that was written before it was sent, if there is one."""
        as_sent = replace(status, started_at=None, rayjob=replace(status.rayjob, uid=""))
        old, new = self._path(as_sent), self._path(status)
        if old == new or (sent := self.for_writing(as_sent)) is None:
            return
        record = self.for_writing(status) or replace(sent, status=status)
        if stat_of(_hashes_beside(old)):
            with self._writing():
                shutil.copy(_hashes_beside(old), _hashes_beside(new))
        request = sent.request or record.request
        self._write(replace(record, request=request, submitted_at=sent.submitted_at))
        self.remove(as_sent)

    def update(self, status: JobState, **changes: Any) -> None:
        """A record that was removed stays so, and one that has an end or a request keeps it."""
        if record := self.for_writing(status):
            is_outdated = record.status.has_ended and not status.has_ended
            changes["request"] = record.request or changes.get("request")
            self._write(replace(record, status=record.status if is_outdated else status, **changes))

    def remove(self, status: JobState) -> None:
        """Its saved log must go first, or a listing would give that a new record."""
        path = self._path(status)
        self.results(status).remove()
        for file in (_hashes_beside(path), _damaged_beside(path), path):
            remove_file(file)

    def _write(self, record: RunRecord) -> None:
        saved = replace(record, status=record.status.as_saved())
        with self._writing():
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_json(self._path(record.status), saved, FORMAT_VERSION)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DiskError(
                f"{self._root} cannot be written: {error.strerror}. "
                "If that lasts, point RAYJOB_WIDGETS_DATA_DIR at another folder."
            ) from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except StoredFileError as error:
            if self._is_strict and isinstance(error, UnreadableFileError):
                raise
            warn_once(_logger, f"A run's record is not used. {error}")

    def _indexed(self, wanted: Callable[[RunIndex], Iterable[str]]) -> Listing:
        """Reads the ``wanted`` records, and those that the index lacks."""
        listing, index = Listing(self._root), RunIndex.of(self._root)
        names = listing.names
        listing.read(names.difference(index.job_ids) | names.intersection(wanted(index)))
        index.renew(self._root, names, listing.records)
        self._adopt_all(listing)
        return listing

    def _adopt_all(self, listing: Listing) -> None:
        """Reads only the logs of the jobs that have more logs than sound records."""
        sound = listing.names.difference(listing.problems)
        self._adopt(listing, LogStore().beyond(Counter(name.partition("-")[0] for name in sound)))

    def _adopt(self, listing: Listing, logs: list[LogCopy]) -> None:
        """An earlier release kept only logs, and a log can outlast a damaged record."""
        for log in reversed(logs):
            listing.read([name := self._path(log.record.status).name])
            is_wanted = name in listing.problems or not log.is_blank
            # In this order: a record comes before its log, and goes after it.
            if name not in listing.records and is_wanted and log.exists():
                listing.records[name] = record = replace(
                    _first_record(log.record.status),
                    is_ephemeral=log.record.is_ephemeral,
                    is_settled=log.record.complete_size is not None,
                )
                if name not in listing.problems:
                    with ignoring(DiskError):  # The next listing finds the log again.
                        self._write(record)

    def _written_at(self, name: str) -> float:
        with ignoring(UnreadableFileError):
            if stat := stat_of(f"{self._root}/{name}"):
                return stat.st_mtime
        return 0

    def _path(self, status: JobState) -> Path:
        return self._root / f"{run_name(status)}.json"

    def _sweeps_path(self, status: JobState) -> Path:
        """A job that is no trial stands for itself."""
        sweep_id = status.trial.sweep_id if status.trial else None
        return self._root / f"{run_name(status, sweep_id)}.json"


def warn_not_recorded(error: DiskError) -> None:
    warn_once(_logger, f"Runs are not recorded. {error}")


def _first_record(status: JobState) -> RunRecord:
    return RunRecord(status=status, submitted_at=status.started_at or status.seen_at)


def _hashes_beside(path: Path) -> Path:
    return path.with_suffix(".hashes")


def _damaged_beside(path: Path) -> Path:
    return path.with_suffix(".damaged")
