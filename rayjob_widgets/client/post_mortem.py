"""Reads the end of a failed job's log, to find out why it failed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.logs.analysis.diagnosis import Diagnosis, diagnose
from rayjob_widgets.logs.storage.redaction import redacted
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.status import JobStatus

_LINES = 400
_BYTES = 256 * 1024
_TIMEOUT_SECONDS = 5


async def examine(backend: Backend, status: JobStatus) -> Diagnosis | None:
    # Other failures are Kubernetes's own, and already have their reason.
    if status.raw.get("status", status.raw.get("jobStatus")) != "FAILED":
        return None
    output = ""
    # Ray's message holds only the last ten lines, which often cuts a traceback.
    if status.exit_code is not None and backend.has_log(status):
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                output = await _log_end(backend, status)
    return await asyncio.to_thread(diagnose, output or status.message, status.exit_code)


async def _log_end(backend: Backend, status: JobStatus) -> str:
    secrets = await backend.secrets(status)
    try:
        async with backend.read_log(status, _LINES) as chunks:
            return await _text(chunks, secrets)
    except RayJobError:
        async with backend.fallback_log(status, follow=False) as spare:
            return await _text(spare.chunks, secrets)


async def _text(chunks: AsyncIterator[bytes], secrets: list[str]) -> str:
    end = b""
    async for chunk in redacted(chunks, secrets, has_ended=True):
        end = (end + chunk)[-_BYTES:]
    return mask_text(plain(end.decode(errors="replace")), secrets)
