"""Reads a log through the best source that works, and begins a segment for each new file."""

import logging
from dataclasses import replace
from typing import Protocol

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.logs.sources.file import FileSource
from rayjob_widgets.client.logs.sources.pieces import PieceSource
from rayjob_widgets.client.logs.sources.pod import PodSource
from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.client.logs.sources.websocket import WebsocketSource
from rayjob_widgets.logs.storage.markers import NEW_ATTEMPT
from rayjob_widgets.logs.storage.merging import Read
from rayjob_widgets.model.errors import (
    CertificateError,
    LogBlockedError,
    LogGoneError,
    NoListenerError,
    RayJobError,
    UnauthorizedError,
    UnreachableError,
)

_logger = logging.getLogger(__name__)

LASTING_ERRORS = (NoListenerError, UnauthorizedError, CertificateError)
FAILING_SECONDS_TO_FALL_BACK = 60.0
_UNFOLLOWED = "A new attempt starts here. The one before was not followed, and its lines are lost."
_RESTARTED = "The log on the cluster started again here. Lines before this may be missing."
# Falling back loses exactness for good, so one odd answer is not enough.
_REFUSALS_TO_FALL_BACK = 3
_FAILURES_TO_TRY_POD = 3


class LogSource(Protocol):
    @property
    def note(self) -> str | None:
        """Names the source, unless it is the usual one."""

    @property
    def is_streaming(self) -> bool:
        """Whether a request is open that brings each byte as it is written."""

    async def read(self, has_ended: bool) -> Read:
        """Make one request. Only one that began after the job's end can complete the log."""

    def close(self) -> None: ...


class SourceChooser:
    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        self._finished_attempt: str | None = None
        self._choose_afresh()

    @property
    def source(self) -> LogSource:
        return self._pod if self._pod.note else self._ray

    async def preview(self) -> bytes:
        await self._sink.learn_secrets()
        return await self._ray.preview() if isinstance(self._ray, FileSource) else b""

    async def read(self) -> Read:
        has_ended = self._sink.status.has_ended
        if await self._sink.learn_secrets():
            self._start_over()
        self._note_attempt()
        read = await self._read_any(has_ended)
        if read.has_restarted:
            self._sink.saved.begin_segment(_RESTARTED)
            self._start_over()
        return read

    async def read_last_lines(self) -> None:
        """Reads the last lines of a cut attempt once, while its submitter pod is still there."""
        record = self._sink.saved.record
        if record.attempt and record.attempt != self._finished_attempt:
            self._finished_attempt = record.attempt
            await self._pod.read_cut_attempt(record.attempt)

    def close(self) -> None:
        self._ray.close()

    def _start_over(self) -> None:
        self.close()
        self._choose_afresh()

    def _choose_afresh(self) -> None:
        sink = self._sink
        exact = PieceSource if sink.status.has_runner else FileSource
        self._ray: LogSource = (exact if sink.saved.record.is_exact else WebsocketSource)(sink)
        self._pod = PodSource(sink)
        self._failures = self._refusals = 0
        # Since when, and at which size, the file's route alone has failed.
        self._failing: tuple[float, int] | None = None

    def _note_attempt(self) -> None:
        saved, attempt = self._sink.saved, self._sink.status.attempt
        if attempt is None or attempt == saved.record.attempt:
            return
        if saved.record.attempt is not None:
            saved.begin_segment(NEW_ATTEMPT if saved.file.size else _UNFOLLOWED)
        saved.save(replace(saved.record, attempt=attempt, is_exact=True))
        self._start_over()

    async def _read_any(self, has_ended: bool) -> Read:
        failure = None
        if self.source is self._ray:
            try:
                return await self._read_from_ray(has_ended)
            except RayJobError as error:
                self._failures += not isinstance(error, LogBlockedError)
                is_lasting = isinstance(error, (LogGoneError, *LASTING_ERRORS))
                if self._failures < _FAILURES_TO_TRY_POD and not is_lasting:
                    raise
                failure = error
        try:
            return await self._pod.read(has_ended)
        except LogGoneError:
            if self.source is self._pod:
                self._start_over()
            raise failure or UnreachableError("The log's second copy is gone.") from None

    async def _read_from_ray(self, has_ended: bool) -> Read:
        try:
            read = await self._ray.read(has_ended)
        except RayJobError as error:
            if isinstance(self._ray, FileSource) and await self._should_fall_back(error):
                self._sink.give_up_exactness()
                self._start_over()
            raise
        self._failures, self._refusals, self._failing = 0, 0, None
        return read

    async def _should_fall_back(self, error: RayJobError) -> bool:
        self._refusals = self._refusals + 1 if isinstance(error, LogBlockedError) else 0
        if isinstance(error, LogGoneError) or not await self._answers_other_routes():
            self._failing = None
            return False
        size = self._sink.saved.file.size
        if self._failing is None or self._failing[1] != size:
            self._failing = loop_time(), size
        has_failed_long = loop_time() > self._failing[0] + FAILING_SECONDS_TO_FALL_BACK
        return has_failed_long or self._refusals >= _REFUSALS_TO_FALL_BACK

    async def _answers_other_routes(self) -> bool:
        if self._sink.status.connection_error:
            return False
        try:
            await self._sink.routes.check_dashboard(self._sink.status)
        except RayJobError as error:
            _logger.debug("The dashboard's other routes fail too: %s", error)
            return False
        return True
