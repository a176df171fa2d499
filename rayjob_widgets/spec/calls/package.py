"""Writes the folder that takes a call to the cluster."""

import hashlib
import json
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

import cloudpickle

from rayjob_widgets.remote import rayjob_call

NAME = rayjob_call.FOLDER.name
_KEPT_BYTES = 200 * 1000**2

# A record names its call's folder, so that the job can run again for as long as the kernel does.
_kept: dict[str, tuple["tempfile.TemporaryDirectory[str]", int]] = {}
_writing = threading.Lock()


def write_call(description: Mapping[str, object], contents: Mapping[str, bytes]) -> str:
    """Returns the folder's path, for ``py_modules``."""
    contents = {**contents, rayjob_call.DESCRIPTION: json.dumps(description).encode()}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    with _writing:
        kept = _kept.pop(key := json.dumps(digests), None)
        while sum(size for _, size in _kept.values()) > _KEPT_BYTES:
            _kept.pop(next(iter(_kept)))[0].cleanup()
        if kept is None or not Path(kept[0].name, NAME).is_dir():
            kept = _written(contents), sum(map(len, contents.values()))
        _kept[key] = kept
    return str(Path(kept[0].name, NAME))


def _written(contents: Mapping[str, bytes]) -> "tempfile.TemporaryDirectory[str]":
    scratch = tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True)
    folder = Path(scratch.name, NAME)
    _copy_modules(rayjob_call.FOLDER, folder)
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
