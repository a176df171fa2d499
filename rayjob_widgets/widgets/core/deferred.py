"""Widgets that reach the browser only when they are first shown.

Each widget costs the browser a model and a view. After a reload beside a busy kernel, it also
costs a request of its own.
"""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import traitlets

_HIDDEN = "rjw-hidden"
_SERIALIZERS = ipywidgets.widget_serialization


class NoLayout(traitlets.HasTraits):
    """Has no layout and no style of its own, each of which would be one more widget to send."""

    layout = traitlets.Instance(ipywidgets.Layout, allow_none=True).tag(sync=True, **_SERIALIZERS)
    style = traitlets.Instance(ipywidgets.Style, allow_none=True).tag(sync=True, **_SERIALIZERS)


class Deferred(NoLayout, ipywidgets.DOMWidget):
    """Is sent when another widget that is being sent refers to it."""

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


def _children_to_json(children: Sequence[ipywidgets.Widget], box: "Box") -> Any:
    box.is_filled |= is_visible(box)
    return _SERIALIZERS["to_json"](children if box.is_filled else (), box)


class Box(Deferred, ipywidgets.Box):
    """While it has only ever been hidden, the browser has it empty."""

    children: Any = traitlets.Tuple().tag(sync=True, to_json=_children_to_json)
    is_filled = False

    @traitlets.observe("_dom_classes")
    def _fill_when_shown(self, _change: object) -> None:
        if self.comm and is_visible(self):
            self.fill()

    def fill(self) -> None:
        if not self.is_filled:
            self.is_filled = True
            if self.comm:
                self.send_state("children")


def is_visible(widget: ipywidgets.DOMWidget) -> bool:
    return _HIDDEN not in widget._dom_classes  # noqa: SLF001 - ipywidgets has no other reader.


def set_visible(widget: ipywidgets.DOMWidget, is_visible: bool) -> None:
    set_class(widget, _HIDDEN, not is_visible)


def set_class(widget: ipywidgets.DOMWidget, css_class: str, is_on: bool) -> None:
    (widget.add_class if is_on else widget.remove_class)(css_class)
