"""Turns any job into one that is a plain command, which is all that a back end sees."""

import os
import re
import shlex
from dataclasses import replace
from functools import reduce
from pathlib import Path

from rayjob_widgets.spec.calls.capture import capture
from rayjob_widgets.spec.calls.function import call_modules
from rayjob_widgets.spec.calls.notebook import Notebook, notebook_of
from rayjob_widgets.spec.calls.package import write_call
from rayjob_widgets.spec.checks import missing_libraries
from rayjob_widgets.spec.editing import as_fields, with_package
from rayjob_widgets.spec.job_fields import (
    CALL_COMMAND,
    command_of,
    function_name,
    setting,
    shown_params,
)
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.params import fill_in, fill_in_path
from rayjob_widgets.spec.runtime_env import local_folder


def as_command(spec: JobSpec, base: Path, *, is_local: bool = False) -> JobSpec:
    """It blocks while it pickles a function, or reads a notebook."""
    params = shown_params(spec)
    spec = replace(spec, outputs=[fill_in_path(os.fspath(each), params) for each in spec.outputs])
    if callable(function := spec.entrypoint):
        modules = call_modules(capture(function, spec.params), spec, base)
        return _as_call(spec, command_of(spec), function_name(function), modules)
    if path := notebook_of(spec, base):
        return _notebook_as_command(spec, path, base, is_local)
    return replace(spec, entrypoint=fill_in(command_of(spec), spec.params), params={})


def _notebook_as_command(given: JobSpec, path: Path, base: Path, is_local: bool) -> JobSpec:
    content = Notebook(path, given.params).content()
    call = write_call({"kind": "notebook", "notebook": path.name}, {path.name: content})
    spec = as_fields(given)
    if not spec.runtime_env.get("conda"):
        spec = reduce(with_package, missing_libraries(given, base, is_local=is_local), spec)
    if (folder := local_folder(spec, base)) and path.is_relative_to(folder):
        pattern = re.sub(r"[\[\]*?\\]", r"\\\g<0>", f"/{path.relative_to(folder).as_posix()}")
        spec = replace(spec, excludes=[*spec.excludes, pattern])
    spec = replace(spec, submission_id=given.submission_id)
    return _as_call(spec, CALL_COMMAND + shlex.quote(command_of(given)), path.stem, [call])


def _as_call(spec: JobSpec, command: str, name: str, modules: list[str]) -> JobSpec:
    return replace(
        spec,
        entrypoint=command,
        params={},
        name=spec.name or name,
        py_modules=[*setting(spec, "py_modules"), *modules],
        runtime_env={key: value for key, value in spec.runtime_env.items() if key != "py_modules"},
    )
