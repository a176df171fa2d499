"""Takes the changes in a folder of checkpoints, as they are at one moment."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ..limits import MAX_OUTPUT_FILES
from ..report import hash_of
from .manifests import Entry, split
from .saves import Stamp, differences, is_log, stamps_in

# Each changed file's entry by its name, or None for one that was removed.
Changes = dict[str, "Entry | None"]
# Takes a part's hash and its content.
KeepPart = Callable[[str, bytes], None]


def take_snapshot(
    folder: Path, stamps: dict[str, Stamp], kept: dict[str, Stamp], keep: KeepPart | None
) -> Changes | None:
    """Gives ``keep`` each part of the changed files. With none, the files stay on a volume.

    Returns None if the job has begun to save again meanwhile.
    """
    if len(stamps) > MAX_OUTPUT_FILES:
        raise OSError(f"it has over {MAX_OUTPUT_FILES:,} files")
    try:
        changes = {
            name: _entry(folder, name, stamps[name], keep) if name in stamps else None
            for name in sorted(differences(stamps, kept))
        }
    except FileNotFoundError:
        return None
    return changes if all(map(is_log, differences(stamps, stamps_in(folder)))) else None


def _entry(folder: Path, name: str, stamp: Stamp, keep: KeepPart | None) -> Entry:
    if (path := folder / name).is_symlink():
        return {"name": name, "link": os.path.relpath(path.resolve(), path.parent.resolve())}
    if name.endswith("/"):
        return {"name": name, "parts": []}
    entry: Entry = {"name": name, "mtime": stamp[1], "parts": []}
    if keep is None:
        # The head serves such a file whole, and a log may be longer by then.
        if is_log(name):
            return {"name": name, "link": str(path.resolve())}
        return {**entry, "parts": [[hash_of(path), stamp[0]]] if stamp[0] else []}
    with path.open("rb") as file:
        for digest, content in split(file):
            entry["parts"].append([digest, len(content)])
            keep(digest, content)
    return entry
