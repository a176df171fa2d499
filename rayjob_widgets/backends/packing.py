"""Reads and packs a job's files on a thread, with progress, and stops when cancelled."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TypeVar

from rayjob_widgets.backends.base import OnSending, Progress, Submission
from rayjob_widgets.spec import job_files
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.inputs import local
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.inputs.names import is_local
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


async def resubmission(
    spec: JobSpec, placement: Placement | None, progress: Progress, on_sending: OnSending
) -> Submission:
    """For a job whose files its cluster has, so that none are read here."""
    files = await scan_files(spec, Path.cwd(), progress)
    return Submission(spec, files, placement, progress, lambda job_id, _: on_sending(job_id, None))


async def scan_inputs(spec: JobSpec, base: Path, progress: Progress) -> dict[str, Input]:
    """Reads those of a job's inputs that are on this machine."""
    origins = {name: origin for name, origin in spec.inputs.items() if is_local(origin)}

    def read(on_progress: FileProgress) -> dict[str, Input]:
        paths = {name: local.path_of(name, origin, base) for name, origin in origins.items()}
        listed, done = local.list_files(paths), 0
        total = sum(info.st_size for files in listed.values() for info in files.values())

        def on_bytes(count: int) -> None:
            nonlocal done
            on_progress((done := done + count) // 10**6, total // 10**6)

        return {name: local.read_input(paths[name], listed[name], on_bytes) for name in paths}

    return await _on_thread(read, "Reading", progress, "MB of inputs") if origins else {}


async def pack_files(
    files: JobFiles, scratch: Path, progress: Progress, skip: Collection[str] = ()
) -> Packed:
    return await _on_thread(partial(job_files.pack, files, scratch, skip), "Packing", progress)


async def _on_thread(
    work: Callable[[FileProgress], _T], verb: str, progress: Progress, unit: str = "files"
) -> _T:
    cancelled, due = threading.Event(), time.monotonic() + _REPORT_SECONDS
    loop = asyncio.get_running_loop()

    def on_progress(done: int, total: int) -> None:
        nonlocal due
        if cancelled.is_set():
            raise _CancelledError
        if (now := time.monotonic()) > due:
            due = now + _REPORT_SECONDS
            loop.call_soon_threadsafe(progress, f"{verb} {done:,} of {total:,} {unit}…")

    progress(f"{verb} files…")
    running = asyncio.ensure_future(asyncio.to_thread(work, on_progress))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        with ignoring(Exception):  # The thread must finish before its folder is removed.
            await running
        raise
