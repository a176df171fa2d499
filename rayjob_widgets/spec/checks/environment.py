"""Finds what Ray would accept in a job's environment, and then ignore or fail on."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from yarl import URL

from rayjob_widgets.formatting import format_size, shorten
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.job_fields import JobFields, job_variables, setting
from rayjob_widgets.spec.parsing.ray_files import RUNTIME_ENV_KEYS
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.runtime_env import package_lines, settings_of
from rayjob_widgets.spec.upload.source import archive_suffix

_MEANT = {
    **dict.fromkeys(["env", "envs", "environment", "variables"], "env_vars"),
    **dict.fromkeys(["requirements", "packages", "dependencies", "pip_packages"], "pip"),
    **dict.fromkeys(["cwd", "dir", "workdir"], "working_dir"),
    "image": "image_uri",
}
# Ray passes all variables as one argument, which Linux limits to 128 KiB.
_MOST_VARIABLE_BYTES = 120_000
_FROZEN_PATH = re.compile(r"([\w.-]{1,100})(?:\[[^\]]{0,100}\])? ?@ ?file://(?!/?\$)")
_CONDA_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(?:file:)?(?!/|\$|\w+://)([^\s=].*)")


def environment_problems(spec: JobFields, base: Path) -> Iterator[Problem]:
    yield from _keys(spec)
    yield from _uris(spec)
    yield from _variables(job_variables(spec))
    yield from _indexes(job_variables(spec))
    settings = settings_of(spec, base)
    yield from _frozen_paths(package_lines(settings))
    yield from _conda_includes(settings.get("conda"))


def ray_requirements(spec: JobFields, base: Path) -> Iterator[Requirement]:
    """Yields the job's requirements that limit Ray's version."""
    for line in package_lines(settings_of(spec, base)):
        try:
            if re.match(r"(?i)ray(?![\w.-])", line):
                requirement = Requirement(line.partition(" --")[0])
                yield from [requirement] if requirement.specifier else []
        except InvalidRequirement:
            continue


def _keys(spec: JobFields) -> Iterator[Problem]:
    for key in spec.runtime_env:
        if key not in RUNTIME_ENV_KEYS and not key.startswith("_"):
            similar = difflib.get_close_matches(key[:40].lower(), RUNTIME_ENV_KEYS, n=1, cutoff=0.7)
            meant = _MEANT.get(key.lower()) or next(iter(similar), None)
            fix = f"Did you mean {meant}?" if meant else "Remove it, unless a plugin reads it."
            yield Problem(f"Ray ignores {shorten(key, 40)!r} in runtime_env. {fix}", "runtime_env")


def _uris(spec: JobFields) -> Iterator[Problem]:
    places = [("py_modules", module) for module in setting(spec, "py_modules")]
    for field, uri in [("working_dir", setting(spec, "working_dir") or ""), *places]:
        path = re.split(r"[?#]", uri)[0]
        is_packed = archive_suffix(path) or (field == "py_modules" and path.endswith(".whl"))
        if "://" in uri and not (is_packed or uri.startswith("local://")):
            fix = "Give the URI of a .zip or .tar.gz file, or a folder on this machine."
            if "github.com/" in path:
                fix = "For a repository on GitHub, add /archive/HEAD.zip to its address."
            text = f"Ray downloads only archives, and {shorten(mask_text(path), 100)} is none."
            yield Problem(f"{text} {fix}", field, is_error=True)


def _variables(variables: Mapping[str, str]) -> Iterator[Problem]:
    if (size := len(json.dumps(variables))) > _MOST_VARIABLE_BYTES:
        largest = max(variables, key=lambda name: len(variables[name]))
        yield Problem(
            f"The variables take {format_size(size)}, and the largest is {shorten(largest, 60)}. "
            "Past about 128 kB a job never starts. Put that value in a file in the job's folder.",
            "env",
        )


def _indexes(variables: Mapping[str, str]) -> Iterator[Problem]:
    trusted = {"localhost", "127.0.0.1", "::1", *variables.get("PIP_TRUSTED_HOST", "").split()}
    indexes = f"{variables.get('PIP_INDEX_URL', '')} {variables.get('PIP_EXTRA_INDEX_URL', '')}"
    for index in indexes.split():
        try:
            url = URL(index)
        except ValueError:
            continue
        if url.scheme == "http" and not trusted & {url.host, f"{url.host}:{url.port}"}:
            text = f"pip ignores an http:// index unless it is trusted. Trust {url.host}."
            yield Problem(text, "pip_trusted_hosts")


def _frozen_paths(lines: list[str]) -> Iterator[Problem]:
    if names := [found[1] for found in map(_FROZEN_PATH.match, lines) if found]:
        more = f" So do {len(names) - 1} more." if len(names) > 1 else ""
        yield Problem(
            f"{names[0]} @ file://… names a path that the cluster probably lacks, as pip freeze "
            f"writes in a conda environment.{more} Write {names[0]}==VERSION, or make the list "
            "with pip list --format=freeze.",
            "pip",
        )


def _conda_includes(conda: Any) -> Iterator[Problem]:
    try:
        for entry in conda["dependencies"]:
            for line in entry["pip"] if isinstance(entry, dict) else ():
                if found := _CONDA_INCLUDE.fullmatch(line):
                    yield Problem(
                        f"The conda file has {shorten(line, 60)}, but Ray installs it from another "
                        "folder. List those packages in it, or write "
                        f"-r ${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{shorten(found[1], 60)}.",
                        "runtime_env",
                    )
    except (LookupError, TypeError):
        pass
