"""Packs a source into the archive that Ray unpacks."""

import hashlib
import stat
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from rayjob_widgets.spec.upload.folder import Entry, unreadable
from rayjob_widgets.spec.upload.source import (
    MAX_PACKAGE_BYTES,
    FileProgress,
    Source,
    read_chunks,
    too_large,
)
from rayjob_widgets.spec.upload.survey import how_to_shrink


def write_package(source: Source, scratch: Path, on_progress: FileProgress) -> Source:
    """Write ``scratch / result.package_name``.

    The result has the hashes of what was really packed, so a file that has changed since the
    scan cannot end up under the old content's name.
    """
    draft = scratch / "draft"

    def step(done: int) -> None:
        on_progress(done, source.survey.files)
        if file.tell() > MAX_PACKAGE_BYTES:
            items = source.survey.large_items if source.field == "working_dir" else []
            advice = f"Largest: {source.survey.largest}. {how_to_shrink(source.root, items)}"
            raise too_large(source.root, advice, source.field, items)

    try:
        with draft.open("wb") as file:
            if source.is_packed:
                [entry] = source.survey.entries
                hashes = {entry.name: _copy(source, entry, file, partial(step, 0))}
            else:
                hashes = _zip(source, file, step)
            step(source.survey.files)
        packed = replace(source, hashes=hashes)
        draft.replace(scratch / packed.package_name)
    except OSError as error:
        raise unreadable(error, source.field) from None
    return packed


def _zip(source: Source, file: IO[bytes], step: Callable[[int], None]) -> dict[str, str]:
    hashes = {}
    with zipfile.ZipFile(file, "w") as archive:
        for done, entry in enumerate(source.survey.entries):
            step(done)
            if entry.name.endswith("/"):
                archive.mkdir(source.prefix + entry.name, 0o755)
                continue
            info = zipfile.ZipInfo(source.prefix + entry.name)
            info.compress_type = zipfile.ZIP_DEFLATED
            info.external_attr = (stat.S_IFREG | (0o755 if entry.is_executable else 0o644)) << 16
            with archive.open(info, "w") as member:
                hashes[entry.name] = _copy(source, entry, member, partial(step, done))
    return hashes


def _copy(source: Source, entry: Entry, target: IO[bytes], step: Callable[[], None]) -> str:
    digest = hashlib.sha256()
    for chunk in read_chunks(source.root, entry):
        digest.update(chunk)
        target.write(chunk)
        step()
    return digest.hexdigest()
