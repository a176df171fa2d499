"""Asks which files to run again, when the folder has changed since the job's submit."""

from collections.abc import Callable
from functools import partial
from html import escape

from rayjob_widgets.client.submit.resubmitting import Files
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible


class RerunQuestion(Box):
    def __init__(self, run: Callable[[Files], None]) -> None:
        self._question = parts.markup("rjw-grow")
        self._original = parts.button("Run original files", partial(run, "original"))
        current = parts.button("Run current files", partial(run, "current"), "mod-primary")
        super().__init__(
            [self._question, current, self._original, parts.button("Cancel", self.dismiss)],
            _dom_classes=["rjw-row", "rjw-choice"],
        )
        self.dismiss()

    def ask(self, changed: str, *, has_original: bool) -> None:
        gone = "" if has_original else " The cluster no longer has the original files."
        self._question.value = escape(f"Changed since this job was submitted: {changed}.{gone}")
        set_visible(self._original, has_original)
        set_visible(self, True)

    def dismiss(self) -> None:
        set_visible(self, False)
