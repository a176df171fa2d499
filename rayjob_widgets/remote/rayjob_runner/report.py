"""Publishes a run's report: the versions that it had, and its output files."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import site
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .outputs import some_of
from .protocol import MAX_OUTPUT_BYTES, MAX_OUTPUT_FILES, OWN_FOLDER, REPORT, VERSION
from .storage import SPARE_BYTES, write_whole

# Ray's route has no offset, so a cut transfer resumes at the start of a part.
PART_BYTES = 32 * 1024**2
_CHUNK_BYTES = 1024**2

Json = dict[str, Any]


class ReportWriter:
    def __init__(self, folder: Path, notes: list[str]) -> None:
        self._folder, self._notes = folder, notes
        self._fields: Json = {"python": platform.python_version(), "packages": _packages()}
        self._entries: dict[str, Json] = {}
        # For each reason, the files that are missing because of it.
        self._left_out: defaultdict[str, list[str]] = defaultdict(list)
        self._rounds = 0
        self._write(is_collected=False)

    def link(self, found: Mapping[str, Path], notes: list[str], vitals: Json) -> None:
        """Publish the files at once, with no hash, in case there is no time for ``copy``."""
        earlier = [self._folder / entry["link"] for entry in self._entries.values()]
        self._left_out.clear()
        self._entries, self._rounds, room = {}, self._rounds + 1, MAX_OUTPUT_BYTES
        (self._folder / "files").mkdir(exist_ok=True)
        for name in sorted(found, key=lambda name: (not name.startswith(OWN_FOLDER), name)):
            if not (path := found[name]).is_file():
                self._left_out["they are not plain files"].append(name)
            elif (size := path.stat().st_size) > room or len(self._entries) == MAX_OUTPUT_FILES:
                limits = f"{MAX_OUTPUT_BYTES / 1e9:g} GB or {MAX_OUTPUT_FILES:,} files"
                self._left_out[f"outputs are over the limit of {limits}"].append(name)
            else:
                room -= size
                link = f"files/{self._rounds}.{len(self._entries)}"
                self._entries[name] = {"name": name, "size": size, "parts": None, "link": link}
                with suppress(OSError):  # It is on another file system, and has to be copied.
                    os.link(path.resolve(), self._folder / link)
                    self._entries[name]["parts"] = [{"name": link, "size": size}] * bool(size)
        self._fields.update(notes=notes, vitals=vitals)
        self._write()
        for path in earlier:
            path.unlink(missing_ok=True)

    def add_note(self, note: str) -> None:
        self._notes.append(note)
        self._write()

    def copy(
        self, found: Mapping[str, Path], on_progress: Callable[[int, int], None]
    ) -> list[Path]:
        """Replace each link by hashed parts that nothing can change. Returns what was copied."""
        copied = []
        for done, (name, entry) in enumerate(list(self._entries.items())):
            on_progress(done, len(self._entries))
            try:
                has_room = shutil.disk_usage(self._folder).free > entry["size"] + SPARE_BYTES
                if entry["parts"] and entry["size"] > PART_BYTES and not has_room:
                    entry["parts"][0]["sha256"] = _hash_of(found[name])
                else:
                    entry["parts"] = self._split(found[name], entry["link"])
                    entry["size"] = sum(part["size"] for part in entry["parts"])
                    copied.append(name)
            except OSError as error:
                for part in self._folder.glob(f"{entry['link']}-*"):
                    part.unlink()
                if entry["parts"] is None:
                    self._left_out[f"they could not be copied ({error.strerror})"].append(name)
                    del self._entries[name]
        self._write()
        for name in copied:
            (self._folder / self._entries[name]["link"]).unlink(missing_ok=True)
        return [found[name] for name in copied]

    def copy_to_volume(self, found: Mapping[str, Path], volume: Path, name: str) -> None:
        try:
            target = _new_folder(volume, name)
            for output, path in found.items():
                if path.is_file():
                    (target / output).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target / output)
            self._fields["volume"] = str(target)
        except OSError as error:
            self._notes.append(f"Not all outputs could be written to {volume}: {error.strerror}.")
        self._write()

    def _split(self, path: Path, stem: str) -> list[Json]:
        parts: list[Json] = []
        with path.open("rb") as source:
            while content := source.read(PART_BYTES):
                (self._folder / (name := f"{stem}-{len(parts)}")).write_bytes(content)
                digest = hashlib.sha256(content).hexdigest()
                parts.append({"name": name, "size": len(content), "sha256": digest})
        return parts

    def _write(self, *, is_collected: bool = True) -> None:
        entries = self._entries.values()
        late = [each["name"] for each in entries if each["parts"] is None]
        left_out = {**self._left_out, "there was no time to copy them": late}
        notes = [
            f"Left out, since {why}: {some_of(names)}." for why, names in left_out.items() if names
        ]
        report = {
            **self._fields,
            "version": VERSION,
            "is_collected": is_collected,
            "files": [
                {key: each[key] for key in ("name", "size", "parts")}
                for each in entries
                if each["parts"] is not None
            ],
            "notes": [*self._notes, *self._fields.get("notes", []), *notes],
        }
        write_whole(self._folder / REPORT, json.dumps(report).encode())


def _new_folder(volume: Path, name: str) -> Path:
    """An id can be used again, and a preempted job starts again."""
    volume.mkdir(parents=True, exist_ok=True)
    folder, number = volume / name, 1
    while folder.exists():
        number += 1
        folder = volume / f"{name}-{number}"
    folder.mkdir()
    return folder


def _hash_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _packages() -> dict[str, str]:
    """From the folders' names, since reading each package's metadata takes a second."""
    places = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    if sys.prefix == sys.base_prefix:  # The job's Python looks there, and ours is isolated.
        places.insert(-len(sys.path), site.getusersitepackages())
    packages: dict[str, str] = {}
    for place in filter(None, places):
        for folder in Path(place).glob("*.dist-info"):
            name, _, version = folder.stem.partition("-")
            packages.setdefault(name.lower().replace("_", "-"), version)
    return dict(sorted(packages.items()))
