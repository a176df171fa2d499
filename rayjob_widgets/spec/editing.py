"""Variants of a job that the widgets offer."""

from dataclasses import replace
from typing import Any

from rayjob_widgets.spec.job_fields import job_variables
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.pip.index import DIGEST_COMMENT, INDEX_VARIABLES, NO_PROMPT


def as_fields(spec: JobSpec) -> JobSpec:
    """The same job, with all that a field can hold moved out of ``runtime_env``."""
    rest, variables = dict(spec.runtime_env), job_variables(spec)
    rest.pop("env_vars", None)
    variables = {name: value for name, value in variables.items() if NO_PROMPT.get(name) != value}
    moved: dict[str, Any] = {
        name: value for name in ("working_dir", "excludes") if (value := rest.pop(name, None))
    }
    pip = rest.get("pip")
    if isinstance(pip, dict) and not any(value for key, value in pip.items() if key != "packages"):
        pip = pip.get("packages")
    if pip and not isinstance(pip, dict):
        del rest["pip"]
        is_list = isinstance(pip, list | tuple)
        moved["pip"] = [x for x in pip if not x.startswith(DIGEST_COMMENT)] if is_list else pip
    moved |= {field: variables.pop(name, None) for field, name in INDEX_VARIABLES.items()}
    return replace(spec, runtime_env=rest, env=variables, submission_id=None, **moved)


def with_package(spec: JobSpec, package: str) -> JobSpec:
    spec = as_fields(spec)
    for installer in ("pip", "uv"):
        if setting := spec.runtime_env.get(installer):
            options = setting if isinstance(setting, dict) else {"packages": setting}
            options = {**options, "packages": _added(options.get("packages"), package)}
            return replace(spec, runtime_env={**spec.runtime_env, installer: options})
    return replace(spec, pip=_added(spec.pip, package))


def _added(packages: Any, package: str) -> list[str]:
    lines = [f"-r {packages}"] if isinstance(packages, str) else list(packages or ())
    return list(dict.fromkeys([*lines, package]))
