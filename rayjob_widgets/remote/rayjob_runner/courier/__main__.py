"""Does the courier's rounds while the job runs, and answers the runner at its end."""

from __future__ import annotations

import json
import logging
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ray

from ..faults import ignoring, log_to
from ..outputs import Outputs
from ..protocol import FAULT_LOG
from ..workspace import Layout
from . import GATHER
from .delivery import Delivery
from .gathering import Gathering
from .home import HomeClient
from .transport import cause_of

# Ray's list of jobs leaves out the drivers of such a namespace.
_NAMESPACE = "_ray_internal_rayjob_widgets"
# Ray would load these at its first call, to serialize their types, while a short job waits to end.
_UNUSED_LIBRARIES = ("pyarrow", "pydantic", "starlette")
_TICK_SECONDS, _ROUND_SECONDS = 1.0, 5.0

_logger = logging.getLogger(__name__)


class Service:
    def __init__(
        self, gathering: Gathering, delivery: Delivery | None, line: socket.socket
    ) -> None:
        self._gathering, self._delivery, self._line = gathering, delivery, line
        self._requests: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._round_at = time.monotonic() + _ROUND_SECONDS
        self._is_awaited = False

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while request := self._next_request():
            try:
                self._say(answer=self._answer(request))
            except Exception as error:
                _logger.exception("The request to %s failed.", request["request"])
                self._say(error=cause_of(error))
        _attempt(self._deliver)  # The runner may have been killed before it could ask.
        _attempt(self._gathering.tidy)

    def _listen(self) -> None:
        with ignoring(ConnectionError):  # That is how a killed runner's line ends.
            for text in self._line.makefile():
                self._is_awaited = True
                self._requests.put(json.loads(text))
        self._requests.put(None)

    def _next_request(self) -> dict[str, Any] | None:
        while True:
            try:
                return self._requests.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                self._do_rounds()

    def _do_rounds(self) -> None:
        if self._delivery:
            _attempt(self._delivery.send_log)
        if time.monotonic() > self._round_at:
            self._round_at = time.monotonic() + _ROUND_SECONDS
            _attempt(self._gathering.look_for_nodes)
            if self._delivery:
                _attempt(self._delivery.send_live_files)
        _attempt(partial(self._gathering.visit_idle_nodes, self._on_gathering))

    def _answer(self, request: dict[str, Any]) -> object:
        if request["request"] == GATHER:
            return self._gathering.finish(Outputs(*request["own"]), self._on_gathering)
        self._deliver()
        return None

    def _deliver(self) -> None:
        delivery, self._delivery = self._delivery, None
        if delivery:
            delivery.finish(partial(self._send_progress, "MB of outputs copied to the head"))

    def _on_gathering(self, done: int, total: int) -> None:
        if self._delivery:
            _attempt(self._delivery.send_log)
        self._send_progress("MB of outputs copied from another node", done, total)

    def _send_progress(self, what: str, done: int, total: int) -> None:
        """Keeps a waiting runner from giving up. One that has not asked is not listening."""
        if self._is_awaited:
            self._say(progress={"done": done // 10**6, "total": total // 10**6 + 1, "what": what})

    def _say(self, **message: object) -> None:
        with ignoring(ConnectionError):  # The runner was killed, and the work goes on.
            self._line.sendall(json.dumps(message).encode() + b"\n")


def _attempt(step: Callable[[], object]) -> None:
    """Log a failure and go on: the step is made again later, or nobody waits for it."""
    try:
        step()
    except Exception:
        _logger.exception("A step failed.")


def main(order: str) -> None:
    fields, log, package, submission_id, is_away, descriptor = json.loads(order)
    layout = Layout(*fields)
    log_to(layout.folders.public / FAULT_LOG)
    for name in _UNUSED_LIBRARIES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    ray.init(
        namespace=_NAMESPACE,
        runtime_env={"py_modules": [package], "config": {"eager_install": False}},
        log_to_driver=False,
        logging_level=logging.WARNING,
        _skip_env_hook=True,
    )
    home = HomeClient(package)
    delivery = Delivery(layout, Path(log), home) if is_away else None
    Service(
        Gathering(layout, home, submission_id), delivery, socket.socket(fileno=descriptor)
    ).run()


if __name__ == "__main__":
    main(sys.argv[1])
