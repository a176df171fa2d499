"""A job's fields, checked and in normal form. ``JobSpec`` adds what is built on them."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import Marks, filled_secrets, is_secret, marks_of, secrets_in
from rayjob_widgets.secrets.masking import MASK, mask_data
from rayjob_widgets.spec import values
from rayjob_widgets.spec.inputs import names
from rayjob_widgets.spec.job_id import check_job_id
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.params import Opaque, Params, clean_params, described, plain_params
from rayjob_widgets.spec.parsing import ray_files, typed_text
from rayjob_widgets.spec.pip.index import INDEX_VARIABLES, check_index_url, trusted_host
from rayjob_widgets.spec.quantities import parse_bytes, parse_count, parse_whole

PathLike = str | os.PathLike[str]

# Runs a function, a cell or a notebook. A label follows.
CALL_COMMAND = "python3 -m rayjob_call "
LASTING_FIELDS = ("inputs", "checkpoints", "restarts")
_NOTEBOOK = re.compile(r"""\S+\.ipynb|(["']).+\.ipynb\1""")
_MAX_RANKS_EACH_WAY, _MAX_RESTARTS = 1024, 100
_MAX_OUTPUT_PATTERNS, _LONGEST_OUTPUT_PATTERN = 100, 300


@dataclass(frozen=True, repr=False)
class JobFields:
    entrypoint: str | Callable[..., Any]
    _: KW_ONLY
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    outputs: Sequence[PathLike] = ()
    output_volume: PathLike | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    checkpoints: PathLike | None = None
    restarts: int | None = None
    name: str | None = None
    working_dir: PathLike | None = None
    py_modules: Sequence[PathLike | ModuleType] = ()
    excludes: Sequence[str] = ()
    includes: Sequence[str] = ()
    pip: PathLike | Sequence[str] | None = None
    env: Mapping[str, str] | PathLike = field(default_factory=dict, hash=False)
    secrets: Sequence[str] = ()
    not_secrets: Sequence[str] = ()
    pip_index_url: str | None = None
    pip_extra_index_urls: Sequence[str] = ()
    pip_trusted_hosts: Sequence[str] = ()
    num_cpus: float | str | None = None
    num_gpus: float | str | None = None
    memory: int | str | None = None
    resources: Mapping[str, float] = field(default_factory=dict, hash=False)
    nodes: int | None = None
    processes_per_node: int | None = None
    label_selector: Mapping[str, str] = field(default_factory=dict, hash=False)
    runtime_env: Mapping[str, Any] = field(default_factory=dict, hash=False)
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    submission_id: str | None = None
    runner: bool = True

    def __post_init__(self) -> None:
        for spec_field in fields(self):
            name = spec_field.name
            object.__setattr__(self, name, clean_field(name, getattr(self, name)))
        if isinstance(self.entrypoint, str):
            object.__setattr__(self, "params", Params(plain_params(self.params)))
        self._refuse_double_settings()
        if not self.runner and (self.outputs or self.output_volume or callable(self.entrypoint)):
            raise InvalidInputError(
                "Outputs and results come back through the runner. Leave out runner=False.",
                "runner",
            )
        names.refuse_overlaps(self.inputs, self.checkpoints)

    def __repr__(self) -> str:
        secrets, shown = job_secrets(self), []
        for name, value in given_fields(self).items():
            shown.append(f"{name}={mask_data(value, secrets, field_marks(self, name))!r}")
        if callable(self.entrypoint):
            shown[0] = function_name(self.entrypoint)
        return f"JobSpec({', '.join(shown).removeprefix('entrypoint=')})"

    def _refuse_double_settings(self) -> None:
        for name in ("working_dir", "py_modules", "excludes", "pip"):
            if getattr(self, name) and self.runtime_env.get(name):
                raise InvalidInputError(
                    f"{name} is given both as a field and in runtime_env. Keep one.", name
                )
        if unknown := set(self.secrets) - job_variables(self).keys():
            # The name is not quoted, in case a secret's value was given in its place.
            raise InvalidInputError(
                f"secrets takes names of variables, but {len(unknown)} of them are not in env.",
                "secrets",
            )
        if both := sorted(set(self.secrets) & set(self.not_secrets)):
            raise InvalidInputError(
                f"{both[0]} is in both secrets and not_secrets. Keep one.", "not_secrets"
            )


def job_variables(spec: JobFields) -> dict[str, str]:
    """All variables that the job gets, from ``env_vars``, ``env`` and the index fields."""
    variables = values.variables(spec.runtime_env.get("env_vars"), "env")
    settings = [("env", name, value) for name, value in clean_field("env", spec.env).items()]
    for field_name, name in INDEX_VARIABLES.items():
        if value := getattr(spec, field_name):
            settings.append((field_name, name, " ".join(_words(value, field_name))))
    for field_name, name, value in settings:
        if variables.setdefault(name, value) != value:
            raise InvalidInputError(
                f"{name} is set twice, to different values. Keep one of them.", field_name
            )
    return variables


def is_distributed(spec: JobFields) -> bool:
    return bool(spec.nodes or spec.processes_per_node)


def lasting_field(spec: JobFields) -> str | None:
    """The first of the fields for long training that is set. All of them need the runner."""
    return next((name for name in LASTING_FIELDS if getattr(spec, name)), None)


def function_name(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def command_of(spec: JobFields) -> str:
    if isinstance(spec.entrypoint, str):
        return spec.entrypoint
    arguments = (
        f"{name}={value if isinstance(value, Opaque) else shorten(repr(value), 40)}"
        for name, value in shown_params(spec).items()
    )
    label = f"{function_name(spec.entrypoint)}({shorten(', '.join(arguments))})"
    return CALL_COMMAND + shlex.quote(label.replace(MASK, "…"))


def is_call(spec: JobFields) -> bool:
    """Whether the job looks like a function, a cell or a notebook, which always has a result."""
    command = command_of(spec)
    return command.startswith(CALL_COMMAND) or bool(_NOTEBOOK.fullmatch(command))


def shown_params(spec: JobFields) -> dict[str, Any]:
    secrets, marks = job_secrets(spec), param_marks(spec)
    return {
        name: value if isinstance(value, Opaque) else mask_data({name: value}, secrets, marks)[name]
        for name, value in described(spec.params).items()
    }


def job_secrets(spec: JobFields) -> list[str]:
    given = [
        value for name, value in given_fields(spec).items() if name not in {"params", "inputs"}
    ]
    secrets = secrets_in([job_variables(spec), *given], secret_marks(spec))
    return list(dict.fromkeys([*secrets, *param_secrets(spec)]))


def param_secrets(spec: JobFields) -> list[str]:
    """Of a function's large values, only a text with a secret's name counts."""
    marks, searched = param_marks(spec), {}
    for name, value in (
        described(spec.params) if callable(spec.entrypoint) else spec.params
    ).items():
        if not isinstance(value, Opaque):
            searched[name] = value
        elif isinstance(text := spec.params[name], str) and is_secret(name, text, marks):
            searched[name] = text
    return secrets_in(searched, marks)


def secret_places(spec: JobFields) -> dict[str, str]:
    """Returns the parameters that fill a secret's place in the command, with its name."""
    if callable(spec.entrypoint):
        return {}
    return filled_secrets(spec.entrypoint, spec.params, secret_marks(spec))


def field_marks(spec: JobFields, name: str) -> Marks:
    """An input may be named "tokens" or "keys", and its path is no secret for that."""
    if name == "inputs":
        return dict.fromkeys(spec.inputs, False)
    return param_marks(spec) if name == "params" else secret_marks(spec)


def param_marks(spec: JobFields) -> Marks:
    return {**secret_marks(spec), **dict.fromkeys(secret_places(spec), True)}


def secret_marks(spec: JobFields) -> Marks:
    return marks_of(spec.secrets, spec.not_secrets)


def given_fields(spec: JobFields) -> dict[str, Any]:
    """Returns the fields that differ from their defaults, with large parameters described."""
    every = {spec_field.name: getattr(spec, spec_field.name) for spec_field in fields(spec)}
    every["params"] = described(spec.params) if callable(spec.entrypoint) else dict(spec.params)
    every["runner"] = None if spec.runner else False
    return {name: value for name, value in every.items() if value or value == 0}


def setting(spec: JobFields, name: str) -> Any:
    """A value that may be given as a field, or in ``runtime_env``."""
    return clean_field(name, spec.runtime_env.get(name)) or getattr(spec, name)


def clean_field(name: str, value: Any) -> Any:
    """Check one field of a ``JobSpec``, and return its value in normal form."""
    if isinstance(value, str) and not value.strip():
        value = None
    match name:
        case "entrypoint" if value is None:
            raise InvalidInputError("Give a command to run, such as: python train.py", name)
        case "entrypoint" if callable(value):
            return value
        case "params":
            return clean_params(value)
        case "outputs":
            return _output_patterns(value)
        case "inputs":
            return names.clean_inputs(value)
        case "runner" if str(value).lower() in {"true", "false", "none"}:
            return str(value).lower() != "false"
        case "runner":
            raise InvalidInputError("runner takes True or False.", name)
        case "py_modules":
            return tuple(_module_path(module) for module in values.items(value, name))
        case "excludes" | "includes" | "secrets":
            return tuple(values.text(pattern, name) for pattern in values.items(value, name))
        case "not_secrets":
            return tuple(_words(value, name))
        case "pip_extra_index_urls":
            return tuple(check_index_url(url, name) for url in _words(value, name))
        case "pip_trusted_hosts":
            return tuple(trusted_host(host, name) for host in _words(value, name))
        case "env" if isinstance(value, str | os.PathLike):
            return values.variables(typed_text.parse_environment(values.text(value, name)), name)
        case "env":
            return values.variables(value, name)
        case "resources":
            return {
                key: parse_count(count, name) for key, count in values.mapping(value, name).items()
            }
        case "metadata" | "label_selector":
            return {
                key: values.text(text, name) for key, text in values.mapping(value, name).items()
            }
        case "runtime_env" if isinstance(value, str | os.PathLike):
            return _runtime_env_in(values.text(value, name))
        case "runtime_env":
            return values.mapping(value, name)
        case _ if value is None:
            return None
        case "pip" if not isinstance(value, str | os.PathLike):
            return tuple(values.text(package, name) for package in values.items(value, name))
        case "pip_index_url":
            return check_index_url(values.text(value, name).strip(), name)
        case "num_cpus" | "num_gpus":
            return parse_count(value, name)
        case "nodes" | "processes_per_node":
            if (count := parse_whole(value, name, least=1)) > _MAX_RANKS_EACH_WAY:
                raise InvalidInputError(f"{name} is over the limit of 1,024. Lower it.", name)
            return count
        case "output_volume" if not values.text(value, name).strip().startswith("/"):
            raise InvalidInputError(
                "output_volume takes a folder on the cluster, such as /mnt/results.", name
            )
        case "checkpoints":
            return names.name_in_job(value, name)
        case "restarts":
            if (count := parse_whole(value, name, least=0)) > _MAX_RESTARTS:
                raise InvalidInputError(f"restarts is over the limit of {_MAX_RESTARTS}.", name)
            return count or None
        case "memory":
            return parse_bytes(value, name)
        case "submission_id":
            return check_job_id(value, name)
        case _:
            return values.text(value, name).strip()


def _runtime_env_in(text: str) -> dict[str, Any]:
    """``text`` is a file's path, or what such a file would hold."""
    if re.search(r"\n|: |^\s*\{", text):
        return ray_files.parse_runtime_env(text, "runtime_env")
    return ray_files.read_runtime_env(local_path(text, Path.cwd()))


def _output_patterns(value: object) -> tuple[str, ...]:
    patterns = [values.text(item, "outputs") for item in values.items(value, "outputs")]
    if len(patterns) > _MAX_OUTPUT_PATTERNS or any(
        len(p) > _LONGEST_OUTPUT_PATTERN for p in patterns
    ):
        raise InvalidInputError(
            f"outputs is over the limit of {_MAX_OUTPUT_PATTERNS} patterns of "
            f"{_LONGEST_OUTPUT_PATTERN} characters. Name a folder, or use *.",
            "outputs",
        )
    for pattern in patterns:
        if not pattern.strip() or pattern[0] in "/~$" or ".." in PurePosixPath(pattern).parts:
            raise InvalidInputError(
                f"The output {shorten(pattern, 60)!r} is not inside the job's folder. Give a "
                "relative path, or have the job write into the folder $RAYJOB_OUTPUT_DIR.",
                "outputs",
            )
    return tuple(str(PurePosixPath(pattern)) for pattern in patterns)


def _words(value: object, field: str) -> list[str]:
    texts = (values.text(item, field) for item in values.items(value, field))
    # Commas are legal in a URL, so there they separate only where a space or a URL follows.
    separator = r",?\s+|,(?=https?://)" if field.endswith(("url", "urls")) else r"[\s,]+"
    return [word for text in texts for word in re.split(separator, text) if word]


def _module_path(module: object) -> str:
    if not isinstance(module, ModuleType):
        return values.text(module, "py_modules")
    paths = list(getattr(module, "__path__", None) or [getattr(module, "__file__", None)])
    if len(paths) != 1 or paths[0] is None:
        raise InvalidInputError(
            f"The module {module.__name__} is not in one place on disk. Give its path instead.",
            "py_modules",
        )
    return str(paths[0])
