"""Sums up what an upload would hold and leave out, giving up as soon as it passes a limit."""

import heapq
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rayjob_widgets.formatting import format_size
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.upload.folder import Entry, Folder, OutsideLink

MAX_FILES = 100_000
MAX_BYTES = 500 * 1024**2
HOW_TO_SHRINK = "List what the job does not need in a .rayignore file, or in excludes."
_EXAMPLES = 5
_LARGE_BYTES, _BLOCK_BYTES, _MOST_ITEMS = 10 * 1000**2, 4096, 20
_CODE = (".py", ".ipynb")


class FolderTooLargeError(InvalidInputError):
    """``items`` names the files and folders in it that had better be inputs."""

    def __init__(self, message: str, field: str | None = None, items: Sequence[str] = ()) -> None:
        super().__init__(message, field)
        self.items = tuple(items)


def how_to_shrink(root: Path, items: Sequence[str]) -> str:
    inputs = {name: os.path.relpath(root / name) for name in items}
    return (
        f"{HOW_TO_SHRINK} Data that it does need can go as inputs={inputs}."
        if items
        else HOW_TO_SHRINK
    )


@dataclass
class Tally:
    """How many there are of something, and the names of the first few."""

    count: int = 0
    names: list[str] = field(default_factory=list)

    def add(self, name: str) -> None:
        self.count += 1
        if self.count <= _EXAMPLES:
            self.names.append(name)

    def __str__(self) -> str:
        more = self.count - len(self.names)
        return ", ".join(self.names) + (f" and {more:,} more" if more else "")


@dataclass
class Survey:
    entries: list[Entry] = field(default_factory=list)
    size: int = 0
    skipped: dict[str, Tally] = field(default_factory=dict)
    outside_links: Tally = field(default_factory=Tally)
    # The size, file count and name of top-level items. The last is the one being walked.
    _items: list[tuple[int, int, str]] = field(default_factory=list)

    @property
    def files(self) -> int:
        return len(self.entries)

    @property
    def largest(self) -> str:
        return ", ".join(
            f"{name} ({format_size(size)}{f', {files:,} files' if files > 1 else ''})"
            for size, files, name in self._ranked()
        )

    @property
    def large_items(self) -> list[str]:
        """The large files and folders, leaving aside any folder that holds code."""
        sizes, code = Counter[str](), set[str]()
        for entry in self.entries:
            if entry.name.endswith(_CODE):
                code.update(str(parent) for parent in PurePosixPath(entry.name).parents)
        for entry in self.entries:
            paths = itertools.accumulate(entry.name.rstrip("/").split("/"), "{}/{}".format)
            if not entry.name.endswith(_CODE) and (top := next(p for p in paths if p not in code)):
                sizes[top] += entry.size + _BLOCK_BYTES
        return [name for name, size in sizes.most_common(_MOST_ITEMS) if size > _LARGE_BYTES]

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += entry.size
        top = "".join(entry.name.partition("/")[:2])
        size, files = 0, 0
        if self._items and self._items[-1][2] == top:
            size, files, _ = self._items.pop()
        elif len(self._items) > 100:
            self._items = self._ranked()
        self._items.append((size + entry.size, files + 1, top))

    def _ranked(self) -> list[tuple[int, int, str]]:
        # Each file takes a block, however small it is.
        return heapq.nlargest(
            _EXAMPLES, self._items, key=lambda item: item[0] + _BLOCK_BYTES * item[1]
        )


def survey(folder: Folder) -> Survey:
    found = Survey()
    for item in folder.walk():
        if isinstance(item, OutsideLink):
            found.outside_links.add(item.name)
        elif not isinstance(item, Entry):
            found.skipped.setdefault(item.rule, Tally()).add(item.name)
        else:
            found.add(item)
            if found.files > MAX_FILES or found.size > MAX_BYTES:
                limit = "500 MiB" if found.size > MAX_BYTES else f"{MAX_FILES:,} files"
                items = found.large_items if folder.field == "working_dir" else []
                raise FolderTooLargeError(
                    f"{folder.root} holds over {limit}, which is the limit. "
                    f"Largest so far: {found.largest}. {how_to_shrink(folder.root, items)}",
                    folder.field,
                    items,
                )
    return found
