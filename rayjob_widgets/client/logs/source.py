"""Brings a job's saved log one request closer to the cluster's, by the best open route."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import (
    CertificateError,
    LogBlockedError,
    LogGoneError,
    NoListenerError,
    RayJobError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.logs.storage.log_file import Segment
from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.logs.storage.mirror import Mirror, Read
from rayjob_widgets.logs.storage.redaction import redacted
from rayjob_widgets.logs.storage.replay import Replay, has_crlf, splice, with_lf_endings
from rayjob_widgets.logs.storage.store import SavedLog
from rayjob_widgets.status import attempt_of

_NEW_ATTEMPT_NOTE = "A new attempt starts here. The last lines of the one before may be missing."
_PREVIEW_LINES = 500
_PREVIEW_BYTES = 1024**2
# An audit reads the whole log; they are spaced so as to average this many bytes a second.
_AUDIT_RATE = 200_000
_LEAST_AUDIT_SECONDS = 30
_FINAL_AUDIT_ATTEMPTS = 3
# Falling back loses exactness for good, so one odd answer is not enough.
_REFUSALS_TO_FALL_BACK = 3
FAILING_SECONDS_TO_FALL_BACK = 60.0
_FAILURES_TO_TRY_SPARE = 3
LASTING_ERRORS = (NoListenerError, UnauthorizedError, CertificateError)


class LogSource:
    def __init__(
        self,
        watcher: Watcher,
        saved: SavedLog,
        on_data: Callable[[], None],
        on_rewind: Callable[[int], None],
    ) -> None:
        self._watcher = watcher
        self._saved = saved
        self._on_data = on_data
        self._on_rewind = on_rewind
        self._begin_attempt()
        self.is_streaming = False
        self.is_complete = False

    def _begin_attempt(self) -> None:
        record = self._saved.record
        self._segment = Segment(self._saved.file, record.attempt_offset)
        self._mirror = Mirror(self._segment, self._fetch, self._rewind)
        self._replay = None if record.is_exact else Replay(self._segment)
        self._audited_at = time.monotonic()
        self._has_last_bytes = False
        self._final_audits = 0
        self._refusals = 0
        self._failing_since: float | None = None
        self._failures = 0
        self._follows_next = False
        self.spare_name: str | None = None

    @property
    def is_fallback(self) -> bool:
        return self._replay is not None

    async def preview(self) -> bytes:
        """The end of the log, if there is so much before it that it is worth showing first."""
        end = b""
        async with self._fetch(_PREVIEW_LINES) as chunks:
            async for chunk in chunks:
                end += chunk
                if len(end) > _PREVIEW_BYTES:
                    return b""
        return end if end.count(b"\n") >= _PREVIEW_LINES - 1 else b""

    async def read(self) -> Read:
        # Only a read that began after the job's end can have seen all of its output.
        has_ended = self._watcher.status.phase.is_final
        self._note_attempt()
        failure = None
        if self.spare_name is None:
            try:
                read = await self._read_from_ray(has_ended)
            except RayJobError as error:
                self._failures += not isinstance(error, LogBlockedError)
                is_lasting = isinstance(error, (LogGoneError, *LASTING_ERRORS))
                if self._failures < _FAILURES_TO_TRY_SPARE and not is_lasting:
                    raise
                failure = error
            else:
                self._failures = 0
                return read
        try:
            return await self._read_spare(has_ended)
        except LogGoneError:
            if self.spare_name:
                self._begin_attempt()
            raise failure or UnreachableError("The log's second copy is gone.") from None

    def _note_attempt(self) -> None:
        attempt = attempt_of(self._watcher.status)
        record, file = self._saved.record, self._saved.file
        if attempt is None or attempt == record.attempt:
            return
        if record.attempt is not None:
            file.append(marker(_NEW_ATTEMPT_NOTE).encode())
            record = replace(record, attempt_offset=file.size, is_exact=True)
        self._saved.save(replace(record, attempt=attempt))
        self._begin_attempt()

    async def _read_spare(self, has_ended: bool) -> Read:
        follow = self._follows_next and not has_ended
        async with self._watcher.backend.fallback_log(self._watcher.status, follow=follow) as spare:
            self.spare_name, self._follows_next = spare.name, True
            self.is_streaming = follow and spare.is_whole
            try:
                read = await self._merge_spare(spare, has_ended)
            finally:
                self.is_streaming = False
        self.is_complete = has_ended
        return read

    async def _merge_spare(self, spare: FallbackLog, has_ended: bool) -> Read:
        if not spare.is_whole:
            return await splice(self._segment, self._announced(spare.chunks, has_ended=has_ended))
        has_returns = spare.is_exact and self._saved.record.is_exact
        if not has_returns:
            self._saved.save(replace(self._saved.record, is_exact=False))
        # Some container runtimes store CRLF as LF, so those cannot be counted on.
        is_exact = has_returns and not has_crlf(self._segment)
        chunks = spare.chunks
        if not is_exact:
            chunks = with_lf_endings(chunks, keeps_lone_returns=has_returns)
        replay = Replay(self._segment, is_exact=is_exact)
        return await replay.read(self._announced(chunks, has_ended=has_ended))

    async def _read_from_ray(self, has_ended: bool) -> Read:
        if self._replay:
            return await self._read_replay(self._replay, has_ended)
        try:
            read = await self._read_exact(has_ended)
        except RayJobError as error:
            await self._consider_fallback(error)
            raise
        self._refusals, self._failing_since = 0, None
        return read

    async def _read_exact(self, has_ended: bool) -> Read:
        interval = max(_LEAST_AUDIT_SECONDS, self._segment.size / _AUDIT_RATE)
        audits = time.monotonic() > self._audited_at + interval
        if self._has_last_bytes:
            # A link that can never carry the whole log must not hold up its end for ever.
            self._final_audits += 1
            if self._final_audits > _FINAL_AUDIT_ATTEMPTS:
                self.is_complete = True
                return Read(caught_up=True)
            audits = True
        if audits:
            self._audited_at = time.monotonic()
        read = await self._mirror.read(whole=audits)
        if self._mirror.is_verified:
            self._audited_at = time.monotonic()
        if has_ended and read.caught_up:
            self._has_last_bytes = True
            self.is_complete = self._mirror.is_verified
        return read

    def _rewind(self, offset: int) -> None:
        self._has_last_bytes = False
        self._on_rewind(self._segment.start + offset)

    async def _read_replay(self, replay: Replay, has_ended: bool) -> Read:
        """Reading all that there is alternates with following, which can miss a fault."""
        follow = self._follows_next and not has_ended
        self._follows_next, self.is_streaming = not follow, follow
        try:
            source = self._watcher.backend.replay_log(self._watcher.status, follow=follow)
            async with aclosing(source):
                read = await replay.read(self._announced(source, has_ended=has_ended))
        finally:
            self.is_streaming = False
        self.is_complete = has_ended
        return read

    async def _consider_fallback(self, error: RayJobError) -> None:
        self._refusals = self._refusals + 1 if isinstance(error, LogBlockedError) else 0
        if not isinstance(error, LogGoneError) and await self._answers_other_routes():
            self._failing_since = self._failing_since or time.monotonic()
            has_failed_long = time.monotonic() > self._failing_since + FAILING_SECONDS_TO_FALL_BACK
            if has_failed_long or self._refusals >= _REFUSALS_TO_FALL_BACK:
                self._saved.save(replace(self._saved.record, is_exact=False))
                self._replay = Replay(self._segment)
        else:
            self._failing_since = None

    async def _answers_other_routes(self) -> bool:
        status = self._watcher.status
        if status.connection_error:
            return False
        try:
            ray = await self._watcher.backend.ray(status.cluster)
            await ray.api.info(status.submission_id or status.job_id)
        except RayJobError:
            return False
        return True

    @asynccontextmanager
    async def _fetch(self, lines: int | None) -> AsyncIterator[AsyncIterator[bytes]]:
        status = self._watcher.status
        async with self._watcher.backend.read_log(status, lines) as chunks:
            yield self._announced(chunks, has_ended=status.phase.is_final)

    async def _announced(
        self, chunks: AsyncIterator[bytes], *, has_ended: bool
    ) -> AsyncIterator[bytes]:
        """Every byte passes through here on its way to disk."""
        secrets = await self._watcher.backend.secrets(self._watcher.status)
        async for chunk in redacted(chunks, secrets, has_ended=has_ended):
            size = self._saved.file.size
            yield chunk
            if self._saved.file.size != size:
                self._failing_since = None
                self._on_data()
