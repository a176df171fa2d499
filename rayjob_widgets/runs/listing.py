"""Reads many run records, and says which of them could not be read."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from rayjob_widgets.formatting import format_count
from rayjob_widgets.runs.record import FORMAT_VERSION, RunRecord, with_typed_cause
from rayjob_widgets.stored_json import StoredFileError, load_json, names_in, stat_of, warn_once

_logger = logging.getLogger(__name__)


class Listing:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # All three are by the names of the files.
        self.names: set[str] = set()
        self.records: dict[str, RunRecord] = {}
        self.problems: dict[str, StoredFileError] = {}
        try:
            self.names = {name for name in names_in(folder) if name.endswith(".json")}
        except StoredFileError as error:
            _logger.warning("The recorded runs cannot be listed. %s", error)

    def read(self, names: Iterable[str]) -> None:
        folder = str(self._folder)
        for name in names:
            try:
                if record := read_record(f"{folder}/{name}"):
                    self.records[name] = record
            except StoredFileError as error:
                self.problems[name] = error

    def newest_first(self) -> list[RunRecord]:
        return sorted(self.records.values(), key=lambda record: record.submitted_at, reverse=True)

    def warn(self, of: type[StoredFileError] = StoredFileError, *, again: bool = False) -> None:
        """One warning for each kind of problem."""
        by_kind: dict[type, list[str]] = {}
        for problem in self.problems.values():
            if isinstance(problem, of):
                by_kind.setdefault(type(problem), []).append(str(problem))
        for texts in by_kind.values():
            text = f"Could not read {format_count(len(texts), 'run record')}. {min(texts)}"
            if again:
                _logger.warning("%s", text)
            else:
                warn_once(_logger, text)


def read_record(path: str | Path) -> RunRecord | None:
    """Returns None only for a record that is missing. Raises ``StoredFileError``."""
    if (stat := stat_of(path)) is None:
        return None
    return _parsed(str(path), (stat.st_ino, stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=20_000)
def _parsed(path: str, _version_on_disk: object) -> RunRecord | None:
    record = load_json(path, RunRecord, FORMAT_VERSION)
    return record and with_typed_cause(record)
