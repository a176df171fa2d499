"""Reads and packs a job's files on a thread, with progress, and stops when cancelled."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TypeVar

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.spec import job_files
from rayjob_widgets.spec.job_files import JobFiles, Packed
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.upload.source import FileProgress
from rayjob_widgets.tracing import ignoring

_REPORT_SECONDS = 0.2

_T = TypeVar("_T")


class _CancelledError(Exception):
    pass


async def scan_files(spec: JobSpec, base: Path, progress: Progress) -> JobFiles:
    return await _on_thread(partial(job_files.scan, spec, base), "Reading", progress)


async def pack_files(
    files: JobFiles, scratch: Path, progress: Progress, skip: Collection[str] = ()
) -> Packed:
    return await _on_thread(partial(job_files.pack, files, scratch, skip), "Packing", progress)


async def _on_thread(work: Callable[[FileProgress], _T], verb: str, progress: Progress) -> _T:
    cancelled, due = threading.Event(), time.monotonic() + _REPORT_SECONDS
    loop = asyncio.get_running_loop()

    def on_progress(done: int, total: int) -> None:
        nonlocal due
        if cancelled.is_set():
            raise _CancelledError
        if (now := time.monotonic()) > due:
            due = now + _REPORT_SECONDS
            loop.call_soon_threadsafe(progress, f"{verb} {done:,} of {total:,} files…")

    progress(f"{verb} files…")
    running = asyncio.ensure_future(asyncio.to_thread(work, on_progress))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        with ignoring(Exception):  # The thread must finish before its folder is removed.
            await running
        raise
