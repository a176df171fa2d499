"""The task behind a log pane: decodes the followed log, and answers the browser."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.logs.follower import Reader, gap_note
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.status import Phase
from rayjob_widgets.widgets.audience import Audience
from rayjob_widgets.widgets.hosted import Message
from rayjob_widgets.widgets.log_frames import FRAME_SECONDS, Frames
from rayjob_widgets.widgets.log_view import LogView
from rayjob_widgets.widgets.parts import for_a_form

_DECODE_BYTES = 256 * 1024
_PREVIEW_BACKLOG = 2 * 1024**2
_PREVIEW_BYTES = 32 * 1024
# A tab that is closed says no goodbye, so the views that were quiet longest are dropped.
_MAX_VIEWS = 16


class LogFeed:
    def __init__(self, job: AsyncJob, post: Callable[[Message], None], audience: Audience) -> None:
        self.is_over = False
        # Whether the rows are known to hold none of the job's secrets.
        self.is_masked = False
        self._job = job
        self._post = post
        self._audience = audience
        self._wakeup = Wakeup()
        self._requests: deque[Message] = deque()
        self._document = Document()
        # For all views without a filter, and so also for those that a busy kernel has not met.
        self._frames = Frames(post, self._document.rows)
        self._frames.expect_view()
        # The size of the log when it was first read to its end.
        self._first_size: int | None = None
        self._views: dict[str, LogView] = {}
        self._has_had_view = False
        self._settings_sent_at = 0.0

    def receive(self, request: Message) -> None:
        name, self._has_had_view = request["view"], True
        view = self._views.pop(name, None) or LogView(name, self._document, self._post)
        self._views[name] = view
        match request["type"]:
            case "hello":
                (view.frames or self._frames).greet()
            case "looking":
                view.is_looking = request["value"]
            case "goodbye":
                del self._views[name]
            case _:
                self._requests.append(request)
        if len(self._views) > _MAX_VIEWS:
            dropped = self._views.pop(next(iter(self._views)))
            dropped.set_filter({"errors_only": False, "worker": None})
            dropped.send_settings()
        self._wakeup.set()

    def expect_view(self) -> None:
        self._frames.expect_view()
        self._wakeup.set()

    def last_rows(self, count: int) -> list[str]:
        rows = self._frames.rows
        return [text for _, text in rows.rows(max(len(rows) - count, 0), count)]

    async def run(self, on_step: Callable[[], float | None]) -> None:
        """``on_step`` is called after each step, and may ask to be called again in so long."""
        with (
            self._job.follow_log(wants_preview=True) as reader,
            self._job.listening(self._wakeup.set),
            self._audience.changed.listening(self._wakeup.set),
        ):
            reader.wakeup = self._wakeup
            try:
                while True:
                    await self._step(reader)
                    pauses = [*self._send_what_is_due(reader), on_step()]
                    if reader.backlog or not self._is_current:
                        await asyncio.sleep(0)
                    else:
                        await self._wakeup.wait(min(filter(None, pauses), default=None))
            finally:
                self._document.transcript.close()

    @property
    def _is_previewing(self) -> bool:
        return self._frames.rows is not self._document.rows

    @property
    def _is_current(self) -> bool:
        return self._document.is_current and all(v.lens.is_current for v in self._views.values())

    @property
    def _all_frames(self) -> list[Frames]:
        return [self._frames, *(view.frames for view in self._views.values() if view.frames)]

    async def _step(self, reader: Reader) -> None:
        views, transcript = list(self._views.values()), self._document.transcript
        reader.look(any(view.is_looking for view in views) or not self._has_had_view)
        reader.stand_by(not self._audience.is_present)
        if reader.was_rewound or (self.is_over and reader.backlog):
            self._start_over(reader)
            return
        self.is_masked = reader.follower.is_masked
        if reader.backlog:
            transcript.add(reader.read(_DECODE_BYTES))
        if reader.follower.is_over and not reader.backlog and not self.is_over:
            transcript.add(b"", final=True)
            self.is_over = True
        self._document.scan()
        for view in views:
            view.lens.scan()
        first_changed = transcript.take_first_changed()
        for frames in self._all_frames[self._is_previewing :]:
            frames.note_change(first_changed)
        self._update_preview(reader)
        await self._answer_requests(reader)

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

    def _send_what_is_due(self, reader: Reader) -> list[float | None]:
        """Returns how soon each part wants to be called again."""
        pause = self._settings_sent_at + FRAME_SECONDS - time.monotonic()
        if pause <= 0:
            self._settings_sent_at = time.monotonic()
            for view in self._views.values():
                view.send_settings()
        pauses = [frames.send_if_due(lambda: self._state(reader)) for frames in self._all_frames]
        return [*pauses, max(pause, 0)]

    async def _answer_requests(self, reader: Reader) -> None:
        for _ in range(len(self._requests)):
            request = self._requests.popleft()
            if (view := self._views.get(request["view"])) is None:
                continue
            if self._is_previewing or (request["type"] == "find" and not view.lens.is_current):
                self._requests.append(request)
            else:
                await self._answer(request, view, reader)

    async def _answer(self, request: Message, view: LogView, reader: Reader) -> None:
        reply: Message = {"type": "reply", "request": request.get("request")}
        match request["type"]:
            case "page":
                (view.frames or self._frames).send_page(request["epoch"], request["start"])
            case "search":
                view.set_search(request)
            case "filter":
                view.set_filter(request)
                (view.frames or self._frames).greet()
            case "find":
                reply["hit"] = view.find(request)
            case "text":
                reply["lines"] = view.text(request["start"], request["count"])
            case "save":
                reply["note"] = await export_log(reader.follower.file, self._job.status.job_id)
        if reply["request"]:
            view.send_settings()
            # A reply's positions count in the latest rows.
            (view.frames or self._frames).send(self._state(reader))
            self._post(reply)

    def _state(self, reader: Reader) -> Message:
        document = self._document
        traceback = document.first_traceback()
        landmark = self._job.diagnosis and self._job.diagnosis.landmark
        cause = document.last_row_with(landmark) if landmark else None
        if cause is None and self._job.status.phase is Phase.FAILED and document.is_current:
            cause = document.last_traceback()
        return {
            "job": self._job.status.job_id,
            "is_over": self.is_over and self._job.status.phase.is_final,
            "notice": self._notice(reader),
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
            gap_note(follower.gap) if follower.gap else None,
            *follower.notes,
        ]
        return for_a_form(" ".join(filter(None, notes)))
