"""Prepares a function or a cell for upload."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote import rayjob_call
from rayjob_widgets.spec.calls.capture import Capture, capture, variable_problems
from rayjob_widgets.spec.calls.imports import follow_imports
from rayjob_widgets.spec.calls.package import write_call
from rayjob_widgets.spec.calls.spawning import spawn_problems
from rayjob_widgets.spec.job_fields import JobFields, function_name, secret_marks, setting
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.runtime_env import local_folder


def as_keywords(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The same call, with each argument under its name wherever the function allows that."""
    try:
        slots = [*inspect.signature(function, follow_wrapped=False).parameters.values()]
        names = [
            slot.name
            for slot in slots[: len(arguments)]
            if slot.kind is slot.POSITIONAL_OR_KEYWORD and slot.name not in keywords
        ]
        return function, {**dict(zip(names, arguments, strict=True)), **keywords}
    except (TypeError, ValueError):
        return partial(function, *arguments) if arguments else function, {**keywords}


def function_problems(function: Callable[..., Any], spec: JobFields) -> Iterator[Problem]:
    if type(function).__module__.startswith("ray.") and hasattr(function, "remote"):
        text = "A job's function is called directly. Leave out @ray.remote, or call it from one."
        raise InvalidInputError(text, "entrypoint")
    check_fit(function, spec.params)
    yield from variable_problems(found := capture(function, spec.params), secret_marks(spec))
    lines = (text for lines in found.sources.values() for _, text in sorted(lines.items()))
    yield from spawn_problems("".join(lines))


def check_fit(function: Callable[..., Any], params: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(**params)
    except TypeError as error:
        text = f"The parameters do not fit {function_name(function)}: {error}. Correct them."
        raise InvalidInputError(text, "params") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


def call_modules(found: Capture, spec: JobFields, base: Path, cell: str | None = None) -> list[str]:
    """Returns the ``py_modules`` that ``spec`` needs to make this call, or to run ``cell``."""
    kind = "function" if cell is None else "cell"
    contents = {rayjob_call.PICKLE: found.pickled}
    if cell is not None:
        contents[rayjob_call.CELL] = cell.encode()
    folder = write_call({"kind": kind, "python": found.python, "sources": found.sources}, contents)
    return [*_missing_modules(found.modules, spec, base), folder]


def _missing_modules(modules: Iterable[str], spec: JobFields, base: Path) -> Iterator[str]:
    given = {local_path(module, base).name for module in setting(spec, "py_modules")}
    folder = local_folder(spec, base)
    for path in follow_imports(modules).local:
        if path.name not in given and not (folder and (folder / path.name).exists()):
            yield str(path)
