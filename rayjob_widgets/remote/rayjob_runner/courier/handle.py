"""Starts the courier if the run needs one, and waits for its answers. This does not import Ray."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..detached import is_away_from_head, last_line_of, may_have_neighbours, start_detached
from ..faults import guarding, log_error
from ..job_config import JobConfig
from ..layout import Layout

COURIER_LOG = "courier.log"
# Longer than the courier's own limit for one call, so that its account of a fault arrives.
_SILENCE_SECONDS = 180
_LOOK_SECONDS = 2


class CourierError(Exception):
    """The message says why the courier could not do what it was asked."""


class Courier:
    def __init__(self, layout: Layout, log: Path, config: JobConfig) -> None:
        self._layout, self._log, self._config = layout, log, config
        address = os.environ.get("RAY_ADDRESS", "")
        self._may_have_neighbours = may_have_neighbours(address)
        self.is_away = is_away_from_head(log.parent, address)
        self._output = layout.folders.public / COURIER_LOG
        # Whether the job may have used other nodes.
        self.has_driver = False
        self._drivers, self._look_at = self._driver_logs(), time.monotonic() + _LOOK_SECONDS
        self._line: Any = None
        self._pid = 0
        self._fault: str | None = None

    def disregard_drivers(self) -> None:
        """The drivers so far are our own programs, since the command has not begun."""
        self._drivers = self._driver_logs()

    def start_if_needed(self, *, is_last: bool = False) -> None:
        """Start the courier on a worker at once, and on the head once the job connects to Ray."""
        if not self.has_driver and (is_last or time.monotonic() > self._look_at):
            self._look_at = time.monotonic() + _LOOK_SECONDS
            with guarding("tell whether the job uses other nodes"):
                new = self._driver_logs() - self._drivers
                self.has_driver = any(not name.endswith(f"_{self._pid}.log") for name in new)
        if (self.is_away or self.has_driver) and not (self._line or self._fault):
            try:
                self._start()
            except Exception as error:
                log_error(error, "start the courier")
                self._fault = str(error) if isinstance(error, OSError) else type(error).__name__

    def ask(self, request: str, on_progress: Callable[[Any], None], **arguments: object) -> Any:
        """Returns the courier's answer. Any fault is raised as a ``CourierError``."""
        try:
            if self._fault is None:
                self._line.write(json.dumps({"request": request, **arguments}) + "\n")
                self._line.flush()
                for message in map(json.loads, self._line):
                    if "answer" in message:
                        return message["answer"]
                    if "error" in message:
                        raise CourierError(message["error"])
                    on_progress(message["progress"])
        except CourierError:
            raise
        except Exception as error:  # Such as half a line from a courier that was killed.
            log_error(error, "hear from the courier")
            self._fault = last_line_of(self._output) or str(error) or type(error).__name__
        raise CourierError(self._fault or last_line_of(self._output) or "its process was killed")

    def _driver_logs(self) -> set[str]:
        names = os.listdir(self._log.parent) if self._may_have_neighbours else []  # noqa: PTH208
        return {name for name in names if name.startswith("python-core-driver-")}

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        run = [self._layout, str(self._log), self._config.package, self._config.id]
        order = [*run, self.is_away, theirs.fileno()]
        with ours, theirs:
            self._pid = start_detached(str(__package__), order, self._output, theirs.fileno())
            ours.settimeout(_SILENCE_SECONDS)
            self._line = ours.makefile("rw")
