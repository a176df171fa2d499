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

from ..faults import ignoring, log_to
from ..layout import Layout
from ..outputs import Outputs
from ..protocol import FAULT_LOG
from . import GATHER
from .delivery import Delivery
from .gathering import Gathering
from .home import connect
from .transport import cause_of

_TICK_SECONDS, _ROUND_SECONDS = 1.0, 5.0
# The log of an attempt is read only from the head's copy.
_ATTEMPT_TICK_SECONDS = 0.2

_logger = logging.getLogger(__name__)


class Service:
    def __init__(
        self, gathering: Gathering, delivery: Delivery | None, line: socket.socket, tick: float
    ) -> None:
        self._gathering, self._delivery, self._line = gathering, delivery, line
        self._requests: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._round_at = time.monotonic() + _ROUND_SECONDS
        self._is_awaited, self._tick = False, tick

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
                return self._requests.get(timeout=self._tick)
            except queue.Empty:
                self._do_rounds()

    def _do_rounds(self) -> None:
        _attempt(self._gathering.metrics.fetch_if_due)
        if self._delivery:
            _attempt(self._delivery.send_log)
            _attempt(self._delivery.send_metrics)
        if time.monotonic() > self._round_at:
            self._round_at = time.monotonic() + _ROUND_SECONDS
            _attempt(self._gathering.look_for_nodes)
            if self._delivery:
                _attempt(self._delivery.send_live_files)
                _attempt(self._delivery.pass_on_eviction)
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
    layout = Layout.of(fields)
    log_to(layout.folders.public / FAULT_LOG)
    home = connect(package)
    delivery = Delivery(layout, Path(log), home) if is_away else None
    is_attempt = layout.staging and layout.staging.attempt
    tick = _ATTEMPT_TICK_SECONDS if is_attempt else _TICK_SECONDS
    line = socket.socket(fileno=descriptor)
    Service(Gathering(layout, home, submission_id), delivery, line, tick).run()


if __name__ == "__main__":
    main(sys.argv[1])
