"""Copies one output file part by part. Each is checked, and a cut costs at most one."""

import asyncio
import hashlib
import io
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from pathlib import Path
from typing import IO

import tenacity

from rayjob_widgets.model.errors import NoListenerError, UnreachableError
from rayjob_widgets.runs.report import OutputFile, Part
from rayjob_widgets.tracing import ignoring

OpenPart = Callable[[str], AbstractAsyncContextManager[AsyncIterator[bytes]]]

_ATTEMPTS = 6
_CHUNK_BYTES = 1024**2


class DamagedPartError(UnreachableError):
    """What arrived is not what the job wrote. Other files may still be sound."""


def draft_of(file: OutputFile, target: Path) -> Path:
    """It is named after its content, so that only a transfer of the same file goes on with it."""
    digest = hashlib.sha256(repr(file).encode()).hexdigest()[:16]
    return target.with_name(f".rayjob-{digest}.partial")


def is_copy_of(file: OutputFile, path: Path) -> bool:
    with path.open("rb") as copy:
        is_as_long = os.fstat(copy.fileno()).st_size == file.size
        return is_as_long and _sound_parts(file, copy) == len(file.parts)


async def transfer(
    file: OutputFile, open_part: OpenPart, target: Path, on_bytes: Callable[[int], None]
) -> None:
    """``on_bytes`` hears how many are there. ``target`` appears only when it is whole."""
    draft = draft_of(file, target)
    # Never truncated, so two kernels that fetch the same file write the same bytes to one place.
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    with os.fdopen(descriptor, "r+b") as copy:
        done = await asyncio.to_thread(_sound_parts, file, copy)
        await _fetch_parts(file, done, open_part, copy, on_bytes)
        copy.truncate(file.size)
    on_bytes(file.size)
    with ignoring(FileNotFoundError):  # The other kernel was first.
        draft.replace(target)


async def transfer_to_memory(
    file: OutputFile, open_part: OpenPart, on_bytes: Callable[[int], None]
) -> IO[bytes]:
    await _fetch_parts(file, 0, open_part, copy := io.BytesIO(), on_bytes)
    copy.seek(0)
    return copy


async def _fetch_parts(
    file: OutputFile,
    first: int,
    open_part: OpenPart,
    copy: IO[bytes],
    on_bytes: Callable[[int], None],
) -> None:
    offset = sum(part.size for part in file.parts[:first])
    for part in file.parts[first:]:
        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_exponential(multiplier=0.25, max=4),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            reraise=True,
        )(_fetch, part, open_part, copy, offset, on_bytes)
        offset += part.size


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, UnreachableError) and not isinstance(error, NoListenerError)


async def _fetch(
    part: Part, open_part: OpenPart, copy: IO[bytes], offset: int, on_bytes: Callable[[int], None]
) -> None:
    digest, size = hashlib.sha256(), 0
    copy.seek(offset)
    # Not written inside the request's block, which takes any OSError for a dropped connection.
    async with aclosing(_chunks_of(part, open_part)) as chunks:
        async for chunk in chunks:
            if (size := size + len(chunk)) > part.size:
                break
            digest.update(chunk)
            copy.write(chunk)
            on_bytes(offset + size)
    if size != part.size or part.sha256 not in {None, digest.hexdigest()}:
        raise DamagedPartError("What arrives is not what the job wrote. Try again.")


async def _chunks_of(part: Part, open_part: OpenPart) -> AsyncGenerator[bytes, None]:
    async with open_part(part.name) as chunks:
        async for chunk in chunks:
            yield chunk


def _sound_parts(file: OutputFile, copy: IO[bytes]) -> int:
    for count, part in enumerate(file.parts):
        digest, left = hashlib.sha256(), part.size
        while left and (chunk := copy.read(min(left, _CHUNK_BYTES))):
            digest.update(chunk)
            left -= len(chunk)
        if digest.hexdigest() != part.sha256:
            return count
    return len(file.parts)
