"""Packs local files into archives that are named after their content."""

import hashlib
import shutil
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.folder import HOW_TO_SHRINK, Entry, largest_items, list_folder, unreadable

MAX_PACKAGE_BYTES = 100 * 1024**2  # The dashboard refuses one byte more.
_ARCHIVES = {".zip": ".zip", ".tar.gz": ".tar.gz", ".tgz": ".tar.gz", ".tar.xz": ".tar.xz"}


def pack(source: Path, excludes: Sequence[str], field: str, scratch: Path) -> Path:
    """Pack a ``working_dir`` or one of ``py_modules`` into a new file in ``scratch``."""
    draft = scratch / "draft"
    is_module = field == "py_modules"
    archive = next((end for end in _ARCHIVES if source.name.endswith(end)), None)
    try:
        if source.is_file() and (source.suffix == ".whl" if is_module else archive):
            _check_size(source.stat().st_size, source, [], field)
            shutil.copyfile(source, draft)
            digest = _digest(draft)
            name = f"_ray_pkg_{digest}{_ARCHIVES[archive]}" if archive else _wheel(source, digest)
            return draft.replace(scratch / name)
        if is_module and source.is_file() and source.suffix == ".py":
            _zip(source.parent, [Entry(source.name)], "", draft, field)
        else:
            prefix = source.name + "/" if is_module else ""
            _zip(source, list_folder(source, excludes, field), prefix, draft, field)
        return draft.replace(scratch / f"_ray_pkg_{_digest(draft)}.zip")
    except OSError as error:
        raise unreadable(error, field) from None


def _zip(root: Path, entries: list[Entry], prefix: str, target: Path, field: str) -> None:
    with target.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for entry in entries:
            _check_name(entry.name, field)
            # No timestamps, and only two modes: equal content must give equal bytes.
            info = zipfile.ZipInfo(prefix + entry.name)
            if info.is_dir():
                archive.mkdir(info.filename, 0o755)
                continue
            info.external_attr = (stat.S_IFREG | (0o755 if entry.is_executable else 0o644)) << 16
            info.compress_type = zipfile.ZIP_DEFLATED
            with (root / entry.name).open("rb") as content, archive.open(info, "w") as packed:
                while chunk := content.read(1024**2):
                    packed.write(chunk)
                    _check_size(file.tell(), root, entries, field)
    _check_size(target.stat().st_size, root, entries, field)


def _check_name(name: str, field: str) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The file name {name!a} is not valid UTF-8. Rename it, or exclude it.", field
        ) from None


def _check_size(size: int, source: Path, entries: list[Entry], field: str) -> None:
    if size > MAX_PACKAGE_BYTES:
        advice = f"Largest: {largest_items(entries)}. {HOW_TO_SHRINK}" if entries else "Shrink it."
        raise InvalidInputError(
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
