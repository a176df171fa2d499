"""Learns that the job is to end early: from Ray's stop, or from its pod's preStop hook."""

from __future__ import annotations

import os
import signal
import sys
import time
from pathlib import Path

from .protocol import EVICTED, EVICTION_SECONDS, STOP_VARIABLE, notice
from .storage import number_in

_STOP_SECONDS = 3
# Ray sends one of these to each process of the job, so they are not passed on.
_STOPS = (signal.SIGTERM, signal.SIGINT)
# A command may send these to its whole group.
_OTHERS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def say(kind: str, text: str) -> None:
    """Adds a line of ours to the job's log."""
    sys.stdout.buffer.write(notice(kind, text).encode(errors="replace"))
    sys.stdout.flush()


def stop_seconds() -> float:
    return number_in(STOP_VARIABLE, _STOP_SECONDS)


def say_evicted(node: str) -> float:
    """Returns the seconds that the job has to save."""
    seconds = max(stop_seconds(), EVICTION_SECONDS)
    say(EVICTED, f"The pod {node} was evicted. The job got SIGTERM, and {seconds:g} s to save.")
    return seconds


class Stops:
    def __init__(self, eviction_mark: Path) -> None:
        self._mark = eviction_mark
        # When the job will be killed, by the monotonic clock.
        self.deadline: float | None = None
        self.is_eviction = False

    def catch_signals(self) -> None:
        for number in (*_STOPS, *_OTHERS):
            # The command inherits an ignored signal, and no handler.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def has_new_eviction(self) -> bool:
        """True once, when the pod is evicted. The caller must then signal the job."""
        if self.deadline or not self._mark.exists():
            return False
        self.deadline = time.monotonic() + say_evicted(os.uname().nodename)
        self.is_eviction = True
        return True

    def _on_signal(self, number: int, _frame: object) -> None:
        if number in _STOPS and not self.deadline:
            self.deadline = time.monotonic() + stop_seconds()
