"""The task behind a log pane: decodes the followed log, and answers the browser."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.logs.follower import Reader, gap_note
from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.model.status import Phase
from rayjob_widgets.widgets.core.advice import for_a_form
from rayjob_widgets.widgets.core.hosted import Message
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.log_pane.feed import Feed, OnStep

_DECODE_BYTES = 256 * 1024
_PREVIEW_BACKLOG = 2 * 1024**2
_PREVIEW_BYTES = 32 * 1024


class LogFeed(Feed):
    def __init__(
        self, job: AsyncJob, post: Callable[[Message], None], visibility: PageVisibility
    ) -> None:
        super().__init__(post)
        self._job = job
        self._visibility = visibility
        # The size of the log when it was first read to its end.
        self._first_size: int | None = None

    def show_only(self, prefix: str) -> None:
        """Have every view keep the lines of one worker."""
        for view in self._views.values():
            view.set_filter({"errors_only": False, "worker": prefix})
            (view.frames or self._frames).greet()
        self._wakeup.set()

    async def run(self, on_step: OnStep) -> None:
        with (
            self._job.follow_log(wants_preview=True) as reader,
            self._job.listening(self._wakeup.set),
            self._visibility.changed.listening(self._wakeup.set),
        ):
            self._reader, reader.wakeup = reader, self._wakeup
            try:
                while True:
                    await self._step(reader)
                    pauses = [*self._send_what_is_due(), on_step()]
                    if reader.backlog or not self._is_current:
                        await asyncio.sleep(0)
                    else:
                        await self._wakeup.wait(min(filter(None, pauses), default=None))
            finally:
                self._document.transcript.close()

    async def _step(self, reader: Reader) -> None:
        views, transcript = list(self._views.values()), self._document.transcript
        reader.look(any(view.is_looking for view in views) or not self._has_had_view)
        reader.stand_by(not self._visibility.is_present)
        if reader.was_rewound or (self.is_over and reader.backlog):
            self._start_over(reader)
            return
        self.is_masked = reader.follower.is_masked
        if reader.backlog:
            transcript.add(reader.read(_DECODE_BYTES))
        if reader.follower.is_over and not reader.backlog and not self.is_over:
            transcript.add(b"", final=True)
            self.is_over = True
        self._scan()
        self._update_preview(reader)
        await self._answer_requests()

    def _start_over(self, reader: Reader) -> None:
        reader.was_rewound, reader.offset, self._first_size, self.is_over = False, 0, None, False
        self._document.transcript.close()
        self._document = Document()
        self._frames.show(self._document.rows)
        for view in self._views.values():
            view.show(self._document)

    def _update_preview(self, reader: Reader) -> None:
        """Show the log's end by itself while all that comes before it is read and decoded."""
        follower = reader.follower
        has_settled = follower.current_as_of or follower.is_over or follower.problem
        if self._first_size is None and has_settled and not follower.preview:
            self._first_size = follower.file.size
        if self._first_size is not None and reader.offset >= self._first_size:
            if self._is_previewing:
                self._frames.show(self._document.rows)
        elif not self._is_previewing and (follower.preview or reader.backlog > _PREVIEW_BACKLOG):
            end = follower.file.read(max(follower.file.size - _PREVIEW_BYTES, 0), _PREVIEW_BYTES)
            preview = Document()
            preview.transcript.add(follower.preview or end.split(b"\n", 1)[-1])
            preview.rows.scan(seconds=1)
            self._frames.show(preview.rows, is_numbered=False)

    async def _save(self) -> str:
        return await export_log(self._reader.follower.file.chunks(), self._job.status.job_id)

    def _state(self) -> Message:
        document = self._document
        traceback = document.first_traceback()
        landmark = self._job.diagnosis and self._job.diagnosis.landmark
        cause = document.last_row_with(landmark) if landmark else None
        if cause is None and self._job.status.phase is Phase.FAILED and document.is_current:
            cause = document.last_traceback()
        return {
            "job": self._job.status.job_id,
            "is_over": self.is_over and self._job.status.phase.is_final,
            "notice": self._notice(self._reader),
            "workers": list(document.transcript.workers),
            "traceback_line": None if traceback is None else traceback + 1,
            "cause_line": None if cause is None else cause + 1,
        }

    def _notice(self, reader: Reader) -> str:
        follower, status = reader.follower, self._job.status
        # A RayJob outlives the cluster that had its log.
        is_saved_copy = status.is_saved_copy or (status.namespace and follower.was_saved)
        notes = [
            "Loading earlier output…" if self._is_previewing else None,
            "This is a saved copy." if is_saved_copy else None,
            f"Reconnecting. {follower.problem}" if follower.failures > 1 else None,
            gap_note(follower.gap, follower.file.size) if follower.gap else None,
            *follower.notes,
        ]
        return for_a_form(" ".join(filter(None, notes)))
