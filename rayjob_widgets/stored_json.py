"""Reads and writes dataclasses as private JSON files, each with the version of its format."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

_T = TypeVar("_T")
# Turns the fields of an earlier version into today's.
Migration = Callable[[dict[str, Any]], dict[str, Any]]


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


def read_json(
    path: Path, kind: type[_T], version: int, migrations: Mapping[int, Migration] | None = None
) -> _T | None:
    """Returns None for a file that is missing, damaged or of a later version."""
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("version")) != version:
            fields = (migrations or {})[found](fields)
        value: _T = _adapter(cast(Hashable, kind)).validate_python(fields)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return value


def job_digest(address: str, job_id: str) -> str:
    """A name for what is stored of a job, whatever characters its id has."""
    return hashlib.sha256(json.dumps([address, job_id]).encode()).hexdigest()[:24]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
