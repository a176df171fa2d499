"""What is to be uploaded from one path, named after its content without being packed."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.upload.folder import Entry, Folder, unreadable
from rayjob_widgets.spec.upload.survey import FolderTooLargeError, Survey, survey

MAX_PACKAGE_BYTES = 100 * 1024**2  # The dashboard refuses one byte more.
_ARCHIVES = {".zip": ".zip", ".tar.gz": ".tar.gz", ".tgz": ".tar.gz", ".tar.xz": ".tar.xz"}
_CHUNK_BYTES = 1024**2

# Is called with the number of files done and their total, and may raise to cancel.
FileProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Source:
    """A ``working_dir``, or one of ``py_modules``. The survey's names start at ``root``."""

    field: str
    root: Path
    survey: Survey
    # Each file's SHA-256.
    hashes: Mapping[str, str]
    # The prefix of every name in the package.
    prefix: str = ""
    # Whether its one file is an archive or a wheel, which is sent as it is.
    is_packed: bool = False

    @cached_property
    def package_name(self) -> str:
        listing = [
            (self.prefix + entry.name, entry.is_executable, self.hashes.get(entry.name))
            for entry in self.survey.entries
        ]
        digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]
        if not self.is_packed:
            return f"_ray_pkg_{digest}.zip"
        [name] = self.hashes
        suffix = archive_suffix(name)
        return f"_ray_pkg_{digest}{suffix}" if suffix else _wheel_name(name, digest)


def scan_source(
    path: Path,
    field: str,
    excludes: Sequence[str],
    includes: Sequence[str],
    on_progress: FileProgress,
    reserved: Mapping[str, str] | None = None,
) -> Source:
    """Walk ``path`` once, and hash the files to upload."""
    is_module = field == "py_modules"
    try:
        is_file = path.is_file()
        is_packed = is_file and bool(
            path.suffix == ".whl" if is_module else archive_suffix(path.name)
        )
        if is_packed or (is_file and is_module and path.suffix == ".py"):
            root, prefix, found = path.parent, "", Survey()
            found.add(Entry(path.name, path.stat().st_size))
        else:
            root, prefix = Path(os.path.realpath(path)), f"{path.name}/" if is_module else ""
            found = survey(Folder(root, excludes, includes, field, reserved))
        if is_packed and found.size > MAX_PACKAGE_BYTES:
            raise too_large(path, "Shrink it.", field)
        hashes = {}
        for done, entry in enumerate(found.entries):
            on_progress(done, found.files)
            _check_name(entry.name, field)
            if not entry.name.endswith("/"):
                digest = hashlib.sha256()
                for chunk in read_chunks(root, entry):
                    digest.update(chunk)
                hashes[entry.name] = digest.hexdigest()
    except OSError as error:
        raise unreadable(error, field) from None
    return Source(field, root, found, hashes, prefix, is_packed)


def read_chunks(root: Path, entry: Entry) -> Iterator[bytes]:
    with open(f"{root}/{entry.name}", "rb", buffering=0) as file:  # noqa: PTH123 - Speed.
        while chunk := file.read(min(entry.size + 4096, _CHUNK_BYTES)):
            yield chunk


def too_large(path: Path, advice: str, field: str, items: Sequence[str] = ()) -> InvalidInputError:
    return FolderTooLargeError(
        f"{path} is over Ray's limit of 100 MiB when compressed. {advice}", field, items
    )


def archive_suffix(name: str) -> str | None:
    return next((suffix for end, suffix in _ARCHIVES.items() if name.endswith(end)), None)


def _check_name(name: str, field: str) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The file name {name!a} is not valid UTF-8. Rename it, or exclude it.", field
        ) from None


def _wheel_name(name: str, digest: str) -> str:
    """Uses the digest as the wheel's build tag, so that a rebuilt wheel is sent again."""
    parts = name.split("-")
    if len(parts) not in {5, 6}:
        raise InvalidInputError(
            f"{name} is not named as a wheel, such as tools-1.0-py3-none-any.whl. "
            "Give it back its original name.",
            "py_modules",
        )
    return "-".join([*parts[:2], f"0{digest}", *parts[-3:]])
