"""Prepares the copy of a notebook that runs as a job."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from rayjob_widgets.formatting import format_count, shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.calls.own_statements import (
    OwnStatements,
    assigned_names,
    imported_modules,
    syntax_error,
)
from rayjob_widgets.spec.calls.spawning import spawn_problems
from rayjob_widgets.spec.job_fields import JobFields
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.runtime_env import local_folder
from rayjob_widgets.tracing import ignoring

LIBRARIES = ("nbclient", "ipykernel")
_NAMED_STATEMENTS = 8
_MAX_BYTES = 200 * 1000**2
_PARAMETERS, _INJECTED = "parameters", "injected-parameters"
_PIP_INSTALL = re.compile(r"^[ \t]*[%!][^\n#]{0,100}?\bpip3? install ([^\n#]*)", re.MULTILINE)
_UPGRADE = re.compile(r"(?<!\S)(?:-q*Uq*|--upgrade|--force-reinstall)(?!\S)")
_BARE_RAY = re.compile(r"""(?<![^\s"'])ray(?:\[[\w,-]*\])?(?![^\s"'])""")

Cell = dict[str, Any]


def notebook_of(spec: JobFields, base: Path) -> Path | None:
    """The file that the entrypoint names, if it is nothing but the path of a notebook."""
    if not isinstance(text := spec.entrypoint, str) or not text.rstrip("'\"").endswith(".ipynb"):
        return None
    folder = local_folder(spec, base)
    folder = folder if folder and folder.is_dir() else base
    if os.path.isfile(path := local_path(text, folder)):
        return path
    try:
        [name] = shlex.split(text)
        return local_path(name, folder)
    except ValueError:
        return None


class Notebook:
    """A notebook without old outputs or uses of this package, and with its parameters set."""

    def __init__(self, path: Path, params: Mapping[str, Any]) -> None:
        self._name, self._params = path.name, params
        self._fields = _read(path)
        self._cells = [cell for cell in self._fields["cells"] if _INJECTED not in _tags(cell)]
        own = OwnStatements()
        for cell in self._cells:
            if cell["cell_type"] != "code":
                continue
            source = own.left_out_of("".join(cell["source"]))
            cell.update(source=source, outputs=[], execution_count=None)
            cell["metadata"] = {"tags": _tags(cell)}
        self._left_out = own.left_out
        self._defaults = next((cell for cell in self._cells if _PARAMETERS in _tags(cell)), None)

    def content(self) -> bytes:
        cells = list(self._cells)
        if self._params:
            after = next((n for n, cell in enumerate(cells, 1) if cell is self._defaults), 0)
            cells.insert(after, self._injected_cell())
        # Saved widget state is old output too.
        metadata = {key: v for key, v in self._fields["metadata"].items() if key != "widgets"}
        return json.dumps({**self._fields, "cells": cells, "metadata": metadata}).encode()

    def modules(self) -> set[str]:
        return {module for source in self._sources for module in imported_modules(source)}

    def installs(self) -> list[Requirement]:
        """Returns the packages that its cells install with pip."""
        found = []
        for line in _PIP_INSTALL.findall("\n".join(self._sources)):
            with ignoring(ValueError):
                for word in shlex.split(line, comments=True):
                    with ignoring(InvalidRequirement):
                        found.append(Requirement(word))
        return found

    def upgrades_ray(self) -> bool:
        lines = _PIP_INSTALL.findall("\n".join(self._sources))
        return any(_UPGRADE.search(line) and _BARE_RAY.search(line) for line in lines)

    @property
    def _sources(self) -> list[str]:
        return [cell["source"] for cell in self._cells if cell["cell_type"] == "code"]

    def problems(self) -> Iterator[Problem]:
        yield from spawn_problems("\n".join(self._sources))
        if self._left_out:
            shown = "; ".join(
                shorten(mask_text(line), 60) for line in self._left_out[:_NAMED_STATEMENTS]
            )
            if len(self._left_out) > _NAMED_STATEMENTS:
                shown += "; …"
            yield Problem(
                "So that it submits nothing from the cluster, the job leaves out "
                f"{format_count(len(self._left_out), 'statement')} using rayjob_widgets: {shown}",
                "entrypoint",
            )
        if self._params and self._defaults is None:
            yield Problem(
                f'{self._name} has no cell with the tag "parameters", so they are set at its top, '
                "where its own values would replace them. Tag the cell that sets the defaults.",
                "params",
            )
        elif self._defaults and (error := syntax_error("".join(self._defaults["source"]))):
            yield Problem(f"The parameters cell has a syntax error at {error}.", "entrypoint")
        elif self._defaults:
            known = assigned_names("".join(self._defaults["source"]))
            if unknown := ", ".join(name for name in self._params if name not in known):
                yield Problem(
                    f"The parameters cell does not set {unknown}. Is it misspelt?", "params"
                )

    def _injected_cell(self) -> Cell:
        return {
            **({"id": _INJECTED} if self._fields.get("nbformat_minor", 0) >= 5 else {}),
            "cell_type": "code",
            "metadata": {"tags": [_INJECTED]},
            "source": injected_source(self._params),
            "outputs": [],
            "execution_count": None,
        }


def injected_source(params: Mapping[str, Any]) -> str:
    return "# Parameters\n" + "".join(f"{name} = {_literal(v)}\n" for name, v in params.items())


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidInputError(
                f"{path} is over the limit of 200 MB. Clear its outputs.", "entrypoint"
            )
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read the notebook {path}: {error.strerror}. Correct its path, or the folder.",
            "entrypoint",
        ) from None
    try:
        fields: dict[str, Any] = json.loads(content)
        language = fields["metadata"].get("kernelspec", {}).get("language", "python").lower()
        for cell in fields["cells"]:
            _tags(cell), cell["cell_type"], "".join(cell["source"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InvalidInputError(
            f"{path} is not a notebook of format 4. Open it in Jupyter, and save it.", "entrypoint"
        ) from None
    if language != "python":
        raise InvalidInputError(
            f"{path} is not in Python. Give a command that runs it.", "entrypoint"
        )
    return fields


def _tags(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags") or ())


def _literal(value: object) -> str:
    match value:
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case dict():
            return f"{{{', '.join(f'{key!r}: {_literal(item)}' for key, item in value.items())}}}"
        case _:
            return repr(value)
