"""Buttons that show and hide parts. A part is sent to the browser when it is first shown."""

from collections.abc import Callable, Mapping
from functools import partial

import ipywidgets

from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, is_visible, set_class, set_visible

_OPEN = "rjw-open"


class Disclosure(Box):
    """Widgets that stay folded away until ``opener`` is pressed."""

    def __init__(self, title: str, css_class: str, *content: ipywidgets.Widget) -> None:
        super().__init__(content, _dom_classes=css_class.split())
        self.toggled = Signal()
        self.opener = parts.urgent_button(
            title, lambda: self.set_open(not self.is_open), "rjw-disclosure"
        )
        set_visible(self, False)

    @property
    def is_open(self) -> bool:
        return is_visible(self)

    def set_open(self, is_open: bool) -> None:
        set_class(self.opener, _OPEN, is_open)
        set_visible(self, is_open)
        self.toggled.notify()


class Tabs(Box):
    """A row of buttons that shows one of ``pages``, which its owner lays out."""

    def __init__(
        self, pages: Mapping[str, ipywidgets.Widget], on_select: Callable[[], None]
    ) -> None:
        self._pages, self._on_select = pages, on_select
        self._buttons = {
            name: parts.urgent_button(name, partial(self.select, name), "rjw-tab") for name in pages
        }
        super().__init__(tuple(self._buttons.values()), _dom_classes=["rjw-tabs"])
        self._first = self.selected = next(iter(pages))
        self._show_selected()

    def select(self, name: str) -> None:
        self.selected = name
        self._show_selected()
        self._on_select()

    def offer(self, name: str, label: str | None) -> None:
        """Labels a page's button, or with None takes it away."""
        button = self._buttons[name]
        button.description = label or name
        set_visible(button, label is not None)
        if label is None:
            set_class(button, "rjw-new", False)
            if name == self.selected:
                self.select(self._first)

    def mark_as_new(self, name: str) -> None:
        """The mark stays until the page is selected."""
        set_class(self._buttons[name], "rjw-new", name != self.selected)

    def _show_selected(self) -> None:
        set_class(self._buttons[self.selected], "rjw-new", False)
        for name, page in self._pages.items():
            set_class(self._buttons[name], _OPEN, name == self.selected)
            set_visible(page, name == self.selected)
