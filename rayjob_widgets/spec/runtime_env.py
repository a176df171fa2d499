"""The settings in a job's ``runtime_env``, with the files that they name read in."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.inputs.names import is_local
from rayjob_widgets.spec.job_fields import JobFields, clean_field, job_variables, setting
from rayjob_widgets.spec.local_files import local_path, named_path, read_text
from rayjob_widgets.spec.parsing.data_file import invalid_yaml
from rayjob_widgets.spec.pip.index import (
    NO_PROMPT,
    bind_to_index,
    for_uv,
    names_an_index,
)
from rayjob_widgets.spec.pip.requirements import expand_requirements
from rayjob_widgets.spec.upload.folder import Folder
from rayjob_widgets.spec.upload.rules import INPUTS, OWN_CHECKPOINTS
from rayjob_widgets.spec.upload.source import archive_suffix


def local_folder(spec: JobFields, base: Path) -> Path | None:
    working_dir = setting(spec, "working_dir")
    if not working_dir or "://" in working_dir:
        return None
    archive = named_path(working_dir, base)
    return archive if os.path.isfile(archive) else local_path(working_dir, base)


def folder_of(spec: JobFields, base: Path) -> Folder | None:
    """The folder that is uploaded, unless there is none, or it is an archive or remote."""
    root = local_folder(spec, base)
    if root is None or (os.path.isfile(root) and archive_suffix(root.name)):
        return None
    return Folder(
        root, setting(spec, "excludes"), spec.includes, reserved=reserved_names(spec, base)
    )


def reserved_names(spec: JobFields, base: Path) -> dict[str, str]:
    """What is not uploaded with the folder, since it is an input or the job's checkpoints."""
    if not (spec.inputs or spec.checkpoints) or (root := local_folder(spec, base)) is None:
        return {}
    paths = (named_path(origin, base) for origin in spec.inputs.values() if is_local(origin))
    inside = [path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)]
    reserved = dict.fromkeys([*spec.inputs, *inside], INPUTS)
    return {**reserved, str(spec.checkpoints): OWN_CHECKPOINTS} if spec.checkpoints else reserved


def package_lines(settings: Mapping[str, Any]) -> list[str]:
    return list((settings.get("pip") or settings.get("uv") or {}).get("packages", []))


def settings_of(spec: JobFields, base: Path) -> dict[str, Any]:
    """Returns the job's ``runtime_env`` without its uploads."""
    runtime_env = {
        key: value
        for key, value in spec.runtime_env.items()
        if value is not None and key not in {"excludes", "working_dir", "py_modules"}
    }
    variables = job_variables(spec)
    if variables:
        variables = runtime_env["env_vars"] = (
            for_uv(variables) if "uv" in runtime_env else variables
        )

    # Ray reads runtime_env's files from the current folder; our own field prefers the job's.
    uploaded = local_folder(spec, base)
    search = [uploaded or base, base] if spec.pip else [base, uploaded or base]
    installers = {
        "pip": runtime_env.pop("pip", None) or spec.pip,
        "uv": runtime_env.pop("uv", None),
    }
    for installer, packages in installers.items():
        if options := _installer_options(packages, search, uploaded):
            if names_an_index(options["packages"], variables):
                variables = runtime_env["env_vars"] = {**NO_PROMPT, **variables}
            options["packages"] = bind_to_index(options["packages"], variables)
            runtime_env[installer] = options
    if str(conda := runtime_env.get("conda")).endswith((".yml", ".yaml")):
        runtime_env["conda"] = _read_yaml(local_path(str(conda), base))
    _check_sendable(runtime_env)
    return runtime_env


def _installer_options(given: Any, search: list[Path], uploaded: Path | None) -> dict[str, Any]:
    options = dict(given) if isinstance(given, Mapping) else {"packages": given}
    if "packages" not in options:
        raise InvalidInputError("A pip or uv dict needs the key 'packages'. Add it.", "pip")
    lines = expand_requirements(clean_field("pip", options["packages"]) or (), search, uploaded)
    return {**options, "packages": lines} if lines else {}


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path, "runtime_env"))
    except yaml.YAMLError as error:
        raise invalid_yaml(path, error, "runtime_env") from None


def _check_sendable(runtime_env: dict[str, Any]) -> None:
    installers = [key for key in ("pip", "uv", "conda") if runtime_env.get(key)]
    if len(installers) > 1:
        raise InvalidInputError(
            f"Ray takes one installer, but {' and '.join(installers)} are given. Keep one.", "pip"
        )
    for key, value in runtime_env.items():
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            raise InvalidInputError(
                f"runtime_env[{key!r}] cannot be sent. Use only text, numbers, lists and dicts.",
                "runtime_env",
            ) from None
