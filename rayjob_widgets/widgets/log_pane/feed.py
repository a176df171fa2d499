"""Serves a document's rows to every view of a log pane, whatever the rows come from."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.widgets.core.hosted import Message
from rayjob_widgets.widgets.log_pane.frames import FRAME_SECONDS, Frames
from rayjob_widgets.widgets.log_pane.view import LogView

# A closed tab sends no message, so the views that were quiet longest are dropped.
_MAX_VIEWS = 16

# Is called after each step, and may return the seconds until it should be called again.
OnStep = Callable[[], float | None]


class Feed(ABC):
    def __init__(self, post: Callable[[Message], None]) -> None:
        self.is_over = False
        # Whether the rows are known to hold none of the job's secrets.
        self.is_masked = False
        self._post = post
        self._wakeup = Wakeup()
        self._requests: deque[Message] = deque()
        self._document = Document()
        # These frames go to all views without a filter, including those unknown to a busy kernel.
        self._frames = Frames(post, self._document.rows)
        self._frames.expect_view()
        self._views: dict[str, LogView] = {}
        self._has_had_view = False
        self._settings_sent_at = 0.0

    @abstractmethod
    async def run(self, on_step: OnStep) -> None: ...

    @abstractmethod
    def _state(self) -> Message:
        """Returns the fields of a frame other than its rows."""

    @abstractmethod
    async def _save(self) -> str:
        """Write the log to a file, and return a message for the user."""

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

    @property
    def _is_previewing(self) -> bool:
        return self._frames.rows is not self._document.rows

    @property
    def _is_current(self) -> bool:
        return self._document.is_current and all(
            v.filtered.is_current for v in self._views.values()
        )

    @property
    def _all_frames(self) -> list[Frames]:
        return [self._frames, *(view.frames for view in self._views.values() if view.frames)]

    def _scan(self) -> None:
        """Scan a short batch of the rows that are new."""
        self._document.scan()
        for view in self._views.values():
            view.filtered.scan()
        first_changed = self._document.transcript.take_first_changed()
        for frames in self._all_frames[self._is_previewing :]:
            frames.note_change(first_changed)

    def _send_what_is_due(self) -> list[float | None]:
        """Sends what is due, and returns the seconds until each part's next call."""
        pause = self._settings_sent_at + FRAME_SECONDS - time.monotonic()
        if pause <= 0:
            self._settings_sent_at = time.monotonic()
            for view in self._views.values():
                view.send_settings()
        pauses = [frames.send_if_due(self._state) for frames in self._all_frames]
        return [*pauses, max(pause, 0)]

    async def _answer_requests(self) -> None:
        for _ in range(len(self._requests)):
            request = self._requests.popleft()
            if (view := self._views.get(request["view"])) is None:
                continue
            if self._is_previewing or (request["type"] == "find" and not view.filtered.is_current):
                self._requests.append(request)
            else:
                await self._answer(request, view)

    async def _answer(self, request: Message, view: LogView) -> None:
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
                reply["note"] = await self._save()
        if reply["request"]:
            view.send_settings()
            # A reply's positions count in the latest rows.
            (view.frames or self._frames).send(self._state())
            self._post(reply)
