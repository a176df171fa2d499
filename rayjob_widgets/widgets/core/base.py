"""What the public widgets share: a current job, background tasks, and a tidy end."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import ipywidgets
import traitlets
from IPython.display import display

from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.tasks.recovery import recovering
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.widgets.core import lifetime, parts
from rayjob_widgets.widgets.core.assets import style_sheet
from rayjob_widgets.widgets.core.deferred import Container, Deferred
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.core.saved_note import SavedNote

Work = Coroutine[Any, Any, object]


class JobWidget(Container, ipywidgets.VBox):
    job = traitlets.Instance(Job, allow_none=True, help="The job on show. Observe it, or set it.")
    _stands_alone = True

    def __init__(self, css_class: str) -> None:
        self._tasks: dict[str, Future[None]] = {}
        self._note: SavedNote | None = None
        self._is_closed = False
        # The error that is shown now.
        self._error: Exception | None = None
        self._subject_of_click: str | None = None
        super().__init__(_dom_classes=["rjw", css_class, "mathjax_ignore", "tex2jax_ignore"])
        self._feedback = parts.markup("rjw-feedback")
        if self._stands_alone:
            lifetime.close_with_cell(self)

    def close(self) -> None:
        """Remove the widget and end its polling. The job runs on."""
        if getattr(self, "_is_closed", True):
            return
        self._is_closed = True
        for task in list(self._tasks.values()):
            task.cancel()
        super().close()
        parts.close_tree(self)
        parts.close_tree(self._feedback)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.job.id if self.job else ''})"

    @cached_property
    def _clicks(self) -> Hosted:
        return Hosted("core/static/clicks.js", self._receive)

    @parts.on_loop
    def _lay_out(self, *children: ipywidgets.Widget) -> None:
        """This sends the parts. On another thread, it could miss a change that the loop makes."""
        styles = [parts.markup("rjw-style", f"<style>{style_sheet()}</style>")]
        self.children = [*(styles if self._stands_alone else ()), self._clicks, *children]

    def _receive(self, message: Message) -> None:
        self._subject_of_click = message.get("subject", self._subject_of_click)
        self._on_browser_message(message)

    def _shows(self, subject: str) -> bool:
        """Whether the markup that had this ``data-subject`` still stands for the same thing."""
        return False

    def _on_browser_message(self, message: Message) -> None:
        if "button" in message:
            parts.click_urgent_button(message["button"])
        elif "pressed" in message:
            self._on_press(message["pressed"])
        else:
            self._clicks.post(message)  # The answer to a ping.

    def _on_press(self, key: str) -> None:
        """Called at a click on a piece of markup that has this ``data-press``."""

    def _run(self, name: str, work: Callable[[], Work]) -> None:
        """Run ``work`` in the background, in place of the earlier task of this name."""
        self._cancel(name)
        if not self._is_closed:
            self._tasks[name] = loop.start(self._recovering(work))

    async def _recovering(self, work: Callable[[], Work]) -> None:
        """Our own errors are shown, and end the task. After a bug, it starts again."""

        bugs: list[RayJobError] = []

        def show_bug(error: RayJobError) -> None:
            bugs[:] = [error]
            self._show_error(error)

        async def attempt() -> None:
            if self._error in bugs:
                self._clear_error()
            try:
                await work()
            except RayJobError as error:
                self._show_error(error)

        await recovering(attempt, show_bug)

    def _cancel(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()

    def _act(self, work: Callable[[], Work]) -> Future[None]:
        """Carry out a click. Unlike a task, it is finished even if the widget closes."""
        self._feedback.value = ""
        # Behind a running cell, a click can wait after one that opens another job.
        subject, self._subject_of_click = self._subject_of_click, None
        if subject and not self._shows(subject):
            work = _refuse
        return loop.start(self._showing_errors(work))

    async def _set_off_loop(self, name: str, value: object) -> None:
        """Sets a public trait on a worker thread, since a user's observer may block."""
        await asyncio.to_thread(setattr, self, name, value)

    async def _showing_errors(self, work: Callable[[], Work]) -> None:
        try:
            await work()
        except Exception as error:
            self._show_error(explained(error))

    def _show_error(self, error: Exception) -> None:
        self._error, self._feedback.value = error, self._error_html(error)

    def _error_html(self, error: Exception) -> str:
        return parts.error_html(error)

    def _clear_error(self) -> None:
        if self._error and self._feedback.value == self._error_html(self._error):
            self._feedback.value = ""
        self._error = None

    def _show_progress(self, step: str) -> None:
        self._feedback.value = parts.progress_html(step)

    def _on_display(self) -> None:
        """Called when a new view is about to appear."""
        for part in _job_widgets_in(self):
            part._on_display()  # noqa: SLF001 - It is of this class.

    def _picture(self) -> str:
        """What a saved notebook is to show of this widget, as HTML with no script."""
        return "".join(part._picture() for part in _job_widgets_in(self))  # noqa: SLF001

    def _ipython_display_(self) -> None:
        if self._is_closed:
            print(f"This {type(self).__name__} is closed. Create a new one.")
            return
        lifetime.keep_if_outdated(self)
        loop.call(self._on_display)
        # Where widgets cannot be shown, the note below stands for this one.
        display({**self._repr_mimebundle_(), "text/html": "<span></span>"}, raw=True)
        self._note = self._note or SavedNote(self._picture)
        self._note.display(async_job(self.job) if self.job else None)
        self._keep_note_current()

    @traitlets.observe("job")
    @parts.on_loop
    def _keep_note_current(self, _change: object = None) -> None:
        note, job = self._note, self.job
        if note and job:
            self._run("note", lambda: note.keep_current(async_job(job)))


class JobPart(JobWidget, Deferred):
    """Is never displayed by itself. Its owner sends it, styles it and closes it."""

    _stands_alone = False


async def _refuse() -> None:
    raise RayJobError("Nothing was done: your click was for what was shown before this.")


def _job_widgets_in(box: ipywidgets.Widget) -> Iterator[JobWidget]:
    for child in getattr(box, "children", ()):
        yield from [child] if isinstance(child, JobWidget) else _job_widgets_in(child)


def require_job(job: object, widget: str) -> Job | None:
    if job is not None and not isinstance(job, Job):
        raise InvalidInputError(f"{widget} takes a Job. From an id, get one with client.job(id).")
    return job
