"""Finds the files that a user names, and reads them however they were saved."""

import math
import os
from pathlib import Path

import charset_normalizer

from rayjob_widgets.model.errors import InvalidInputError

_MAX_BYTES = 2 * 1024**2
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def local_path(path: str, base: Path) -> Path:
    # expanduser from os.path leaves "~nobody" alone, where Path's raises.
    try:
        return Path(os.path.realpath(base / os.path.expanduser(path)))  # noqa: PTH111
    except ValueError:
        raise InvalidInputError(
            "A path holds a character that no file name can. Retype it."
        ) from None


def named_path(path: str, base: Path) -> Path:
    """Like ``local_path``, but a link keeps its own name, which is the name the job sees."""
    resolved, (folder, name) = local_path(path, base), os.path.split(path.rstrip("/"))
    is_named = name not in {"", ".", ".."} and not (name.startswith("~") and not folder)
    return local_path(folder, base) / name if is_named else resolved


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
    if (text := decode_text(data)) is None:
        raise InvalidInputError(f"{path} is not a text file. Save it as UTF-8.", field)
    return text


def decode_text(data: bytes) -> str | None:
    # No threshold: tokens and hashes look like noise, and are text all the same.
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    return None if match is None or "\0" in str(match) else str(match)
