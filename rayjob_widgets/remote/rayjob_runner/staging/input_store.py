"""The inputs that a node keeps for all jobs: the head's home for them, or a worker's cache."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from ..protocol import VERSION
from ..storage import SPARE_BYTES, locked, number_in, read_json, write_json
from .manifests import Entry, parts_of
from .tickets import STORE, whole_file

KEPT_VARIABLE, KEPT_GB = "RAYJOB_WIDGETS_INPUTS_GB", 50
_KEPT_INPUTS = 1000
# An input that is being sent or placed is touched far more often than this.
_IN_USE_SECONDS = 120


class InputStore:
    def __init__(self, logs: Path) -> None:
        self._logs, self._root = logs, logs / STORE
        self.parts, self._manifests = self._root / "parts", self._root / "manifests"
        for folder in (self.parts, self._manifests):
            folder.mkdir(parents=True, exist_ok=True)

    def entries(self, digest: str) -> list[Entry] | None:
        """Returns None unless all of that input is here."""
        if not (self._logs / whole_file(digest)).exists():
            return None
        self.touch(digest)
        return list(read_json(self._path(digest))["entries"])

    def touch(self, digest: str) -> None:
        os.utime(self._path(digest))

    def lacking(self, inputs: Mapping[str, list[Entry]]) -> dict[str, int]:
        parts = parts_of(entry for entries in inputs.values() for entry in entries)
        return {
            digest: size for digest, size in parts.items() if not (self.parts / digest).exists()
        }

    def reserve(
        self,
        inputs: Mapping[str, list[Entry]],
        more_bytes: int = 0,
        in_use: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Makes room for what ``inputs`` lack, and for ``more_bytes`` outside the store.

        Raises ``OSError`` if there is none. From then on, their parts that arrive are kept.
        """
        with locked(self._root / "lock"):
            wanted = sum(self.lacking(inputs).values())
            is_crowded = len(self._digests()) >= _KEPT_INPUTS
            if is_crowded or self._shortage(wanted, more_bytes):
                self._prune(wanted, more_bytes, {*inputs, *in_use()}, self._all_parts(inputs))
                if shortage := self._shortage(wanted, more_bytes):
                    raise OSError(shortage)
            for digest, entries in inputs.items():
                write_json(self._path(digest), {"version": VERSION, "entries": entries})

    def fetching(self) -> AbstractContextManager[None]:
        return locked(self._root / "fetch-lock")

    def add(self, digest: str, chunks: Iterable[bytes | memoryview]) -> None:
        found, draft = hashlib.sha256(), self.parts / f"{digest}.{os.getpid()}"
        try:
            with draft.open("wb") as file:
                for chunk in chunks:
                    found.update(chunk)
                    file.write(chunk)
            if found.hexdigest() != digest:
                raise OSError("A file changed while it was sent. Submit the job again.")
            draft.replace(self.parts / digest)
        finally:
            draft.unlink(missing_ok=True)

    def mark_whole(self, digest: str) -> None:
        write_json(self._logs / whole_file(digest), {"version": VERSION})

    def _path(self, digest: str) -> Path:
        return self._manifests / f"{digest}.json"

    def _digests(self) -> list[str]:
        return [path.stem for path in self._manifests.glob("*.json")]

    def _all_parts(self, inputs: Mapping[str, list[Entry]]) -> list[str]:
        return [part for entries in inputs.values() for part in parts_of(entries)]

    def _stored_bytes(self) -> int:
        return sum(entry.stat().st_size for entry in os.scandir(self.parts))

    def _shortage(self, wanted: int, more_bytes: int, stored: int | None = None) -> str | None:
        limit, node = number_in(KEPT_VARIABLE, KEPT_GB) * 1000**3, os.uname().nodename
        needed, free = wanted + more_bytes, shutil.disk_usage(self._root).free
        if needed + min(needed, SPARE_BYTES) > free:
            return (
                f"The node {node} has {free / 1e9:.3g} GB of disk free, and the inputs need "
                f"{needed / 1e9:.3g} GB more there, with some to spare. Give it a larger disk, or "
                "put the data on a volume."
            )
        if wanted and (self._stored_bytes() if stored is None else stored) + wanted > limit:
            return (
                f"The node {node} keeps at most {limit / 1e9:g} GB of inputs, and these do not fit "
                f"beside those in use. Wait for other jobs to end, or raise {KEPT_VARIABLE} there."
            )
        return None

    def _prune(self, wanted: int, more_bytes: int, kept: set[str], new_parts: list[str]) -> None:
        """Removes the inputs that were used longest ago, until there is room."""
        used_at = {digest: self._path(digest).stat().st_mtime for digest in self._digests()}
        parts = {digest: parts_of(read_json(self._path(digest))["entries"]) for digest in used_at}
        users = Counter([*new_parts, *(part for own in parts.values() for part in own)])
        for path in self.parts.iterdir():  # Half a part stays behind if its process is killed.
            if path.name not in users and time.time() > path.stat().st_mtime + _IN_USE_SECONDS:
                path.unlink()
        stored = self._stored_bytes()
        for count, digest in enumerate(sorted(used_at, key=used_at.__getitem__)):
            is_crowded = len(used_at) - count > _KEPT_INPUTS // 2
            if not (is_crowded or self._shortage(wanted, more_bytes, stored)):
                return
            if digest in kept or time.time() < used_at[digest] + _IN_USE_SECONDS:
                continue
            (self._logs / whole_file(digest)).unlink(missing_ok=True)
            self._path(digest).unlink()
            users.subtract(parts[digest].keys())
            for part, size in parts[digest].items():
                if not users[part] and (self.parts / part).exists():
                    (self.parts / part).unlink()
                    stored -= size
