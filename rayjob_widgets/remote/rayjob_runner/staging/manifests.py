"""Describes a folder as parts that are named by their hash, and builds it again from them.

A manifest is a list of entries. Each has a ``name``, which ends in a slash for an empty folder and
is empty for an input that is one file. It has ``parts``, as pairs of a hash and a size, or else a
``link``. It may have ``is_executable``, and ``mtime`` in nanoseconds.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ..protocol import PART_BYTES

Entry = dict[str, Any]


def split(file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yields each part's hash and content."""
    while content := file.read(PART_BYTES):
        yield hashlib.sha256(content).hexdigest(), content
        if len(content) < PART_BYTES:  # A log may have grown meanwhile, and never end.
            return


def digest_of(entries: list[Entry]) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()


def parts_of(entries: Iterable[Entry]) -> dict[str, int]:
    """The size of each distinct part by its hash, in the order of the files."""
    return dict(tuple(part) for entry in entries for part in entry.get("parts", ()))


def size_of(entries: Iterable[Entry]) -> int:
    return sum(size for entry in entries for _, size in entry.get("parts", ()))


def assemble(
    entries: Iterable[Entry], parts: Path, target: Path, on_bytes: Callable[[int], None]
) -> None:
    """Writes copies, so that whatever a job does to them leaves the parts as they are."""
    for entry in entries:
        (path := target / entry["name"]).parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif entry["name"].endswith("/"):
            path.mkdir(exist_ok=True)
        else:
            with path.open("xb") as file:
                for digest, size in entry["parts"]:
                    with (parts / digest).open("rb") as part:
                        shutil.copyfileobj(part, file, 1024**2)
                    on_bytes(size)
            if entry.get("is_executable"):
                path.chmod(0o755)
            if mtime := entry.get("mtime"):  # Scripts often take the newest file for the latest.
                os.utime(path, ns=(mtime, mtime))
