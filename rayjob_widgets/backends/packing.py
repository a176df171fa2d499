"""Packs a job's files on a thread, with progress, and stops when cancelled."""

import asyncio
import threading
import time
from contextlib import suppress
from pathlib import Path

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.runtime_env import Prepared, prepare

_REPORT_SECONDS = 0.2


class _CancelledError(Exception):
    pass


async def pack_files(spec: JobSpec, base: Path, scratch: Path, progress: Progress) -> Prepared:
    cancelled, due = threading.Event(), time.monotonic() + _REPORT_SECONDS

    def on_progress(done: int, total: int) -> None:
        nonlocal due
        if cancelled.is_set():
            raise _CancelledError
        if (now := time.monotonic()) > due:
            due = now + _REPORT_SECONDS
            progress(f"Packing {done:,} of {total:,} files…")

    progress("Packing files…")
    work = asyncio.ensure_future(asyncio.to_thread(prepare, spec, base, scratch, on_progress))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(Exception):  # It must be done with the folder before that is removed.
            await work
        raise
