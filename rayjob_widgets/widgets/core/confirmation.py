"""A button that asks before it acts."""

from collections.abc import Callable
from html import escape

import ipywidgets

from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible


class Confirmation(Box):
    """The question that ``opener`` reveals. It opens and closes in the browser alone, so a
    user can confirm while a cell blocks the kernel."""

    def __init__(
        self, opener: str, confirm: str, action: Callable[[], object], css_class: str = ""
    ) -> None:
        self.opener = parts.toggle(opener)
        self._action = action
        self._question = parts.markup("rjw-grow")
        cancel = parts.toggle("Cancel")
        self._link = ipywidgets.jslink((self.opener, "value"), (cancel, "value"))
        children = [
            self._question,
            parts.button(confirm, self._confirm, f"mod-danger {css_class}"),
            cancel,
        ]
        super().__init__(children, _dom_classes=["rjw-row", "rjw-confirm"])

    def offer(self, is_possible: bool, question: str) -> None:
        self._question.value = escape(question)
        set_visible(self.opener, is_possible)
        if not is_possible:
            self.dismiss()

    def dismiss(self) -> None:
        self.opener.value = False

    def close(self) -> None:
        super().close()
        self._link.close()

    def _confirm(self) -> None:
        self.dismiss()
        self._action()
