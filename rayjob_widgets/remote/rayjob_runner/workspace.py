"""A run's own working directory and output folder, which have one path on all of its nodes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from .faults import ignoring
from .layout import Layout
from .outputs import Outputs, Stamp, files_in, find_outputs, matches, stamp_of
from .protocol import OUTPUT_VARIABLE
from .storage import locked, read_json, write_json

OUTPUTS = "outputs"
_WORK, _START, _INPUTS, _SETUP_LOCK = "work", "start.json", "inputs.json", "setup-lock"
_TRAIN_FOLDERS, _COMPARED_BYTES = "train-folders", 4096


def is_upload(folder: Path) -> bool:
    return "working_dir_files" in folder.parts


class Workspace:
    """The first process that asks for it on a node makes it there."""

    def __init__(self, layout: Layout) -> None:
        self.layout, root = layout, layout.folders.private
        self.outputs = root / OUTPUTS
        with locked(root / _SETUP_LOCK):
            if not (root / _START).exists():
                self._create(root)
        self.cwd = Path(read_json(root / _START)["cwd"])
        self._artifacts = Path(layout.logs).parent.resolve() / "artifacts"
        self._made_at = (root / _START).stat().st_mtime_ns

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """What has to change in ``given`` for a process to run here."""
        changes = {OUTPUT_VARIABLE: str(self.outputs), "PWD": str(self.cwd)}
        if "PYTHONPATH" in given:
            entries = given["PYTHONPATH"].split(os.pathsep)
            changes["PYTHONPATH"] = os.pathsep.join(map(self.own_path, entries))
        return changes

    def own_path(self, path: str) -> str:
        """For an absolute path in Ray's folder, the same in the run's copy."""
        upload, real = self.layout.upload, Path(path).resolve()
        if not (upload and Path(path).is_absolute() and real.is_relative_to(upload)):
            return path
        if any(real.is_relative_to(Path(upload, name)) for name in _uv_environments(upload)):
            return path
        return str(self.cwd / real.relative_to(upload))

    def find_outputs(self) -> Outputs:
        return find_outputs(self.outputs, self.cwd, self.layout.patterns, self._before())

    def unchanged_files(self) -> list[Path]:
        return [path for path, stamp in self._before().items() if stamp_of(path) == stamp]

    def own_part_of(self, path: str) -> int | None:
        """Returns where this run began to write a file, or None if it has not written it."""
        with ignoring(OSError):
            status = os.stat(path)  # noqa: PTH116 - A Path takes longer to make.
            if status.st_mtime_ns < self._made_at:
                return None
            original = self.layout.upload and path.replace(str(self.cwd), self.layout.upload, 1)
            if original and original != path and os.path.isfile(original):
                is_untouched = os.stat(original).st_mtime_ns == status.st_mtime_ns  # noqa: PTH116
                return None if is_untouched else _appended_from(Path(original), Path(path))
            return 0
        return None

    def note_working_directory(self) -> None:
        """Ray Train moves its workers to a folder of its own, where they then write their logs."""
        private, cwd = self.layout.folders.private, Path.cwd()
        mark = private / _TRAIN_FOLDERS / cwd.name
        if cwd.parent == self._artifacts and not mark.exists():
            mark.mkdir(parents=True, exist_ok=True)

    def train_folders(self) -> list[str]:
        marks = (self.layout.folders.private / _TRAIN_FOLDERS).glob("*")
        return [str(self._artifacts / mark.name) for mark in marks]

    def note_inputs(self, paths: Iterable[Path]) -> None:
        """Like the upload's files, these are no outputs, and are removed at the run's end."""
        files = {str(path): stamp_of(path) for path in paths}
        write_json(self.layout.folders.private / _INPUTS, files)

    def _before(self) -> dict[Path, Stamp]:
        root = self.layout.folders.private
        files = {**read_json(root / _START)["files"], **(read_json(root / _INPUTS) or {})}
        return {Path(path): stamp for path, stamp in files.items()}

    def _create(self, root: Path) -> None:
        self.outputs.mkdir(exist_ok=True)
        if self.layout.has_own_directory:
            _copy_upload(self.layout.upload, cwd := root / _WORK)
            for entry in Path.cwd().iterdir() if self.layout.links_image else ():
                if not root.resolve().is_relative_to(entry.resolve()):  # That link would loop.
                    (cwd / entry.name).symlink_to(entry)
            watched = list(files_in(cwd))
        else:
            cwd, watched = Path.cwd(), []
        if self.layout.links_image or not self.layout.has_own_directory:
            watched += [path for pattern in self.layout.patterns for path in matches(cwd, pattern)]
        files = {str(path): stamp_of(path) for path in watched}
        write_json(root / _START, {"cwd": str(cwd), "files": files})


def _appended_from(original: Path, path: Path) -> int:
    """Returns the size of ``original`` if ``path`` goes on from there, and else 0."""
    size = original.stat().st_size
    ends = []
    for each in (original, path):
        with each.open("rb") as file:
            file.seek(max(size - _COMPARED_BYTES, 0))
            ends.append(file.read(min(size, _COMPARED_BYTES)))
    return size if ends[0] == ends[1] and path.stat().st_size > size else 0


def _uv_environments(upload: str) -> list[str]:
    """`uv run` makes one in Ray's folder for its workers, and it works only at its own path."""
    return [".venv"] if Path(upload, ".venv/CACHEDIR.TAG").exists() else []


def _copy_upload(upload: str | None, target: Path) -> None:
    def environments(folder: str, _names: list[str]) -> list[str]:
        return _uv_environments(folder) if folder == upload else []

    shutil.rmtree(target, ignore_errors=True)
    if upload is None:
        target.mkdir()
        return
    try:
        shutil.copytree(upload, target, symlinks=True, ignore=environments)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise
