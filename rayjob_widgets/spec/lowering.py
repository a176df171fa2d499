"""Turns any job into one that is a plain command, which is all that a back end sees."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from rayjob_widgets.remote import rayjob_call
from rayjob_widgets.spec.calls.capture import capture
from rayjob_widgets.spec.calls.function import call_modules
from rayjob_widgets.spec.calls.notebook import Notebook, injected_source, notebook_of
from rayjob_widgets.spec.calls.package import write_call
from rayjob_widgets.spec.checks.job import missing_libraries
from rayjob_widgets.spec.editing import as_fields, with_package
from rayjob_widgets.spec.export.references import param_variables
from rayjob_widgets.spec.job_fields import (
    CALL_COMMAND,
    clean_field,
    command_of,
    function_name,
    setting,
    shown_params,
)
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.params import fill_in, fill_in_path
from rayjob_widgets.spec.runtime_env import local_folder
from rayjob_widgets.spec.upload.patterns import literal_pattern
from rayjob_widgets.spec.wrappers import shown_command


def as_command(spec: JobSpec, base: Path, *, is_local: bool = False) -> JobSpec:
    """Returns the job as a command. This blocks while it pickles or reads a notebook."""
    spec = with_secrets(_with_outputs_filled(spec), param_variables(spec))
    if callable(function := spec.entrypoint):
        modules = call_modules(capture(function, spec.params), spec, base)
        return _as_call(spec, command_of(spec), function_name(function), modules)
    if path := notebook_of(spec, base):
        return _notebook_as_command(spec, path, base, is_local, {})
    return replace(spec, entrypoint=fill_in(command_of(spec), spec.params), params={})


def with_secrets(spec: JobSpec, variables: Mapping[str, str]) -> JobSpec:
    if not variables:
        return spec
    env = {**clean_field("env", spec.env), **variables}
    return replace(spec, env=env, secrets=list(dict.fromkeys([*spec.secrets, *variables])))


def with_params(spec: JobSpec, changes: Mapping[str, Any]) -> JobSpec:
    return replace(spec, params={**spec.params, **changes})


def as_trials(
    spec: JobSpec, points: list[dict[str, Any]], base: Path, *, is_local: bool
) -> list[JobSpec]:
    """A command for each point. They share their files, so a call is packed only once."""
    trials = [_with_outputs_filled(with_params(spec, point)) for point in points]
    if callable(function := spec.entrypoint):
        found = capture(function, {**spec.params, rayjob_call.POINTS: points})
        call = _as_call(spec, "true", function_name(function), call_modules(found, spec, base))
        labels = [shown_command(command_of(trial)) for trial in trials]
    elif path := notebook_of(spec, base):
        sources = [injected_source(trial.params) for trial in trials]
        fullest = max(trials, key=lambda trial: len(trial.params))
        call = _notebook_as_command(fullest, path, base, is_local, {"trials": sources})
        labels = [command_of(spec)] * len(trials)
    else:
        return [replace(t, entrypoint=fill_in(command_of(t), t.params), params={}) for t in trials]
    return [
        replace(call, entrypoint=trial_call(number, label), outputs=trial.outputs)
        for number, (label, trial) in enumerate(zip(labels, trials, strict=True), 1)
    ]


def trial_call(number: int, label: str) -> str:
    return CALL_COMMAND + shlex.join([str(number - 1), label])


def _with_outputs_filled(spec: JobSpec) -> JobSpec:
    if not spec.outputs:
        return spec
    params = shown_params(spec)
    return replace(
        spec, outputs=[fill_in_path(os.fspath(output), params) for output in spec.outputs]
    )


def _notebook_as_command(
    given: JobSpec, path: Path, base: Path, is_local: bool, more: Mapping[str, object]
) -> JobSpec:
    content = Notebook(path, given.params).content()
    call = write_call({"kind": "notebook", "notebook": path.name, **more}, {path.name: content})
    spec = as_fields(given)
    if not spec.runtime_env.get("conda"):
        spec = reduce(with_package, missing_libraries(given, base, is_local=is_local), spec)
    if (folder := local_folder(spec, base)) and path.is_relative_to(folder):
        pattern = literal_pattern(path.relative_to(folder).as_posix())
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
