"""Finds the files that a user names, and reads them however they were saved."""

import codecs
import os
from pathlib import Path

from rayjob_widgets.errors import InvalidInputError

_MAX_BYTES = 2 * 1024**2
# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def local_path(path: str, base: Path) -> Path:
    # expanduser from os.path leaves "~nobody" alone, where Path's raises.
    return Path(os.path.realpath(base / os.path.expanduser(path)))  # noqa: PTH111


def read_text(path: Path, field: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions.", field
        ) from None
    if len(data) > _MAX_BYTES:
        raise InvalidInputError(f"{path} is over the limit of 2 MiB. Is it the right file?", field)
    encoding = next((name for marks, name in _ENCODINGS if data.startswith(marks)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InvalidInputError(f"{path} is not a text file. Save it as UTF-8.", field)
    return text
