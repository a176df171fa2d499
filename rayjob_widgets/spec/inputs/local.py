"""Reads an input from this machine. A file is hashed again only when it has changed."""

import asyncio
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote.rayjob_runner.protocol import PART_BYTES
from rayjob_widgets.remote.rayjob_runner.staging.manifests import Entry
from rayjob_widgets.spec.inputs.input import MAX_BYTES, MAX_FILES, Input
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.stored_json import read_json, write_json
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import cache_folder

FORMAT_VERSION = 1
_REMEMBERED_INPUTS, _HASHERS, _CHUNK_BYTES = 200, 4, 1024**2
# Jupyter makes these beside any file that is opened, and readers of image folders trip on them.
_JUPYTERS_COPIES = ".ipynb_checkpoints"

Files = dict[str, os.stat_result]


@dataclass(frozen=True)
class _Hashed:
    stamp: tuple[int, int, int, int]
    parts: list[tuple[str, int]]


@dataclass(frozen=True)
class _HashCache:
    files: dict[str, _Hashed] = field(default_factory=dict)


def path_of(name: str, origin: str, base: Path) -> Path:
    path = local_path(origin, base)
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise InvalidInputError(
            f"The input {name} is not there: no file or folder is at {path}. "
            "For an earlier job's outputs, give its Job, or job://ID.",
            "inputs",
        )
    return path


def list_files(paths: dict[str, Path]) -> dict[str, Files]:
    """The files of each input. It gives up as soon as they pass a limit together."""
    listed: dict[str, Files] = {name: {} for name in paths}
    size = count = 0
    for name, path in paths.items():
        try:
            for file, info in _walk(str(path), "", ()):
                listed[name][file] = info
                size, count = size + info.st_size * stat.S_ISREG(info.st_mode), count + 1
                if size > MAX_BYTES or count > MAX_FILES:
                    limit = (
                        f"{MAX_BYTES / 1e9:g} GB" if size > MAX_BYTES else f"{MAX_FILES:,} files"
                    )
                    raise InvalidInputError(
                        f"With {name}, the inputs are over the limit of {limit}. "
                        "Send less, or put the data on a volume or in a bucket.",
                        "inputs",
                    )
        except OSError as error:
            raise _unreadable(error) from None
    return listed


def read_input(path: Path, files: Files, on_bytes: Callable[[int], None]) -> Input:
    """It blocks while it hashes. ``on_bytes`` hears of each stretch, and may raise to cancel."""
    cache = cache_folder() / "inputs" / f"{hashlib.sha256(bytes(path)).hexdigest()[:32]}.json"
    known = (read_json(cache, _HashCache, FORMAT_VERSION) or _HashCache()).files
    plain = {name: info for name, info in files.items() if stat.S_ISREG(info.st_mode)}
    hashed = {
        n: known[n] for n in plain.keys() & known.keys() if known[n].stamp == _stamp(plain[n])
    }
    on_bytes(sum(plain[name].st_size for name in hashed))
    if len(hashed) < len(plain):
        began = time.time_ns()
        try:
            _hash(path, {n: plain[n] for n in plain.keys() - hashed.keys()}, hashed, on_bytes)
        finally:
            _remember(cache, {n: hashed[n] for n in hashed if _is_at_rest(plain[n], began)})

    async def open_file(name: str) -> IO[bytes]:
        try:
            return await asyncio.to_thread((path / name).open, "rb")
        except OSError as error:
            raise _unreadable(error) from None

    return Input([_entry(name, info, hashed.get(name)) for name, info in files.items()], open_file)


def _walk(
    path: str, name: str, parents: tuple[object, ...]
) -> Iterator[tuple[str, os.stat_result]]:
    """Follows links. An empty folder's name ends in a slash."""
    info = os.stat(path)  # noqa: PTH116 - There may be many.
    if stat.S_ISREG(info.st_mode):
        yield name, info
    elif not stat.S_ISDIR(info.st_mode):
        raise OSError(0, "it is no file or folder", path)
    elif (identity := (info.st_dev, info.st_ino)) in parents:
        raise OSError(0, "it is a link that loops", path)
    elif children := sorted(set(os.listdir(path)) - {_JUPYTERS_COPIES}):  # noqa: PTH208
        for child in children:
            inner = f"{name}/{child}" if name else child
            yield from _walk(f"{path}/{child}", inner, (*parents, identity))
    else:
        yield f"{name or '.'}/", info


def _hash(
    root: Path, files: Files, hashed: dict[str, _Hashed], on_bytes: Callable[[int], None]
) -> None:
    def part(name: str, start: int) -> tuple[str, int]:
        size = left = min(files[name].st_size - start, PART_BYTES)
        digest = hashlib.sha256()
        with (root / name).open("rb", buffering=0) as file:
            file.seek(start)
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                digest.update(chunk)
                left -= len(chunk)
        return digest.hexdigest(), size

    pool = ThreadPoolExecutor(_HASHERS)
    try:
        for name, info in files.items():
            starts, parts = range(0, info.st_size, PART_BYTES), []
            # Threads pay only for a file of several parts.
            for found in (pool.map if len(starts) > 1 else map)(partial(part, name), starts):
                parts.append(found)
                on_bytes(found[1])
            hashed[name] = _Hashed(_stamp(info), parts)
    except OSError as error:
        raise _unreadable(error) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _entry(name: str, info: os.stat_result, hashed: _Hashed | None) -> Entry:
    entry: Entry = {"name": name, "parts": hashed.parts if hashed else []}
    return {**entry, "is_executable": True} if hashed and info.st_mode & stat.S_IXUSR else entry


def _stamp(info: os.stat_result) -> tuple[int, int, int, int]:
    return info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino


def _is_at_rest(info: os.stat_result, now: int) -> bool:
    """A file that was written within one tick of its clock could change and keep its stamp."""
    tick = 2 * 10**9 if info.st_ctime_ns % 10**9 == 0 else 10**7
    return info.st_ctime_ns + tick < now


def _remember(cache: Path, files: dict[str, _Hashed]) -> None:
    with ignoring(OSError):  # Then they are hashed again.
        cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(cache, _HashCache(files), FORMAT_VERSION)
        for old in sorted(cache.parent.iterdir(), key=os.path.getmtime)[:-_REMEMBERED_INPUTS]:
            old.unlink()


def _unreadable(error: OSError) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot read {error.filename or 'an input'}: {error.strerror}. Fix that, or remove it.",
        "inputs",
    )
