"""A job's local files: found and hashed first, and packed only where a cluster lacks them."""

import copy
import hashlib
import json
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayjob_widgets.remote import rayjob_call, rayjob_sweep
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.job_fields import JobFields, is_distributed, lasting_field, setting
from rayjob_widgets.spec.local_files import named_path
from rayjob_widgets.spec.pip.index import DIGEST_COMMENT
from rayjob_widgets.spec.pip.requirements import UPLOADED_FOLDER
from rayjob_widgets.spec.runtime_env import package_lines, reserved_names, settings_of
from rayjob_widgets.spec.upload.packaging import write_package
from rayjob_widgets.spec.upload.source import FileProgress, Source, scan_source
from rayjob_widgets.spec.wrappers import LAUNCHER, RUNNER, uses_runner

# Among a job's inputs, the checkpoint that it starts from. No name in its folder is empty.
RESUMED = ""
_UPLOADED = "gcs://"
_OUR_PACKAGES = {rayjob_call.FOLDER.name, rayjob_sweep.FOLDER.name}


@dataclass(frozen=True, repr=False)
class JobFiles:
    """``working_dir`` and ``modules`` hold a ``Source`` for each path, and a URI as it is."""

    settings: dict[str, Any]
    working_dir: Source | str | None
    modules: list[Source | str]
    # The inputs that were read here, by name. Any other is on the cluster already.
    inputs: Mapping[str, Input] = field(default_factory=dict)

    @property
    def runner(self) -> Source | None:
        return next((source for source in self.sources if source.root == RUNNER), None)

    @property
    def sources(self) -> list[Source]:
        return [
            source for source in (self.working_dir, *self.modules) if isinstance(source, Source)
        ]

    @property
    def runtime_env(self) -> dict[str, Any]:
        """What is sent to Ray."""
        runtime_env = copy.deepcopy(self.settings)
        if self.working_dir:
            runtime_env["working_dir"] = _uri(self.working_dir)
            _bind_to_files(runtime_env)
        if self.modules:
            runtime_env["py_modules"] = [_uri(module) for module in self.modules]
        return runtime_env

    @property
    def hashes(self) -> dict[str, str]:
        """The hash of each of the user's files by name, and one more for the package list."""
        hashes = {
            f"{'py_modules/' if source.field == 'py_modules' else ''}{source.prefix}{name}": digest
            for source in self.sources
            for name, digest in source.hashes.items()
            if source.root.name not in {RUNNER.name, rayjob_sweep.FOLDER.name}
            and (source.root, name) != (LAUNCHER.parent, LAUNCHER.name)
        }
        # A requirements file may lie outside the folder.
        lines = [line for line in package_lines(self.settings) if not line.startswith("#")]
        if lines or self.settings.get("conda"):
            text = json.dumps(mask_data([lines, self.settings.get("conda")]))
            hashes["(packages)"] = hashlib.sha256(text.encode()).hexdigest()
        named = {name: found for name, found in self.inputs.items() if name != RESUMED}
        return hashes | {input_label(name): found.digest for name, found in named.items()}


@dataclass(frozen=True, repr=False)
class Packed:
    """``files`` as they were when ``packages`` were written."""

    files: JobFiles
    packages: list[Path]


def input_label(name: str) -> str:
    """An input's name among the hashes of a job's files."""
    return f"{name} (input)"


def ignore_file_progress(_done: int, _total: int) -> None:
    """A ``FileProgress`` for callers with nowhere to show it."""


def scan(spec: JobFields, base: Path, on_progress: FileProgress = ignore_file_progress) -> JobFiles:
    """Read the job's files. Relative paths start at ``base``."""

    def source(location: str, field: str) -> Source | str:
        if "://" in location:
            return location
        path = named_path(location, base)
        if path.name in _OUR_PACKAGES:  # The user's rules are not for our files.
            return scan_source(path, field, (), (), ignore_file_progress)
        reserved = reserved_names(spec, base) if field == "working_dir" else None
        excludes = setting(spec, "excludes")
        return scan_source(path, field, excludes, spec.includes, on_progress, reserved)

    working_dir = setting(spec, "working_dir")
    modules = list(setting(spec, "py_modules"))
    if is_distributed(spec):
        modules.append(str(LAUNCHER))
    runner = [runner_source(is_whole=bool(lasting_field(spec)))] if uses_runner(spec) else []
    return JobFiles(
        settings_of(spec, base),
        working_dir and source(working_dir, "working_dir"),
        [*(source(module, "py_modules") for module in modules), *runner],
    )


def runner_source(*, is_whole: bool) -> Source:
    """Without its parts for long training, it fits in a RayJob that has no Secret."""
    excludes = ("/idle_timer.py", *(() if is_whole else ("/staging", "/attempts")))
    return scan_source(RUNNER, "py_modules", excludes, (), ignore_file_progress)


def pack(
    files: JobFiles,
    scratch: Path,
    skip: Collection[str] = (),
    on_progress: FileProgress = ignore_file_progress,
) -> Packed:
    """Write a package into ``scratch`` for each source, but for those named in ``skip``."""
    packages: list[Path] = []

    def packed(source: Source | str) -> Source | str:
        if isinstance(source, Source) and source.package_name not in skip:
            source = write_package(source, scratch, on_progress)
            packages.append(scratch / source.package_name)
        return source

    working_dir = files.working_dir and packed(files.working_dir)
    modules = [packed(module) for module in files.modules]
    return Packed(replace(files, working_dir=working_dir, modules=modules), packages)


def uploads_in(runtime_env: dict[str, Any]) -> list[str]:
    """The names of all packages that the cluster must hold."""
    uris = [runtime_env.get("working_dir") or "", *(runtime_env.get("py_modules") or [])]
    return [uri.removeprefix(_UPLOADED) for uri in uris if uri.startswith(_UPLOADED)]


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True)


def _uri(source: Source | str) -> str:
    return source if isinstance(source, str) else _UPLOADED + source.package_name


def _bind_to_files(runtime_env: dict[str, Any]) -> None:
    """Adds the folder's digest, so that Ray does not reuse an old build of a package in it."""
    if any(UPLOADED_FOLDER in line and line[:2] != "-c" for line in package_lines(runtime_env)):
        digest = hashlib.sha256(runtime_env["working_dir"].encode()).hexdigest()[:16]
        (runtime_env.get("pip") or runtime_env["uv"])["packages"].append(
            f"{DIGEST_COMMENT} {digest}"
        )
