"""Writes the folder that takes a call, or a sweep's plan, to the cluster."""

import hashlib
import json
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

import cloudpickle

from rayjob_widgets.remote import rayjob_call

_KEPT_BYTES = 200 * 1000**2

# A record names its call's folder, so that the job can run again for as long as the kernel does.
_kept: dict[str, tuple["tempfile.TemporaryDirectory[str]", int]] = {}
_writing = threading.Lock()


def write_call(description: Mapping[str, object], contents: Mapping[str, bytes]) -> str:
    described = {rayjob_call.DESCRIPTION: json.dumps(description).encode()}
    return write_package(rayjob_call.FOLDER, {**contents, **described})


def write_package(modules: Path, contents: Mapping[str, bytes]) -> str:
    """Copies one of our remote packages, adds ``contents``, and returns the copy's path."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    with _writing:
        kept = _kept.pop(key := json.dumps(digests), None)
        while sum(size for _, size in _kept.values()) > _KEPT_BYTES:
            _kept.pop(next(iter(_kept)))[0].cleanup()
        if kept is None or not Path(kept[0].name, modules.name).is_dir():
            kept = _written(modules, contents), sum(map(len, contents.values()))
        _kept[key] = kept
    return str(Path(kept[0].name, modules.name))


def _written(modules: Path, contents: Mapping[str, bytes]) -> "tempfile.TemporaryDirectory[str]":
    scratch = tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True)
    folder = Path(scratch.name, modules.name)
    _copy_modules(modules, folder)
    if rayjob_call.PICKLE in contents:
        # Only the same version is sure to load a pickle, and Ray's copy takes a second to import.
        _copy_modules(
            Path(cloudpickle.__file__).parent, folder / rayjob_call.LIBRARIES / "cloudpickle"
        )
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return scratch


def _copy_modules(package: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for module in package.glob("*.py"):
        shutil.copyfile(module, target / module.name)
