"""Reads and writes dataclasses as private JSON files, each with the version of its format."""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from rayjob_widgets.model.errors import DiskError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.tracing import ignoring

_T = TypeVar("_T")
# Turns the fields of an earlier version into today's.
Migration = Callable[[dict[str, Any]], dict[str, Any]]


class StoredFileError(DiskError):
    """A file is there, or may be, and cannot be used."""


class UnreadableFileError(StoredFileError):
    """The system refused to read it. That may pass, so nothing is known of its content."""

    def __init__(self, path: str | Path, error: OSError) -> None:
        super().__init__(f"{path} cannot be read: {error.strerror}. Try again when that is mended.")


class NewerFormatError(StoredFileError):
    """A later release wrote it, and this one must not write over it."""


class DamagedFileError(StoredFileError):
    """No release can read it."""


def write_json(path: Path, value: object, version: int) -> None:
    """A reader finds the old file or the new one, never a part of either."""
    fields = _adapter(cast(Hashable, type(value))).dump_python(value)
    text = json.dumps({"version": version, **fields}, default=datetime.isoformat)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".new")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(draft).replace(path)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        raise


def load_json(
    path: str | Path,
    kind: type[_T],
    version: int,
    migrations: Mapping[int, Migration] | None = None,
) -> _T | None:
    """Returns None only for a file that is missing. Raises ``StoredFileError``."""
    if (data := _retried(_content, path)) is None:
        return None
    adapter: TypeAdapter[_T] = _adapter(cast(Hashable, kind))
    if data.startswith(b'{"version": %d,' % version):
        with ignoring(ValueError):  # This parser is faster, and refuses half an emoji.
            return adapter.validate_json(data)
    try:
        fields = json.loads(data)
        if (found := fields.pop("version")) > version:
            raise NewerFormatError(
                f"{path} is from a later release, and is left as it is. Upgrade rayjob-widgets."
            )
        if found != version:
            fields = (migrations or {})[found](fields)
        return adapter.validate_python(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DamagedFileError(f"{path} is damaged. Restore it, or remove it.") from None


def read_json(
    path: Path, kind: type[_T], version: int, migrations: Mapping[int, Migration] | None = None
) -> _T | None:
    """For what can be made again: returns None for any file that cannot be used."""
    with ignoring(StoredFileError):
        return load_json(path, kind, version, migrations)
    return None


def stat_of(path: str | Path) -> os.stat_result | None:
    """Returns None only for a file that is missing. Raises ``UnreadableFileError``."""
    return _retried(os.stat, path)


def names_in(folder: Path) -> list[str]:
    """A missing folder has none. Raises ``UnreadableFileError``."""
    return _retried(os.listdir, folder) or []


def remove_file(path: Path) -> None:
    """Raises ``DiskError`` if the file stays."""
    try:
        path.unlink()
    except OSError as error:
        if stat_of(path):
            raise DiskError(
                f"{path} cannot be removed: {error.strerror}. Try again when that is mended."
            ) from None


def job_digest(address: str, job_id: str) -> str:
    """A name for what is stored of a job, whatever characters its id has."""
    return hashlib.sha256(json.dumps([address, job_id]).encode()).hexdigest()[:24]


def run_name(status: JobState, job_id: str | None = None) -> str:
    """The ``job_digest``, a dash, and what tells this run from others that have had its id."""
    run = hashlib.sha256(repr(status.run).encode()).hexdigest()[:12]
    return f"{job_digest(status.address, job_id or status.job_id)}-{run}"


@cache
def warn_once(logger: logging.Logger, warning: str) -> None:
    logger.warning("%s", warning)


def _retried(read: Callable[[str], _T], path: str | Path) -> _T | None:
    """On NFS, a file that another kernel has just replaced fails once."""
    for _ in range(2):
        try:
            return read(os.fspath(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            failure = UnreadableFileError(path, error)
    raise failure


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - A Path costs as much as the read.
        return file.readall()


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
