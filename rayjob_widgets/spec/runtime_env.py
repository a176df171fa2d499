"""Builds the ``runtime_env`` that a cluster gets, with nothing left that is only here."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.distributed import LAUNCHER
from rayjob_widgets.spec.job_spec import (
    JobSpec,
    clean_field,
    is_distributed,
    job_variables,
    setting,
)
from rayjob_widgets.spec.local_files import local_path, read_text
from rayjob_widgets.spec.pip.index import (
    DIGEST_COMMENT,
    NO_PROMPT,
    bind_to_index,
    for_uv,
    names_an_index,
)
from rayjob_widgets.spec.pip.requirements import UPLOADED_FOLDER, expand_requirements
from rayjob_widgets.spec.upload.packaging import Packer


@dataclass(frozen=True, repr=False)
class Prepared:
    """A ``runtime_env`` that is ready to send, once ``packages`` are on the cluster."""

    runtime_env: dict[str, Any]
    packages: list[Path]

    @property
    def uploads(self) -> list[str]:
        """The names of all packages that the cluster must hold."""
        uris = [self.runtime_env.get("working_dir", ""), *self.runtime_env.get("py_modules", [])]
        return [uri.removeprefix("gcs://") for uri in uris if uri.startswith("gcs://")]

    @property
    def uploaded_earlier(self) -> set[str]:
        return set(self.uploads) - {package.name for package in self.packages}


def prepare(
    spec: JobSpec,
    base: Path,
    scratch: Path,
    on_progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> Prepared:
    """Read and pack the job's files into ``scratch``. Relative paths start at ``base``."""
    runtime_env = settings_of(spec, base)
    packer = Packer(scratch, setting(spec, "excludes"), spec.includes, on_progress)
    packages: list[Path] = []

    def uri_for(source: str, field: str) -> str:
        if "://" in source:
            return source
        packages.append(packer.pack(local_path(source, base), field))
        return f"gcs://{packages[-1].name}"

    if working_dir := setting(spec, "working_dir"):
        runtime_env["working_dir"] = uri_for(working_dir, "working_dir")
        _bind_to_files(runtime_env)
    launcher = [str(LAUNCHER)] if is_distributed(spec) else []
    if modules := [*setting(spec, "py_modules"), *launcher]:
        runtime_env["py_modules"] = [uri_for(module, "py_modules") for module in modules]
    return Prepared(runtime_env, packages)


def _bind_to_files(runtime_env: dict[str, Any]) -> None:
    """Or Ray's cache would keep an earlier build of a package that is in the folder."""
    lines = (runtime_env.get("pip") or runtime_env.get("uv") or {}).get("packages", [])
    if any(UPLOADED_FOLDER in line and not line.startswith("-c") for line in lines):
        digest = hashlib.sha256(runtime_env["working_dir"].encode()).hexdigest()[:16]
        lines.append(f"{DIGEST_COMMENT} {digest}")


def local_folder(spec: JobSpec, base: Path) -> Path | None:
    working_dir = setting(spec, "working_dir")
    return local_path(working_dir, base) if working_dir and "://" not in working_dir else None


def settings_of(spec: JobSpec, base: Path) -> dict[str, Any]:
    """All of the ``runtime_env`` but its uploads."""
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
    except yaml.YAMLError:
        raise InvalidInputError(f"{path} is not valid YAML. Correct it.", "runtime_env") from None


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


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True)
