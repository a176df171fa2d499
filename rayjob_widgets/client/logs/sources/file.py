"""The source for any job: the exact bytes of the log's file, from Ray's state API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.logs.storage.merging import Read
from rayjob_widgets.logs.storage.mirror import Mirror
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring

_PREVIEW_LINES = 500
_PREVIEW_BYTES = 1024**2
# An audit reads the whole log, so each waits longer than all before it.
_LEAST_AUDIT_SECONDS = 30
_AUDIT_BYTES_PER_SECOND = 200_000
_AUDIT_SPACING = 8
_FINAL_AUDIT_ATTEMPTS = 3


class FileSource:
    note = None
    is_streaming = False

    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        self._segment = sink.saved.segment
        self._mirror = Mirror(self._segment, self._fetch, self._rewind)
        self._audit: asyncio.Task[None] | None = None
        self._first_audit_at = self._audited_at = loop_time()
        self._audited_size = self._segment.size
        self._has_last_bytes = False
        self._final_audits = 0

    async def preview(self) -> bytes:
        """The end of the log, if there is so much before it that it is worth showing first."""
        end = b""
        async with self._fetch(_PREVIEW_LINES) as chunks:
            async for chunk in chunks:
                end += chunk
                if len(end) > _PREVIEW_BYTES:
                    return b""
        return end if end.count(b"\n") >= _PREVIEW_LINES - 1 else b""

    async def read(self, has_ended: bool) -> Read:
        if self._has_last_bytes:
            self.close()
            # A link that can never carry the whole log must not hold up its end for ever.
            self._final_audits += 1
            if self._final_audits > _FINAL_AUDIT_ATTEMPTS:
                return Read(caught_up=True, is_complete=True)
        read = await self._mirror.read(whole=self._has_last_bytes)
        if self._mirror.is_verified:
            self._first_audit_at = loop_time()
            self._note_audit()
        elif not has_ended and self._is_audit_due():
            self._note_audit()
            self._audit = asyncio.create_task(self._run_audit())
        self._has_last_bytes = has_ended and read.caught_up and not read.is_short
        read.is_complete = self._has_last_bytes and self._mirror.is_verified
        return read

    def close(self) -> None:
        if self._audit:
            self._audit.cancel()

    def _is_audit_due(self) -> bool:
        pause = max(
            _LEAST_AUDIT_SECONDS,
            self._segment.size / _AUDIT_BYTES_PER_SECOND,
            _AUDIT_SPACING * (self._audited_at - self._first_audit_at),
        )
        is_idle = self._audit is None or self._audit.done()
        has_grown = self._segment.size != self._audited_size
        return is_idle and has_grown and loop_time() > self._audited_at + pause

    def _note_audit(self) -> None:
        self._audited_at, self._audited_size = loop_time(), self._segment.size

    async def _run_audit(self) -> None:
        try:
            with ignoring(RayJobError):  # The audit at the log's end makes up for it.
                await self._mirror.audit()
        except Exception as error:
            explained(error)

    def _rewind(self, offset: int) -> None:
        self._sink.on_rewind(self._segment.start + offset)

    @asynccontextmanager
    async def _fetch(self, lines: int | None) -> AsyncIterator[AsyncIterator[bytes]]:
        status = self._sink.status
        async with self._sink.routes.read(status, lines) as chunks:
            yield self._sink.masked(chunks, has_ended=status.has_ended)
