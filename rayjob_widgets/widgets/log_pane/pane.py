"""The streaming log pane."""

import time
from collections.abc import Callable
from functools import partial
from html import escape

import traitlets

from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.logs.view.styles import plain, spans
from rayjob_widgets.logs.view.tidying import tidied
from rayjob_widgets.model.workers import Worker
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobPart, JobWidget, require_job
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.log_pane.feed import Feed
from rayjob_widgets.widgets.log_pane.log_feed import LogFeed
from rayjob_widgets.widgets.log_pane.worker_feed import WorkerFeed

_PLAIN_ROWS = 40
_SAVED_ROWS, _SAVED_COLUMNS = 15, 300
_PLAIN_SECONDS = 0.5


class LogPane(JobWidget):
    """A job's output, live, with search and filters.

    Where anywidget has not loaded, it shows the last lines as plain HTML instead.

    Args:
        job: The job to show, or None for now.

    Raises:
        InvalidInputError: ``job`` is not a ``Job``.

    Example:
        >>> LogPane(client.job("train-4f2a9c"))
    """

    def __init__(self, job: Job | None) -> None:
        job = require_job(job, "LogPane")
        super().__init__("rjw-log")
        self._feed: Feed | None = None
        self._has_rich_view = False
        self._plain_shown_at = 0.0
        self._plain = parts.markup("rjw-plain", _plain_html([]))
        self._rich = Hosted("log_pane/static/log_pane.js", self._receive)
        self._whose = parts.markup("rjw-grow")
        back = parts.button("Back to the job's log", partial(self._follow_job, None))
        self._heading = parts.box("rjw-row", self._whose, back)
        set_visible(self._heading, False)
        self._lay_out(self._heading, self._plain, self._rich, self._feedback)
        self.job = job

    @traitlets.observe("job")
    @parts.on_loop
    def _follow_job(self, _change: object) -> None:
        self._cancel("feed")
        self._feedback.value = ""
        set_visible(self._heading, False)
        if self.job:
            self._show(partial(LogFeed, async_job(self.job)))

    def _show_worker(self, worker: Worker) -> None:
        """Shows a worker's log. A rank's lines are in the job's log, and others have a file."""
        if worker.kind == "Rank" and isinstance(self._feed, LogFeed):
            self._feed.show_only(f"({worker.name.lower().replace(' ', '')} pid={worker.pid})")
        elif self.job:
            shared = "" if worker.actor_id is not None else ", with the other tasks of its process"
            self._whose.value = f"The log of <strong>{escape(worker.label)}</strong>{shared}"
            set_visible(self._heading, True)
            self._show(partial(WorkerFeed, async_job(self.job), worker))

    def _show(self, make: Callable[[Callable[[Message], None], PageVisibility], Feed]) -> None:
        self._run("feed", lambda: self._follow(make(self._rich.post, self._rich.visibility)))

    async def _follow(self, feed: Feed) -> None:
        self._feed = feed
        self._rich.post({"type": "reset"})
        await feed.run(lambda: self._update_plain(feed))

    def _receive(self, message: Message) -> None:
        self._has_rich_view = True
        if self._feed:
            self._feed.receive(message)

    def _on_display(self) -> None:
        if self._feed:
            self._feed.expect_view()

    def _picture(self) -> str:
        feed = self._feed if self.job else None
        rows = feed.last_rows(_SAVED_ROWS) if feed and feed.is_masked else []
        text = escape("\n".join(_cut(plain(tidied(row))) for row in rows))
        return f"<div>The log's end:</div><pre>{text}</pre>" if text.strip() else ""

    def _update_plain(self, feed: Feed) -> float | None:
        # The last lines are set even under a rich view, for a notebook saved with its state.
        if self._has_rich_view and not feed.is_over:
            return None
        if (wait := self._plain_shown_at + _PLAIN_SECONDS - time.monotonic()) > 0:
            return wait
        if (html := _plain_html(feed.last_rows(_PLAIN_ROWS))) != self._plain.value:
            self._plain.value, self._plain_shown_at = html, time.monotonic()
        return None


class PaneInView(LogPane, JobPart):
    def show_worker(self, worker: Worker) -> None:
        self._show_worker(worker)


def _cut(row: str) -> str:
    return row if len(row) <= _SAVED_COLUMNS else f"{row[:_SAVED_COLUMNS]}…"


def _plain_html(rows: list[str]) -> str:
    lines = (
        "".join(
            f'<span style="{css}">{escape(text)}</span>' for text, css in spans(tidied(row)[:1000])
        )
        for row in rows
    )
    text = "\n".join(lines)
    return (
        '<div class="rjw-plain-log" role="log" aria-live="off" aria-label="Job output" '
        f'tabindex="0"><pre>{text}</pre></div><div class="rjw-muted">The last {_PLAIN_ROWS} lines. '
        "Reload the page for the whole log, with search.</div>"
    )
