"""Finds the files below a run's folders whose names say that they may hold metrics."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..faults import ignoring

MOST_FOLDERS, MOST_ENTRIES, MOST_DEPTH = 20_000, 500_000, 10
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
# Most files with these are something else.
_LOOSE_SUFFIXES = (".json", ".log", ".txt")
_TELLING_NAME = re.compile(r"metric|histor|progress|result|scalar|stats|train|log.*\.", re.I)
_SKIPPED = {"__pycache__", "node_modules", "site-packages"}
# Ray Tune's copies of its trials' files, which are read where Tune writes them first.
_TUNES_OWN = {"params.json", "result.json"}
# A folder that changes again within one tick of the disk's clock keeps its time.
_SETTLED_NANOSECONDS = 2 * 10**9


class _Listing(NamedTuple):
    changed_at: int | None
    size: int
    folders: list[str]
    candidates: list[str]


def is_event_file(name: str) -> bool:
    return ".tfevents." in name


class Search:
    """A folder is listed again only if it has changed. Links below the roots are not followed."""

    def __init__(self, skipped: Collection[str]) -> None:
        self._skipped = skipped
        self._listings: dict[str, _Listing] = {}
        # The bound that the search has met, if any.
        self.bound: str | None = None

    def candidates(self, roots: Sequence[str]) -> Iterator[str]:
        """Yields their paths, the least deep first."""
        queue = deque((root, 0) for root in roots if os.path.isdir(root))
        earlier, self._listings, entries = self._listings, {}, 0
        while queue:
            folder, depth = queue.popleft()
            if len(self._listings) >= MOST_FOLDERS or entries >= MOST_ENTRIES:
                self.bound = f"{MOST_FOLDERS:,} folders or {MOST_ENTRIES:,} files"
                return
            with ignoring(OSError):
                listing = self._listings[folder] = _listed(folder, earlier.get(folder))
                entries += listing.size
                yield from (path for path in listing.candidates if path not in self._skipped)
                if listing.size >= MOST_ENTRIES:
                    self.bound = f"{MOST_ENTRIES:,} files"
                if depth < MOST_DEPTH:
                    queue += ((f, depth + 1) for f in listing.folders if f not in self._skipped)
                elif listing.folders:
                    self.bound = f"a depth of {MOST_DEPTH} folders"


def _listed(folder: str, earlier: _Listing | None) -> _Listing:
    changed_at = os.stat(folder).st_mtime_ns  # noqa: PTH116 - A Path takes longer to make.
    if earlier and earlier.changed_at == changed_at:
        return earlier
    is_settled = time.time_ns() - changed_at > _SETTLED_NANOSECONDS
    size, folders, candidates = 0, [], {}
    with os.scandir(folder) as entries:
        for size, entry in enumerate(entries, 1):
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                if not (name.startswith(".") or name in _SKIPPED):
                    folders.append(entry.path)
            elif _is_candidate(name) and entry.is_file(follow_symlinks=False):
                candidates[name] = entry.path
            if size == MOST_ENTRIES:
                break
    if candidates.keys() >= _TUNES_OWN:
        folders, candidates = [], {}
    return _Listing(
        changed_at if is_settled else None, size, sorted(folders), sorted(candidates.values())
    )


def _is_candidate(name: str) -> bool:
    if name.endswith(_LOOSE_SUFFIXES):
        return name in _TUNES_OWN or bool(_TELLING_NAME.search(name))
    return name.endswith(_SUFFIXES) or is_event_file(name)
