"""Holds an anywidget so that nothing looks broken where anywidget has not loaded.

Installed into a running JupyterLab, it loads only after a page reload. Until then its
view is an error, which an ``Output`` contains. CSS shows the host once the view is real.
"""

import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

import anywidget
import ipywidgets
import traitlets

from rayjob_widgets.client import loop
from rayjob_widgets.widgets.core import busy_kernel
from rayjob_widgets.widgets.core.assets import bundle
from rayjob_widgets.widgets.core.deferred import Deferred
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

Message = dict[str, Any]


class _Script(Deferred, anywidget.AnyWidget):
    _esm = traitlets.Unicode().tag(sync=True)
    host = traitlets.Dict().tag(sync=True)
    state = traitlets.Dict().tag(sync=True)
    bulk = traitlets.Dict().tag(sync=True)
    clock = traitlets.Float().tag(sync=True)


class Hosted(Deferred, ipywidgets.Output):
    def __init__(self, module: str, on_message: Callable[[Message], None] | None = None) -> None:
        self.visibility = PageVisibility()
        self._on_message = on_message
        # An urgent message comes twice, the second time perhaps hours later.
        self._received_once: set[str] = set()
        name = uuid.uuid4().hex
        host = {"id": name, "is_reachable": busy_kernel.receive_urgently(name, self._receive)}
        self._script = _Script(_esm=bundle(module), host=host, model_id=name)
        self._script.on_msg(lambda _widget, content, _buffers: loop.call(self._receive, content))
        view = {"application/vnd.jupyter.widget-view+json": self._script.get_view_spec()}
        output = {"output_type": "display_data", "data": view, "metadata": {}}
        super().__init__(outputs=(output,), _dom_classes=["rjw-host"])

    def ensure_sent(self) -> None:
        self._script.ensure_sent()  # The output refers to it only in plain data.
        super().ensure_sent()

    def post(self, message: Message) -> None:
        self._script.send(message)

    def update(self, bulk: Message | None = None, **changes: object) -> None:
        """Change the script's state. ``bulk`` is a part that is sent only when it changes."""
        with self._script.hold_sync():
            self._script.state = {**self._script.state, **changes}
            if bulk is not None:
                self._script.bulk = bulk

    def set_clock(self, now: datetime) -> None:
        """It changes at every poll, so it is sent apart from the state."""
        self._script.clock = now.timestamp()

    def close(self) -> None:
        super().close()
        self._script.close()

    def _receive(self, message: Message) -> None:
        if once := message.get("once"):
            self._received_once ^= {once}
            if once not in self._received_once:
                return
        if message.get("type") == "presence":
            self.visibility.note(message["view"], bool(message.get("is_visible")))
        elif self._on_message:
            self._on_message(message)
