"""Publishes a run's report: the versions that it had, and its output files."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import site
import stat
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .faults import fault_notes, guarding, ignoring, log_error
from .limits import over_the_limit, within_limits
from .outputs import some_of
from .protocol import PART_BYTES, REPORT, VERSION, is_own_file
from .storage import SPARE_BYTES, write_whole

_CHUNK_BYTES = 1024**2
_SPARE = "report.spare"
_UNWRITABLE = "The runner could not list the job's outputs. The disk of its node may be full."

Json = dict[str, Any]


class ReportWriter:
    def __init__(self, folder: Path, patterns: Sequence[str], notes: list[str]) -> None:
        self._folder, self._patterns, self._notes = folder, patterns, notes
        self._fields: Json = {"python": platform.python_version()}
        with guarding("list the job's packages"):
            self._fields["packages"] = _packages()
        self._entries: dict[str, Json] = {}
        # For each reason, the files that are missing because of it.
        self._left_out: defaultdict[str, list[str]] = defaultdict(list)
        self._rounds = 0
        self._write(is_collected=False)
        # The job may fill the disk, and a file can still be renamed then.
        spare = {"version": VERSION, "files": [], "notes": [_UNWRITABLE]}
        (folder / _SPARE).write_text(json.dumps(spare))

    def link(self, found: Mapping[str, Path], notes: list[str], vitals: Json | None) -> None:
        """Publish the files at once, with no hash, in case there is no time for ``copy``."""
        earlier = [self._folder / entry["link"] for entry in self._entries.values()]
        self._left_out.clear()
        sizes = self._sizes_of(found)
        chosen = within_limits(sizes, self._patterns)
        self._left_out[over_the_limit()] += sizes.keys() - chosen
        self._entries, self._rounds = {}, self._rounds + 1
        (self._folder / "files").mkdir(exist_ok=True)
        for name in sorted(chosen, key=lambda name: (not is_own_file(name), name)):
            link, size = f"files/{self._rounds}.{len(self._entries)}", sizes[name]
            self._entries[name] = {"name": name, "size": size, "parts": None, "link": link}
            with ignoring(OSError):  # It is on another file system, and has to be copied.
                os.link(found[name].resolve(), self._folder / link)
                self._entries[name]["parts"] = [{"name": link, "size": size}] if size else []
        self._fields.update(notes=notes, vitals=vitals)
        self._write()
        for path in earlier:
            path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Add the runner's faults, so that no report of a job that ended says it was killed."""
        with guarding("write its report"):
            self._write()
        if (spare := self._folder / _SPARE).exists():
            spare.replace(self._folder / REPORT)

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
                if self._replace_link(found[name], entry):
                    copied.append(name)
            except OSError as error:
                log_error(error)
                if entry["parts"] is None:
                    self._left_out[f"they could not be copied ({error.strerror})"].append(name)
                    del self._entries[name]
        self._write()
        for name in copied:
            (self._folder / self._entries[name]["link"]).unlink(missing_ok=True)
        return [found[name] for name in copied]

    def copy_to_volume(self, found: Mapping[str, Path], volume: Path, name: str) -> None:
        try:
            folder = _new_folder(volume, name)
            for output, path in found.items():
                if os.path.isfile(path):
                    (folder / output).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, folder / output)
            self._fields["volume"] = str(folder)
        except OSError as error:
            self._notes.append(f"Not all outputs could be written to {volume}: {error.strerror}.")
        self._write()

    def _sizes_of(self, found: Mapping[str, Path]) -> dict[str, int]:
        """The size of each plain file. All others are left out."""
        sizes = {}
        for name, path in found.items():
            try:
                status = path.stat()
            except OSError as error:
                self._left_out[f"they could not be read ({error.strerror})"].append(name)
                continue
            if stat.S_ISREG(status.st_mode):
                sizes[name] = status.st_size
            elif stat.S_ISDIR(status.st_mode) and not path.is_symlink():
                self._left_out["these folders could not be read"].append(name)
            else:
                self._left_out["they are not plain files"].append(name)
        return sizes

    def _replace_link(self, path: Path, entry: Json) -> bool:
        """Returns False if there is no room for a copy, so that the link stays and is hashed."""
        has_room = shutil.disk_usage(self._folder).free > entry["size"] + SPARE_BYTES
        if has_room or not entry["parts"] or entry["size"] <= PART_BYTES:
            try:
                entry["parts"] = split_into_parts(path, self._folder, entry["link"])
                entry["size"] = sum(part["size"] for part in entry["parts"])
                return True
            except OSError as error:
                for part in self._folder.glob(f"{entry['link']}-*"):
                    part.unlink()
                if not entry["parts"]:
                    raise
                log_error(error)
        entry["parts"][0]["sha256"] = hash_of(path)
        return False

    def _write(self, *, is_collected: bool = True) -> None:
        entries = self._entries.values()
        late = [entry["name"] for entry in entries if entry["parts"] is None]
        left_out = {**self._left_out, "there was no time to copy them": late}
        notes = [
            f"Left out, since {why}: {some_of(names)}." for why, names in left_out.items() if names
        ]
        report = {
            **self._fields,
            "version": VERSION,
            "is_collected": is_collected,
            "files": [
                {key: entry[key] for key in ("name", "size", "parts")}
                for entry in entries
                if entry["parts"] is not None
            ],
            "notes": [*fault_notes(), *self._notes, *self._fields.get("notes", []), *notes],
        }
        write_whole(self._folder / REPORT, json.dumps(report).encode())
        if is_collected:
            (self._folder / _SPARE).unlink(missing_ok=True)


def write_faults_only(folder: Path) -> None:
    """The report of a runner that could not set itself up."""
    notes = [*fault_notes(), "The command ran without the runner, so no outputs come back."]
    report = {"version": VERSION, "files": [], "notes": notes}
    write_whole(folder / REPORT, json.dumps(report).encode())


def _new_folder(volume: Path, name: str) -> Path:
    """Makes ``name`` or ``name-2``, since an id can be reused and a preempted job starts again."""
    volume.mkdir(parents=True, exist_ok=True)
    folder, number = volume / name, 1
    while folder.exists():
        number += 1
        folder = volume / f"{name}-{number}"
    folder.mkdir()
    return folder


def split_into_parts(path: Path, folder: Path, stem: str) -> list[Json]:
    parts: list[Json] = []
    with path.open("rb") as source:
        while content := source.read(PART_BYTES):
            (folder / (name := f"{stem}-{len(parts)}")).write_bytes(content)
            digest = hashlib.sha256(content).hexdigest()
            parts.append({"name": name, "size": len(content), "sha256": digest})
    return parts


def hash_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _packages() -> dict[str, str]:
    """Each package's version, from its folder's name: reading the metadata takes a second."""
    search_path = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    if sys.prefix == sys.base_prefix:  # The job's Python looks there, and ours is isolated.
        search_path.insert(-len(sys.path), site.getusersitepackages())
    packages: dict[str, str] = {}
    for entry in filter(None, search_path):
        for folder in Path(entry).glob("*.dist-info"):
            name, _, version = folder.stem.partition("-")
            packages.setdefault(name.lower().replace("_", "-"), version)
    return dict(sorted(packages.items()))
