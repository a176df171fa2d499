"""Keeps run records in the user's data folder, one small file for each."""

import hashlib
import heapq
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.record import FORMAT_VERSION, FileHashes, RunRecord, StoredRequest
from rayjob_widgets.runs.request import of_trial
from rayjob_widgets.runs.saved_results import SavedResults
from rayjob_widgets.stored_json import job_digest, read_json, write_json
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

_logger = logging.getLogger(__name__)


class RunStore:
    """Several kernels may use it at once. A record that cannot be written costs a warning."""

    def __init__(self) -> None:
        self._root = data_folder() / "runs"

    def get(self, status: JobState) -> RunRecord | None:
        return _read(self._path(status))

    def request(self, status: JobState) -> StoredRequest | None:
        sweep = _read(self._sweeps_path(status)) if status.trial else None
        if request := sweep and sweep.request and of_trial(sweep.request, status):
            return request
        return record.request if (record := self.get(status)) else None

    def sweep_of(self, trial: JobState) -> RunRecord | None:
        return _read(self._sweeps_path(trial))

    def named(self, job_id: str, address: str) -> list[RunRecord]:
        """Each run that has had this id."""
        return self._records(job_digest(address, job_id))

    def latest(self, job_id: str, address: str) -> RunRecord | None:
        return max(self.named(job_id, address), key=lambda record: record.status.run, default=None)

    def count(self) -> int:
        return len(self._entries())

    def all(self, latest: int | None = None) -> list[RunRecord]:
        """Newest first. ``latest`` asks only for so many of those that were written last."""
        if latest is None:
            records = self._records("*")
        else:
            entries = heapq.nlargest(latest, self._entries(), key=_written_at)
            records = list(filter(None, (_read(Path(each)) for each in entries)))
        return sorted(records, key=lambda record: record.submitted_at, reverse=True)

    def unreadable(self) -> list[Path]:
        return [path for path in self._root.glob("*.json") if _read(path) is None]

    def hashes(self, status: JobState) -> dict[str, str] | None:
        stored = read_json(_hashes_beside(self._sweeps_path(status)), FileHashes, FORMAT_VERSION)
        return stored.sha256 if stored else None

    def results(self, status: JobState) -> SavedResults:
        return SavedResults(self._root.with_name("results") / self._path(status).stem)

    def add(self, record: RunRecord, hashes: Mapping[str, str] | None = None) -> None:
        path = self._path(record.status)
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if hashes is not None:
                write_json(_hashes_beside(path), FileHashes(dict(hashes)), FORMAT_VERSION)
            write_json(path, replace(record, status=record.status.as_saved()), FORMAT_VERSION)
        except OSError as error:
            _warn_once(self._root, error.strerror)

    def confirm(self, status: JobState) -> bool:
        """Give a new job the record that was written before it was sent, if there is one."""
        sent = self.get(replace(status, started_at=None, rayjob=replace(status.rayjob, uid="")))
        if sent is None or not status.is_confirmed:
            return False
        self.add(replace(sent, status=status), self.hashes(sent.status))
        self.remove(sent.status)
        return True

    def update(self, status: JobState, **changes: Any) -> None:
        """A record that was removed stays so, and one that has an end keeps it."""
        if record := self.get(status):
            is_outdated = record.status.has_ended and not status.has_ended
            self.add(replace(record, status=record.status if is_outdated else status, **changes))

    def remove(self, status: JobState) -> None:
        path = self._path(status)
        with ignoring(OSError):
            path.unlink(missing_ok=True)
            _hashes_beside(path).unlink(missing_ok=True)
        self.results(status).remove()

    def _entries(self) -> list[os.DirEntry[str]]:
        with ignoring(OSError), os.scandir(self._root) as entries:
            return [each for each in entries if each.name.endswith(".json")]
        return []

    def _records(self, digest: str) -> list[RunRecord]:
        # Logs first: a run that begins meanwhile has its record before it has a log.
        logs = LogStore().records(digest)
        records = {path: _read(path) for path in self._root.glob(f"{digest}-*.json")}
        # An earlier release kept only logs, and a log can outlast a damaged record.
        for log in reversed(logs):
            if records.get(path := self._path(log.status)) is None:
                is_settled = log.complete_size is not None
                record = RunRecord(
                    status=log.status,
                    is_ephemeral=log.is_ephemeral,
                    is_settled=is_settled,
                    submitted_at=log.status.started_at or log.status.seen_at,
                )
                if path not in records:
                    self.add(record)
                records[path] = record
        return list(filter(None, records.values()))

    def _path(self, status: JobState) -> Path:
        return self._path_for(status.job_id, status)

    def _sweeps_path(self, status: JobState) -> Path:
        """A job that is no trial stands for itself."""
        return self._path_for(status.trial.sweep_id if status.trial else status.job_id, status)

    def _path_for(self, job_id: str, status: JobState) -> Path:
        run = hashlib.sha256(repr(status.run).encode()).hexdigest()[:12]
        return self._root / f"{job_digest(status.address, job_id)}-{run}.json"


def _written_at(entry: os.DirEntry[str]) -> float:
    with ignoring(OSError):
        return entry.stat().st_mtime
    return 0


def _hashes_beside(path: Path) -> Path:
    return path.with_suffix(".hashes")


def _read(path: Path) -> RunRecord | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return _parsed(path, (stat.st_ino, stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=20_000)
def _parsed(path: Path, _version_on_disk: object) -> RunRecord | None:
    return read_json(path, RunRecord, FORMAT_VERSION)


@cache
def _warn_once(root: Path, cause: str | None) -> None:
    _logger.warning(
        "Runs are not recorded in %s: %s. Point RAYJOB_WIDGETS_DATA_DIR at a writable folder.",
        root,
        cause,
    )
