"""A run's own working directory and output folder, and what the command has written there."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .protocol import OUTPUT_VARIABLE, PROGRESS

_NAMED_FILES = 3

# Changes whenever a file is written or replaced.
Stamp = tuple[int, int, int]


class Workspace:
    """``is_fresh`` asks for an empty working directory, if the job has no upload."""

    def __init__(self, root: Path, patterns: Sequence[str], *, is_fresh: bool = False) -> None:
        self.outputs = root / "outputs"
        self.outputs.mkdir()
        self.notes: list[str] = []
        self._patterns, self._own = patterns, root / "work"
        # Without an upload a command may rely on what the image has there, so it stays.
        self.cwd = self._shared = Path.cwd()
        if "working_dir_files" in self._shared.parts:
            self._copy_upload()
        elif is_fresh:
            self.cwd = self._own
            self.cwd.mkdir()
        watched = _files_in(self.cwd) if self.cwd == self._own else self._matches_of_all()
        self._before = {path: _stamp(path) for path in watched}

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """What has to change in ``given`` for a command to run here."""
        changes = {OUTPUT_VARIABLE: str(self.outputs), "PWD": str(self.cwd)}
        if "working_dir_files" in self._shared.parts and "PYTHONPATH" in given:
            changes["PYTHONPATH"] = os.pathsep.join(
                str(self.cwd) if entry and Path(entry).resolve() == self._shared else entry
                for entry in given["PYTHONPATH"].split(os.pathsep)
            )
        return changes

    def find_outputs(self) -> tuple[dict[str, Path], list[str]]:
        """Each output by its name, and a sentence for all that is amiss."""
        found = {str(path.relative_to(self.outputs)): path for path in _files_in(self.outputs)}
        found.pop(PROGRESS, None)
        notes, hidden = [], []
        for pattern in self._patterns:
            matches = _matches(self.cwd, pattern)
            written = [path for path in matches if _stamp(path) != self._before.get(path)]
            for path in written:
                if found.setdefault(name := str(path.relative_to(self.cwd)), path) != path:
                    hidden.append(name)
            if old := [str(path.relative_to(self.cwd)) for path in {*matches} - {*written}]:
                notes.append(f"Left out, since this run did not write them: {some_of(old)}.")
            elif not (written or _matches(self.outputs, pattern)):
                notes.append(f"The output {pattern} matched no file.")
        if hidden:
            notes.append(f"Left out, since {OUTPUT_VARIABLE} has the same name: {some_of(hidden)}.")
        return found, notes

    def tidy(self, collected: Sequence[Path]) -> None:
        """Of our own folders' files, keep only those of which there is no other copy."""
        unchanged = [path for path, stamp in self._before.items() if _stamp(path) == stamp]
        for path in [*collected, *unchanged]:
            # The command may have linked a folder of ours to one that is not.
            if path.parent.resolve().is_relative_to(self._own.parent.resolve()):
                path.unlink(missing_ok=True)

    def _copy_upload(self) -> None:
        try:
            self.cwd = Path(shutil.copytree(self._shared, self._own, symlinks=True))
        except OSError:
            shutil.rmtree(self._own, ignore_errors=True)
            self.notes.append(
                "Its folder could not be copied on the node, whose disk may be full. So it ran "
                "in the folder that all jobs with these files share."
            )

    def _matches_of_all(self) -> list[Path]:
        return [path for pattern in self._patterns for path in _matches(self.cwd, pattern)]


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(sorted(names)[:_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")


def _matches(folder: Path, pattern: str) -> list[Path]:
    is_literal = os.path.lexists(folder / pattern)
    wanted = f"{glob.escape(str(folder))}/{glob.escape(pattern) if is_literal else pattern}"
    # Unlike Path.glob, this takes "**" at the end, and leaves out hidden files as a shell does.
    tops = filter(os.path.lexists, glob.glob(wanted, recursive=True))  # noqa: PTH207
    return list(dict.fromkeys(path for top in tops for path in _files_in(Path(top))))


def _files_in(top: Path) -> Iterator[Path]:
    """A link to a folder is followed only if it is ``top``. Any other is listed as it is."""
    if not top.is_dir():
        yield top
    for folder, folders, names in os.walk(top):
        yield from (Path(folder, name) for name in names)
        yield from filter(Path.is_symlink, (Path(folder, name) for name in folders))


def _stamp(path: Path) -> Stamp | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return (0, 0, 0) if path.is_symlink() else None
