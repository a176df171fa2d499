"""Remembers the files that this package wrote for the user, so that uploads leave them out."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rayjob_widgets.stored_json import read_json, write_json
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

FORMAT_VERSION = 1
_MOST_FILES = 50_000


@dataclass(frozen=True)
class WrittenFiles:
    # Each file's size and time, by its real path. One that the user has changed is the user's.
    files: dict[str, tuple[int, int]] = field(default_factory=dict)

    def has(self, path: str, info: os.stat_result) -> bool:
        return self.files.get(path) == (info.st_size, info.st_mtime_ns)


def written_files() -> WrittenFiles:
    return read_json(_path(), WrittenFiles, FORMAT_VERSION) or WrittenFiles()


def note_written(paths: Iterable[Path]) -> None:
    """If that fails, the files are only uploaded as any others."""
    with ignoring(OSError):
        files = {
            path: stamp for path, stamp in written_files().files.items() if os.path.isfile(path)
        }
        for path in filter(os.path.isfile, paths):
            files[str(path.resolve())] = (info := path.stat()).st_size, info.st_mtime_ns
        _path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(_path(), WrittenFiles(dict([*files.items()][-_MOST_FILES:])), FORMAT_VERSION)


def _path() -> Path:
    return data_folder() / "written.json"
