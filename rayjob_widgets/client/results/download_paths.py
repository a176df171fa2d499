"""Decides where downloaded files go, before any is written."""

import os
from collections.abc import Sequence
from pathlib import Path

from rayjob_widgets.client.results.transfer import is_copy_of
from rayjob_widgets.model.errors import FilesInTheWayError, InvalidInputError
from rayjob_widgets.runs.report import OutputFile
from rayjob_widgets.spec.upload.survey import Tally


def files_to_write(files: Sequence[OutputFile], folder: Path, overwrite: bool) -> list[OutputFile]:
    """Returns the files that ``folder`` does not have yet. It blocks while it compares."""
    if os.path.isfile(folder):
        raise InvalidInputError(f"{folder} is a file. Give a folder to download into.", "to")
    wanted, in_the_way = [], Tally()
    for file in files:
        path = folder / file.name
        if not path.parent.resolve().is_relative_to(folder):
            raise InvalidInputError(
                f"A link would put {file.name} outside {folder}. Choose another folder.", "to"
            )
        if os.path.isfile(path) and is_copy_of(file, path):
            continue
        if os.path.lexists(path):
            in_the_way.add(file.name)
        wanted.append(file)
    if in_the_way.count and not overwrite:
        raise FilesInTheWayError(
            f"Nothing was written, since {folder} has different files named {in_the_way}. "
            "Choose another folder, or pass overwrite=True.",
            "to",
        )
    return wanted
