"""Finds what a job has written on one node, and joins the findings of several."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Optional

from .faults import ignoring
from .protocol import OUTPUT_VARIABLE, PROGRESS

_NAMED_FILES = 3

# The inode, size and time of a file. It changes whenever the file is written or replaced.
Stamp = Optional[list[int]]  # noqa: UP045 - Python 3.9 evaluates this.


class Outputs(NamedTuple):
    """The outputs that were found, and what the notes on missing ones are made from."""

    # Each output's path, by its name.
    files: dict[str, str]
    # The patterns that match anything.
    matched: list[str]
    # The names of files that match, and were there before the run.
    stale: list[str]
    # The names of files that match, and are also in the output folder.
    hidden: list[str]

    def notes(self, patterns: Sequence[str]) -> list[str]:
        notes = [f"The output {p} matched no file." for p in patterns if p not in self.matched]
        if stale := {*self.stale} - {*self.files}:
            notes.append(f"Left out, since this run did not write them: {some_of(stale)}.")
        if hidden := {*self.hidden}:
            notes.append(f"Left out, since {OUTPUT_VARIABLE} has the same name: {some_of(hidden)}.")
        return notes


def find_outputs(
    folder: Path, cwd: Path, patterns: Sequence[str], before: Mapping[Path, Stamp]
) -> Outputs:
    """All that is in the output ``folder``, and what matches in ``cwd`` and has changed."""
    written = {str(path.relative_to(folder)): str(path) for path in files_in(folder)}
    written.pop(PROGRESS, None)
    found = Outputs(written, [], [], [])
    for pattern in patterns:
        if (paths := matches(cwd, pattern)) or matches(folder, pattern):
            found.matched.append(pattern)
        for path in paths:
            name = str(path.relative_to(cwd))
            if stamp_of(path) == before.get(path):
                found.stale.append(name)
            elif found.files.setdefault(name, str(path)) != str(path):
                found.hidden.append(name)
    return found


def join_outputs(by_owner: Sequence[tuple[str, Outputs]]) -> tuple[Outputs, list[str]]:
    """Where names collide the first owner's stays, and another's goes into a folder of its name.

    Also returns a sentence for each owner whose files were moved.
    """
    joined, folders, notes = Outputs({}, [], [], []), set[str](), []

    def add(name: str, path: str) -> bool:
        parents = [str(parent) for parent in PurePosixPath(name).parents]
        if name in folders or any(taken in joined.files for taken in [name, *parents]):
            return False
        joined.files[name] = path
        folders.update(parents)
        return True

    # All that can keep their names come first, so that no moved file takes one.
    collisions = [
        (owner, {name: path for name, path in outputs.files.items() if not add(name, path)})
        for owner, outputs in by_owner
    ]
    for _, outputs in by_owner:
        joined.matched.extend(outputs.matched)
        joined.stale.extend(outputs.stale)
        joined.hidden.extend(outputs.hidden)
    for owner, moved in collisions:
        if moved:
            folder = owner
            while folder in folders or folder in joined.files:
                folder += "_"
            for name, path in moved.items():
                add(f"{folder}/{name}", path)
            notes.append(f"In {folder}/, since another node wrote the same name: {some_of(moved)}.")
    return joined, notes


def some_of(names: Collection[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(sorted(names)[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")


def matches(folder: Path, pattern: str) -> list[Path]:
    is_literal = os.path.lexists(folder / pattern)
    wanted = f"{glob.escape(str(folder))}/{glob.escape(pattern) if is_literal else pattern}"
    # Unlike Path.glob, this takes "**" at the end, and leaves out hidden files as a shell does.
    tops = filter(os.path.lexists, glob.glob(wanted, recursive=True))  # noqa: PTH207
    return list(dict.fromkeys(path for top in tops for path in files_in(Path(top))))


def files_in(top: Path) -> Iterator[Path]:
    """Also lists, as if they were files, unreadable folders and links to folders below ``top``."""
    if not os.path.isdir(top):
        yield from filter(os.path.lexists, [top])
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        yield from (Path(folder, name) for name in names)
        yield from filter(os.path.islink, (Path(folder, name) for name in folders))
    yield from filter(os.path.lexists, (Path(error.filename) for error in errors))


def stamp_of(path: Path) -> Stamp:
    with ignoring(OSError):
        status = path.stat()
        return [status.st_ino, status.st_size, status.st_mtime_ns]
    return [0, 0, 0] if os.path.lexists(path) else None
