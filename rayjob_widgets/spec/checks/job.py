"""Finds the mistakes in a job that can be seen from this machine."""

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote import rayjob_call
from rayjob_widgets.remote.rayjob_runner.protocol import INPUT_SCHEME, QUIET_VARIABLE
from rayjob_widgets.secrets.masking import has_mask, mask_text
from rayjob_widgets.spec.calls import notebook
from rayjob_widgets.spec.calls.function import function_problems
from rayjob_widgets.spec.checks.entrypoint import has_open_quote
from rayjob_widgets.spec.checks.environment import environment_problems
from rayjob_widgets.spec.checks.pasted import pasted_problems
from rayjob_widgets.spec.checks.pasted_text import outside_quotes
from rayjob_widgets.spec.checks.script import script_problems
from rayjob_widgets.spec.inputs.local import path_of
from rayjob_widgets.spec.inputs.names import is_local
from rayjob_widgets.spec.job_fields import (
    CALL_COMMAND,
    JobFields,
    command_of,
    job_secrets,
    job_variables,
    lasting_field,
    secret_places,
    setting,
    shown_params,
)
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.params import unfilled_names
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.runtime_env import folder_of, local_folder, package_lines, settings_of
from rayjob_widgets.spec.upload.rules import CHECKPOINTS, OWN_CHECKPOINTS, WRITTEN
from rayjob_widgets.spec.upload.survey import Survey, survey
from rayjob_widgets.spec.wrappers import uses_runner

ALREADY_PACKED = (
    "This job's parameters are packed with its code, which only the handle from its submit can "
    "pack anew. Change them in its cell, and run that again."
)


def find_problems(spec: JobFields, base: Path, *, walks_folder: bool = True) -> list[Problem]:
    """Returns the job's problems, errors first. Relative paths start at ``base``."""
    problems: list[Problem] = []
    checks = [
        _entrypoint,
        pasted_problems,
        script_problems,
        _runner,
        environment_problems,
        _modules,
        _lasting,
        *([_upload] if walks_folder else []),
    ]
    for check in checks:
        try:
            problems += check(spec, base)
        except InvalidInputError as error:
            problems.append(as_problem(error))
    secrets = job_secrets(spec) if problems else []
    problems = [replace(found, message=mask_text(found.message, secrets)) for found in problems]
    return sorted(dict.fromkeys(problems), key=lambda problem: not problem.is_error)


def upload_warnings(found: Survey) -> Iterator[Problem]:
    if left_out := found.skipped.get(CHECKPOINTS):
        text = f"Left out as checkpoints: {left_out}. List in includes what the job needs."
        yield Problem(text, "working_dir")
    if left_out := found.skipped.get(WRITTEN):
        text = f"Left out as {WRITTEN}: {left_out}. List in includes or inputs what the job needs."
        yield Problem(text, "working_dir")
    if left_out := found.skipped.get(OWN_CHECKPOINTS):
        text = f"{left_out} is not uploaded, since a new job starts with no checkpoints."
        yield Problem(text, "checkpoints")
    if found.outside_links.count:
        text = f"Links out of the folder are uploaded as copies: {found.outside_links}."
        yield Problem(text, "working_dir")


def listed_packages(spec: JobFields, base: Path) -> set[str]:
    lines = package_lines(settings_of(spec, base))
    return {canonicalize_name(name[0]) for line in lines if (name := re.match(r"\w[\w.-]*", line))}


def missing_libraries(spec: JobFields, base: Path, *, is_local: bool) -> list[str]:
    """Returns the notebook libraries that the job may lack. A local job has the kernel's."""
    listed = listed_packages(spec, base)
    is_at_hand = importlib.util.find_spec if is_local else lambda _name: False
    return [name for name in notebook.LIBRARIES if not (name in listed or is_at_hand(name))]


def unused_params(spec: JobFields, base: Path) -> list[str]:
    """Returns the parameters for which the command has no placeholder."""
    command = command_of(spec)
    if command.startswith(CALL_COMMAND) or notebook.notebook_of(spec, base):
        return []
    places = " ".join([command, *map(str, spec.outputs)])
    return [name for name in spec.params if f"{{{name}}}" not in places]


