"""Writes the folder that takes a call, or a sweep's plan, to the cluster."""

import hashlib
import json
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from rayjob_widgets.remote import rayjob_call, rayjob_runner

_KEPT_BYTES = 200 * 1000**2
_SHARED = re.compile(r"from \.\.rayjob_runner\.(\w+) import")


@dataclass
class _Package:
    scratch: "tempfile.TemporaryDirectory[str]"
    path: str
    size: int
    used_at: float = 0


# A record names its call's folder, so that the job can run again for as long as the kernel does.
_kept: dict[str, _Package] = {}
# For each block of `packages_in_use`: when it began, and the paths that it was given.
_users: dict[object, tuple[float, Collection[str]]] = {}
_writing = threading.Lock()


@contextmanager
def packages_in_use(paths: Collection[str] = ()) -> Iterator[None]:
    """Until this block ends, no package is removed that is in ``paths`` or written meanwhile."""
    _users[user := object()] = time.monotonic(), paths
    try:
        yield
    finally:
        del _users[user]


def write_call(description: Mapping[str, object], contents: Mapping[str, bytes]) -> str:
    described = {rayjob_call.DESCRIPTION: json.dumps(description).encode()}
    return write_package(rayjob_call.FOLDER, {**contents, **described})


def write_package(modules: Path, contents: Mapping[str, bytes]) -> str:
    """Copies one of our remote packages, adds ``contents``, and returns the copy's path."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    with _writing:
        package = _kept.pop(key := json.dumps(digests), None)
        _make_room()
        if package is None or not Path(package.path).is_dir():
            package = _written(modules, contents)
        package.used_at, _kept[key] = time.monotonic(), package
    return package.path


def _make_room() -> None:
    """Removes the packages that were used longest ago, but none that a submit may still read."""
    excess, users = sum(package.size for package in _kept.values()) - _KEPT_BYTES, _users.copy()
    for key, package in list(_kept.items()):
        is_in_use = any(
            package.used_at >= since or package.path in paths for since, paths in users.values()
        )
        if excess > 0 and not is_in_use:
            _kept.pop(key).scratch.cleanup()
            excess -= package.size


def _written(modules: Path, contents: Mapping[str, bytes]) -> _Package:
    scratch = tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True)
    folder = Path(scratch.name, modules.name)
    folder.mkdir()
    # The runner hides itself from the job, so what is shared with it travels as a copy.
    own = [*modules.glob("*.py")]
    shared = {name for module in own for name in _SHARED.findall(module.read_text("utf-8"))}
    runner = Path(rayjob_runner.__file__).parent
    for module in [*own, *(runner / f"{name}.py" for name in shared | {"faults", "protocol"})]:
        source = module.read_bytes().replace(b"from ..rayjob_runner.", b"from .")
        (folder / module.name).write_bytes(source)
    if rayjob_call.PICKLE in contents:
        # Only the same version is sure to load a pickle, and Ray's copy takes a second to import.
        _copy_modules(
            Path(cloudpickle.__file__).parent, folder / rayjob_call.LIBRARIES / "cloudpickle"
        )
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return _Package(scratch, str(folder), sum(map(len, contents.values())))


def _copy_modules(package: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for module in package.glob("*.py"):
        shutil.copyfile(module, target / module.name)
