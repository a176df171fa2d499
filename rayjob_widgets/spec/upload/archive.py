"""Lists the files in an archive that is uploaded as it is."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.upload.source import MAX_PACKAGE_BYTES, too_large
from rayjob_widgets.spec.upload.survey import MAX_BYTES, MAX_FILES


def names_in(archive: Path) -> frozenset[str] | None:
    """Returns the archive's file names, or None if listing them would take long."""
    if (info := archive.stat()).st_size > MAX_PACKAGE_BYTES:
        raise too_large(archive, "Shrink it.", "working_dir")
    return _names(archive, (info.st_mtime_ns, info.st_size))


@lru_cache(maxsize=4)
def _names(archive: Path, _version: object) -> frozenset[str] | None:
    names, total = set(), 0
    try:
        for name, unpacked in _members(archive):
            names.add(posixpath.normpath(name))
            if len(names) > MAX_FILES or (total := total + unpacked) > MAX_BYTES:
                return None
    except (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError):
        raise InvalidInputError(
            f"{archive} cannot be unpacked as its name says. Pack it again.", "working_dir"
        ) from None
    return frozenset(names)


def _members(archive: Path) -> Iterator[tuple[str, int]]:
    """Each name, and how much has to be unpacked to get to the next."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((name, 0) for name in zipped.namelist())
    else:
        with tarfile.open(archive) as tar:
            yield from ((member.name, member.size + tarfile.BLOCKSIZE) for member in tar)
