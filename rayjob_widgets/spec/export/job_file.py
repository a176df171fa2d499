"""The job file: a ``JobSpec`` as versioned YAML or JSON."""

import difflib
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.export import references
from rayjob_widgets.spec.job_fields import LASTING_FIELDS, JobFields
from rayjob_widgets.spec.local_files import read_text
from rayjob_widgets.spec.parsing.data_file import parse_documents
from rayjob_widgets.spec.parsing.ray_files import (
    CLUSTER_NOT_LOADED,
    Kind,
    kind_of,
    manifest_fields,
    read_runtime_env,
)

FORMAT_VERSION = 3
# A file is written in the lowest version that has its fields, so that earlier releases read it too.
_SINCE_VERSION = {
    **dict.fromkeys(["params", "outputs", "output_volume", "runner"], 2),
    **dict.fromkeys(LASTING_FIELDS, 3),
}
_FIELDS = [field.name for field in fields(JobFields)]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # In any style but double quotes, these would be read as plain line breaks or spaces.
        style = '"' if {*data} & {*"\x85\xa0\u2028\u2029"} else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def to_yaml(spec: JobFields) -> str:
    if callable(spec.entrypoint):
        raise InvalidInputError(
            "A job file cannot hold a function. Put it in a script, and give that command.",
            "entrypoint",
        )
    written = references.for_people(spec, references.as_text)
    version = max(_SINCE_VERSION.get(name, 1) for name in written)
    try:
        return dump_yaml({"version": version, **written})
    except yaml.YAMLError:
        raise InvalidInputError(
            "runtime_env cannot be written. Use only text, numbers, lists and dicts.", "runtime_env"
        ) from None


def read_fields(path: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    """The arguments of the ``JobSpec`` in a job file or a RayJob manifest."""
    documents = parse_documents(read_text(path, "path"), path)
    match kind := kind_of(documents):
        case Kind.MANIFEST:
            found = manifest_fields(documents, path)
            warn(CLUSTER_NOT_LOADED)
            return found
        case Kind.JOB_FILE if "version" in documents[0]:
            return _own_fields(documents[0], path)
        case Kind.RUNTIME_ENV | Kind.CONDA:
            value = {"conda": path.name} if kind is Kind.CONDA else path.name
            raise InvalidInputError(
                f"{path} is not a job file, but {kind.value}, which has no command. "
                f"Write JobSpec(COMMAND, runtime_env={value!r})."
            )
    raise InvalidInputError(
        f"{path} is not a job file. One begins with `version: {FORMAT_VERSION}`."
    )


def read_settings(path: Path) -> dict[str, Any] | None:
    """Returns the runtime_env for a runtime_env file or a conda file, and None for others."""
    kind = kind_of(parse_documents(read_text(path, "path"), path))
    if kind is Kind.CONDA:
        return {"conda": str(path)}
    return read_runtime_env(path) if kind is Kind.RUNTIME_ENV else None


def _own_fields(data: dict[str, Any], path: Path) -> dict[str, Any]:
    """Reads our own job file, and fills in its secrets from the environment."""
    if (version := data.pop("version")) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InvalidInputError(
            f"{path} has version {shorten(str(version), 20)}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade rayjob-widgets."
        )
    for key in sorted(data.keys() - _FIELDS):
        similar = difflib.get_close_matches(key, _FIELDS, n=1)
        fix = f"Did you mean {similar[0]}?" if similar else "Remove it."
        raise InvalidInputError(f"{path} has the unknown key {shorten(key, 40)!r}. {fix}")

    def from_environment(name: str) -> str:
        if name not in os.environ:
            raise InvalidInputError(
                f"{path} takes a secret from the environment variable {shorten(name, 80)}, "
                "which is not set. Set it, and load the file again."
            )
        return os.environ[name]

    return dict(references.resolved(data, from_environment))
