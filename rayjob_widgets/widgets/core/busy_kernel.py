"""Reaches a kernel while a cell blocks it, and keeps that kernel showing as busy.

This is the only module that uses ipykernel's insides. Where they are missing it does nothing, and
clicks wait for the cell as usual.
"""

import threading
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakMethod

from IPython.core.getipython import get_ipython

from rayjob_widgets.client import loop
from rayjob_widgets.tracing import ignoring

# Also in static/host.js.
_MESSAGE_TYPE = "rayjob_widgets_urgent"

Receiver = Callable[[dict[str, Any]], None]
_receivers: dict[str, WeakMethod[Receiver]] = {}


def receive_urgently(name: str, method: Receiver) -> bool:
    """Passes control messages for ``name`` to ``method`` on the loop. Returns if it can."""
    kernel = getattr(get_ipython(), "kernel", None)
    if not (hasattr(kernel, "control_handlers") and hasattr(kernel, "_publish_status")):
        return False
    _extend(kernel)
    _receivers[name] = WeakMethod(method, lambda _: _receivers.pop(name, None))
    return True


@cache
def _extend(kernel: Any) -> None:
    kernel.control_handlers[_MESSAGE_TYPE] = _on_control_message
    kernel._publish_status = _BusyStatusPublisher(kernel, kernel._publish_status)  # noqa: SLF001


def _on_control_message(_stream: object, _identity: object, message: dict[str, Any]) -> None:
    """Hands a message to the loop. This must not block, since interrupts use this channel."""
    content = message["content"]
    if (reference := _receivers.get(content["host"])) and (receiver := reference()):
        loop.call_soon(receiver, content["message"])


class _BusyStatusPublisher:
    """The kernel reports "idle" after each message, even one that it handles beside a cell.

    Servers believe the last report, and a workbench that seems idle is shut down.
    """

    def __init__(self, kernel: Any, publish: Callable[..., None]) -> None:
        self._kernel, self._publish = kernel, publish
        self._lock = threading.Lock()
        # The request that each subshell is executing.
        self._cells: dict[str | None, Any] = {}
        if any(frame.f_code.co_name == "run_cell_async" for frame, _ in traceback.walk_stack(None)):
            self._note("busy", kernel.get_parent("shell"))

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        with self._lock:
            self._publish(*arguments, **keywords)
            # A later ipykernel may call it otherwise, and must not break for that.
            with ignoring(TypeError, AttributeError):
                self._correct(*arguments, **keywords)

    def _correct(self, status: str, channel: str, parent: Any = None) -> None:
        self._note(status, parent or self._kernel.get_parent(channel))
        if status == "idle" and self._cells:
            self._publish("busy", "shell", next(iter(self._cells.values())))

    def _note(self, status: str, request: Any) -> None:
        header = request.get("header") or {}
        if header.get("msg_type") == "execute_request":
            self._cells.pop(header.get("subshell_id"), None)
            if status == "busy":
                self._cells[header.get("subshell_id")] = request