def _entrypoint(spec: JobFields, base: Path) -> Iterator[Problem]:
    if callable(spec.entrypoint):
        yield from function_problems(spec.entrypoint, spec)
        return
    for name, value in shown_params(spec).items():
        if has_mask(value) and name not in secret_places(spec):
            text = f"The parameter {name} seems to hold a secret, which everyone would see."
            yield Problem(f"{text} Pass it in env, or list it in not_secrets.", "params", True)
    if path := notebook.notebook_of(spec, base):
        yield from notebook.Notebook(path, spec.params).problems()
    elif spec.params and spec.entrypoint.startswith(CALL_COMMAND):
        yield Problem(ALREADY_PACKED, "params", is_error=True)
    elif not spec.entrypoint.startswith(CALL_COMMAND):
        yield from _placeholders(spec.entrypoint, spec, base)
        if has_open_quote(spec.entrypoint):
            text = "A quote in the command is not closed. Close it, or put a backslash before it."
            yield Problem(text, "entrypoint")


def _placeholders(command: str, spec: JobFields, base: Path) -> Iterator[Problem]:
    """With no parameters, braces in quotes are taken for another program's, such as awk's."""
    unfilled = unfilled_names(command if spec.params else outside_quotes(command), spec.params)
    if unused := unused_params(spec, base):
        fix = f"Did you mean {unfilled[0]}?" if unfilled else "Add it."
        places = " or ".join(f"{{{name}}}" for name in unused[:8])
        which = "those parameters have" if unused[1:] else "that parameter has"
        text = f"The command has no {places}, so {which} no effect. {fix}"
        yield Problem(text, "params")
    elif unfilled:
        yield Problem(f"No parameter is named {unfilled[0]}, so its braces stay as text.", "params")


def _runner(spec: JobFields, base: Path) -> Iterator[Problem]:
    for pattern in (str(output) for output in spec.outputs if ", " in str(output)):
        yield Problem(f"{pattern!r} is taken as one name. List several one by one.", "outputs")
    is_call = callable(spec.entrypoint) or notebook.notebook_of(spec, base)
    if not uses_runner(spec) and (is_call or spec.outputs or spec.output_volume):
        if spec.runner:
            text = "Ray allows no runner beside a container image, so nothing can come back."
            yield Problem(f"{text} Make it the cluster's image.", "runtime_env", bool(is_call))
        else:
            text = "An executed notebook comes back through the runner. Leave out runner=False."
            yield Problem(text, "runner", is_error=True)


def _lasting(spec: JobFields, base: Path) -> Iterator[Problem]:
    if (field := lasting_field(spec)) is None:
        return
    if not uses_runner(spec) or "PYTHONHOME" in job_variables(spec):
        fix = "Leave out runner=False, image_uri, container and PYTHONHOME."
        yield Problem(f"A job with {field} needs the runner. {fix}", field, is_error=True)
    root = local_folder(spec, base)
    for name, origin in spec.inputs.items():
        path = path_of(name, origin, base) if is_local(origin) else None
        if origin.startswith(INPUT_SCHEME) or not (root and os.path.lexists(root / name)):
            continue
        if not (path and os.path.realpath(path) == os.path.realpath(root / name)):
            text = f"The input {name} takes the place of the {name} in the job's folder."
            yield Problem(f"{text} If the job needs both, give the input another name.", "inputs")
    if not re.fullmatch(r"\d*\.?\d+", job_variables(spec).get(QUIET_VARIABLE, "0")):
        yield Problem(f"{QUIET_VARIABLE} takes seconds as a number, such as 30.", "env", True)
    if spec.restarts and not spec.checkpoints:
        text = "With no folder of checkpoints, each restart begins the work again."
        yield Problem(text, "restarts")


def _upload(spec: JobFields, base: Path) -> Iterator[Problem]:
    if folder := folder_of(spec, base):
        yield from upload_warnings(survey(folder))


def _modules(spec: JobFields, base: Path) -> Iterator[Problem]:
    for module in setting(spec, "py_modules"):
        if "://" not in module and not os.path.lexists(path := local_path(module, base)):
            text = f"There is nothing at {path}. Give the path of a package, a .py file or a wheel."
            if path.name == rayjob_call.FOLDER.name:
                text = "This job's code was in the memory of an earlier kernel. Run its cell again."
            yield Problem(text, "py_modules", is_error=True)
