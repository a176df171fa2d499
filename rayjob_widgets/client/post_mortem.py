"""Reads the end of a failed job's log, to find out why it failed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from rayjob_widgets.backends.base import JobBackend, LogRoutes
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.logs.analysis.diagnosis import Diagnosis, diagnose
from rayjob_widgets.logs.storage.redaction import redacted
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.state import JobState, RayState

_LINES = 400
_BYTES = 256 * 1024
_TIMEOUT_SECONDS = 5
_AT_ONCE = 4


class PostMortem:
    """For one cluster, whose jobs may all fail together."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def examine(self, backend: JobBackend, status: JobState) -> Diagnosis | None:
        # Other failures are Kubernetes's own, and already have their reason.
        if status.ray_state is not RayState.FAILED:
            return None
        output = ""
        # Ray's message holds only the last ten lines, which often cuts a traceback.
        if status.exit_code is not None and backend.logs.exists(status):
            with suppress(RayJobError, TimeoutError):
                async with asyncio.timeout(_TIMEOUT_SECONDS), self._turns:
                    output = await _log_end(backend.logs, status)
        return await asyncio.to_thread(diagnose, output or status.message, status.exit_code)


async def _log_end(logs: LogRoutes, status: JobState) -> str:
    if (secrets := await logs.secrets(status)) is None:
        return ""  # A reason is stored and shown, so it must not quote what cannot be masked.
    try:
        async with logs.read(status, _LINES) as chunks:
            return await _text(chunks, secrets)
    except RayJobError:
        async with logs.fallback(status, follow=False) as fallback:
            return await _text(fallback.chunks, secrets)


async def _text(chunks: AsyncIterator[bytes], secrets: list[str]) -> str:
    end = b""
    async for chunk in redacted(chunks, secrets, has_ended=True):
        end = (end + chunk)[-_BYTES:]
    return mask_text(plain(end.decode(errors="replace")), secrets)
