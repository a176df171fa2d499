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
        self._cancel = parts.toggle("Cancel")
        self._link: ipywidgets.Widget | None = None
        children = [
            self._question,
            parts.button(confirm, self._confirm, f"mod-danger {css_class}"),
            self._cancel,
        ]
        super().__init__(children, _dom_classes=["rjw-row", "rjw-confirm"])
        set_visible(self, False)

    def offer(self, is_possible: bool, question: str) -> None:
        self._question.value = escape(question)
        if not is_possible:
            self.dismiss()
        elif self._link is None:  # A link is sent at once, and both its ends with it.
            self._link = ipywidgets.jslink((self.opener, "value"), (self._cancel, "value"))
        set_visible(self, is_possible)
        set_visible(self.opener, is_possible)

    def dismiss(self) -> None:
        self.opener.value = False

    def close(self) -> None:
        super().close()
        if self._link:
            self._link.close()

    def _confirm(self) -> None:
        self.dismiss()
        self._action()
