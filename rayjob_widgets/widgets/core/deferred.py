"""Widgets that reach the browser only when they are first shown.

Each widget costs the browser a model and a view. After a reload beside a busy kernel, it also
costs a request of its own.
"""

# The public widgets are containers, so a container's members are private.
# ruff: noqa: SLF001

from collections.abc import Sequence
from typing import Any

import ipywidgets
import traitlets

_HIDDEN = "rjw-hidden"
# Marks a hidden widget of which the style sheet shows a part all the same.
PREVIEWED = "rjw-previewed"
_SERIALIZERS = ipywidgets.widget_serialization


class Deferred(ipywidgets.DOMWidget):
    """Is sent when another widget that is being sent refers to it."""

    # It has neither of its own, since each would be one more widget to send.
    layout = traitlets.Instance(ipywidgets.Layout, allow_none=True).tag(sync=True, **_SERIALIZERS)
    style = traitlets.Instance(ipywidgets.Style, allow_none=True).tag(sync=True, **_SERIALIZERS)
    container: "Container | None" = None
    _is_closed = False

    def open(self) -> None:
        """ipywidgets calls this from the constructor, which is too early."""

    def close(self) -> None:
        self._is_closed = True
        super().close()

    def ensure_sent(self) -> None:
        if not self._is_closed:
            super().open()

    @property
    def model_id(self) -> str:
        self.ensure_sent()
        model_id: str = super().model_id
        return model_id

    @traitlets.observe("_dom_classes", "value", "children")
    def _send_when_shown(self, _change: object) -> None:
        container = self if isinstance(self, Container) else self.container
        while container:
            container._send_due_children()
            container = getattr(container, "container", None)


def _children_to_json(children: Sequence[ipywidgets.Widget], container: "Container") -> Any:
    container._sent_count = max(container._sent_count, container._due_count)
    return _SERIALIZERS["to_json"](children[: container._sent_count], container)


class Container(ipywidgets.Box):
    """The browser has its children up to the last that has ever had something to show.

    Those before it are all sent, because a browser redraws every child after an inserted one.
    """

    children: Any = traitlets.Tuple().tag(sync=True, to_json=_children_to_json)
    _sent_count = 0

    @property
    def _due_count(self) -> int:
        numbers = range(len(self.children) if _is_drawn(self) else 0, 0, -1)
        return next((number for number in numbers if _has_content(self.children[number - 1])), 0)

    def _send_due_children(self) -> None:
        if self.comm and self._sent_count < self._due_count:
            self.send_state("children")

    @traitlets.observe("children")
    def _adopt(self, _change: object) -> None:
        for child in self.children:
            if isinstance(child, Deferred):
                child.container = self


class Box(Deferred, Container): ...


def _is_drawn(widget: ipywidgets.DOMWidget) -> bool:
    return is_visible(widget) or PREVIEWED in widget._dom_classes


def _has_content(widget: ipywidgets.Widget) -> bool:
    if not isinstance(widget, Deferred):
        return True
    if isinstance(widget, Container):
        return widget._due_count > 0
    return _is_drawn(widget) and not (isinstance(widget, ipywidgets.HTML) and not widget.value)


def is_visible(widget: ipywidgets.DOMWidget) -> bool:
    return _HIDDEN not in widget._dom_classes


def set_visible(widget: ipywidgets.DOMWidget, is_visible: bool) -> None:
    set_class(widget, _HIDDEN, not is_visible)


def set_class(widget: ipywidgets.DOMWidget, css_class: str, is_on: bool) -> None:
    (widget.add_class if is_on else widget.remove_class)(css_class)
