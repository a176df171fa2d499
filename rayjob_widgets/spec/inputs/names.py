"""Checks the names that a job's inputs and checkpoints have in its folder, and their origins."""

import itertools
import os
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, Self

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote.rayjob_runner.protocol import INPUT_SCHEME
from rayjob_widgets.spec import values

JOB_SCHEME = "job://"
_MAX_INPUTS, _LONGEST_NAME = 100, 200


class JobOrigin(str):
    """Reads ``job://ID``, and has the handle that it was given as. A copy of it is plain text."""

    job: Any

    def __new__(cls, job: Any) -> Self:
        origin = super().__new__(cls, JOB_SCHEME + job.id)
        origin.job = job
        return origin

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def is_local(origin: str) -> bool:
    return not origin.startswith((JOB_SCHEME, INPUT_SCHEME))


def name_in_job(value: object, field: str) -> str:
    given = values.text(value, field).strip()
    name = PurePosixPath(given)
    if not name.parts or given[0] in "/~$" or ".." in name.parts:
        fix = " To keep it on a volume, give that as output_volume." * (field == "checkpoints")
        raise InvalidInputError(
            f"{shorten(given, 60)!r} is not inside the job's folder. Give a relative name, such "
            f"as {'ckpt' if field == 'checkpoints' else 'data'}.{fix}",
            field,
        )
    if len(given.encode(errors="replace")) > _LONGEST_NAME or not given.isprintable():
        raise InvalidInputError(
            f"A name in {field} is over {_LONGEST_NAME} bytes, or not printable. Change it.", field
        )
    if field == "checkpoints" and "*" in given:
        raise InvalidInputError(
            f"checkpoints takes a folder, such as ckpt, and not the pattern {given!r}.", field
        )
    return str(name)


def clean_inputs(value: object) -> dict[str, str]:
    if value is not None and not isinstance(value, Mapping):
        raise InvalidInputError(
            'inputs takes a dict of names and paths, such as {"data": "~/datasets/cats"}.', "inputs"
        )
    if len(given := values.mapping(value, "inputs")) > _MAX_INPUTS:
        raise InvalidInputError(
            f"inputs is over the limit of {_MAX_INPUTS} names. Give their folder.", "inputs"
        )
    inputs = {name_in_job(name, "inputs"): _origin(name, item) for name, item in given.items()}
    if len(inputs) < len(given):
        raise InvalidInputError("Two inputs have the same name. Rename one.", "inputs")
    return inputs


def refuse_overlaps(inputs: Mapping[str, str], checkpoints: object) -> None:
    names = [*inputs, *([str(checkpoints)] if checkpoints else [])]
    for one, other in itertools.permutations(names, 2):
        if PurePosixPath(one).is_relative_to(other):
            relation = "is given twice" if one == other else f"lies inside {other}"
            raise InvalidInputError(
                f"Each input, and the folder of checkpoints, needs a place of its own, but {one} "
                f"{relation}. Rename one.",
                "inputs",
            )


def _origin(name: str, given: object) -> str:
    if isinstance(given, JobOrigin):
        return given
    # A handle is of a layer above, so it is known by its methods.
    if hasattr(given, "download") and hasattr(given, "resubmit"):
        return JobOrigin(given)
    if not isinstance(given, str | os.PathLike) or not (
        text := values.text(given, "inputs").strip()
    ):
        raise InvalidInputError(
            f"The input {name} takes the path of a file or a folder, or a Job.", "inputs"
        )
    if "://" in text and is_local(text):
        raise InvalidInputError(
            f"The input {name} is a URL. Download it in the job, or give a path on this machine.",
            "inputs",
        )
    return text
