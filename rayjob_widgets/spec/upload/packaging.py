"""Packs local files into archives that are named after their content."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.upload.folder import Entry, Folder, unreadable
from rayjob_widgets.spec.upload.survey import HOW_TO_SHRINK, Survey, survey
from rayjob_widgets.spec.zip_writer import ZipWriter

MAX_PACKAGE_BYTES = 100 * 1024**2  # The dashboard refuses one byte more.
_ARCHIVES = {".zip": ".zip", ".tar.gz": ".tar.gz", ".tgz": ".tar.gz", ".tar.xz": ".tar.xz"}


@dataclass(frozen=True)
class Packer:
    """``on_progress`` hears how many files of how many are done, and may raise to cancel."""

    scratch: Path
    excludes: Sequence[str]
    includes: Sequence[str]
    on_progress: Callable[[int, int], None]

    def pack(self, source: Path, field: str) -> Path:
        """Pack a ``working_dir`` or one of ``py_modules`` into a new file in ``scratch``."""
        draft = self.scratch / "draft"
        is_module = field == "py_modules"
        archive = next((end for end in _ARCHIVES if source.name.endswith(end)), None)
        try:
            if source.is_file() and (source.suffix == ".whl" if is_module else archive):
                if source.stat().st_size > MAX_PACKAGE_BYTES:
                    raise _too_large(source, "Shrink it.", field)
                shutil.copyfile(source, draft)
                digest = _digest(draft)
                name = (
                    f"_ray_pkg_{digest}{_ARCHIVES[archive]}" if archive else _wheel(source, digest)
                )
                return draft.replace(self.scratch / name)
            with draft.open("wb") as file:
                if is_module and source.is_file() and source.suffix == ".py":
                    lone = Folder(source.parent, field=field)
                    self._zip(lone, [Entry(source.name)], Survey(files=1), "", file)
                else:
                    folder = Folder(source, self.excludes, self.includes, field)
                    entries = (item for item in folder.walk() if isinstance(item, Entry))
                    self._zip(folder, entries, survey(folder), f"{source.name}/" * is_module, file)
            return draft.replace(self.scratch / f"_ray_pkg_{_digest(draft)}.zip")
        except OSError as error:
            raise unreadable(error, field) from None

    def _zip(
        self, folder: Folder, entries: Iterable[Entry], whole: Survey, prefix: str, file: IO[bytes]
    ) -> None:
        def step(done: int) -> None:
            self.on_progress(done, whole.files)
            if file.tell() > MAX_PACKAGE_BYTES:
                advice = f"Largest: {whole.largest}. {HOW_TO_SHRINK}"
                raise _too_large(folder.root, advice, folder.field)

        def content(entry: Entry, done: int) -> Iterator[bytes]:
            if not entry.name.endswith("/"):
                with open(f"{folder.root}/{entry.name}", "rb") as source:  # noqa: PTH123 - Speed.
                    while chunk := source.read(256 * 1024):
                        yield chunk
                        step(done)

        with closing(ZipWriter(file)) as archive:
            for done, entry in enumerate(entries):
                _check_name(entry.name, folder.field)
                step(done)
                chunks = content(entry, done)
                archive.add(prefix + entry.name, chunks, is_executable=entry.is_executable)
            archive.finish()
        step(whole.files)


def _check_name(name: str, field: str) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The file name {name!a} is not valid UTF-8. Rename it, or exclude it.", field
        ) from None


def _too_large(source: Path, advice: str, field: str) -> InvalidInputError:
    return InvalidInputError(
        f"{source} is over Ray's limit of 100 MiB when compressed. {advice}", field
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _wheel(source: Path, digest: str) -> str:
    """Name a wheel with the digest as its build tag, so that a rebuilt one is sent again."""
    parts = source.name.split("-")
    if len(parts) not in {5, 6}:
        raise InvalidInputError(
            f"{source.name} is not named as a wheel, such as tools-1.0-py3-none-any.whl. "
            "Give it back its original name.",
            "py_modules",
        )
    return "-".join([*parts[:2], f"0{digest}", *parts[-3:]])
