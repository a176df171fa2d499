"""The last resort for a RayJob: the copy of its output that its submitter pod has printed."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.client.logs.sources.sink import LogSink
from rayjob_widgets.logs.storage.merging import Read
from rayjob_widgets.logs.storage.replay import Replay, has_crlf, splice, with_lf_endings
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.remote.submitter import LAST_LINES_SECONDS

_logger = logging.getLogger(__name__)


class PodSource:
    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        # Set once the pod has answered.
        self.note: str | None = None
        self.is_streaming = False

    async def read(self, has_ended: bool) -> Read:
        if self.note is None or self._sink.status.phase.is_final:
            return await self._read(has_ended, follow=False)
        # A pod whose cluster is gone keeps its stream open for minutes after the job's end.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as stream:
                with self._sink.watcher.changed.listening(partial(self._cut_at_end, stream)):
                    return await self._read(has_ended, follow=True)
        return Read()

    async def read_cut_attempt(self, attempt: str) -> None:
        cluster, _, submission_id = attempt.partition("/")
        status = replace(self._sink.status, cluster=cluster, submission_id=submission_id)
        try:
            async with asyncio.timeout(2 * LAST_LINES_SECONDS):
                await self._sink.learn_secrets()
                async with self._sink.routes.fallback(status, follow=True) as log:
                    await self._merge(log, has_ended=False)
        except (RayJobError, TimeoutError) as error:
            _logger.debug("The last lines of %s were not read: %r", attempt, error)

    def close(self) -> None:
        pass

    def _cut_at_end(self, stream: asyncio.Timeout) -> None:
        if self._sink.status.phase.is_final and stream.when() is None:
            stream.reschedule(0)

    async def _read(self, has_ended: bool, *, follow: bool) -> Read:
        async with self._sink.routes.fallback(self._sink.status, follow=follow) as log:
            self.note = f"This log comes from {log.name}."
            self.is_streaming = follow and log.is_whole
            try:
                read = await self._merge(log, has_ended)
            finally:
                self.is_streaming = False
        read.is_short, read.is_complete = False, has_ended  # A pod may lag behind Ray.
        return read

    async def _merge(self, log: FallbackLog, has_ended: bool) -> Read:
        sink, segment = self._sink, self._sink.saved.segment
        if not log.is_whole:
            return await splice(segment, sink.masked(log.chunks, has_ended=has_ended))
        has_returns = log.is_exact and sink.saved.record.is_exact
        if not has_returns:
            sink.give_up_exactness()
        # Some container runtimes store CRLF as LF, so those cannot be counted on.
        is_exact = has_returns and not has_crlf(segment)
        chunks = log.chunks
        if not is_exact:
            chunks = with_lf_endings(chunks, keeps_lone_returns=has_returns)
        replay = Replay(segment, is_exact=is_exact)
        return await replay.read(sink.masked(chunks, has_ended=has_ended))
