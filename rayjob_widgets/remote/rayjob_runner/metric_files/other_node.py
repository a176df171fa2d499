"""The recorder on a node that has workers of the job, and not its runner.

It is no process of Ray's, so an autoscaler does not take the node for busy.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time

from ..detached import start_detached
from ..faults import log_to
from ..layout import Layout
from ..protocol import FAULT_LOG
from ..storage import RunFolders, hold, is_held, locked
from ..workspace import Workspace
from .recorder import Recorder
from .spool import Spool

_LOCK, _LAST_CALL, _OUTPUT = "recorder-lock", "recorder-last-call", "recorder.log"
_TICK_SECONDS, _LONGEST_FINISH_SECONDS = 0.2, 30
# The job's next worker may come soon, and a new recorder would send each file again.
_LINGER_SECONDS = 10


def claim(folders: RunFolders) -> int:
    """No other recorder starts on this node until the descriptor is closed."""
    return hold(folders.private / _LOCK)


def start_if_needed(layout: Layout) -> None:
    private = layout.folders.private
    with locked(private / "recorder-start-lock"):
        if not (is_held(private / _LOCK) or (private / _LAST_CALL).exists()):
            descriptor = claim(layout.folders)
            start_detached(__name__, layout, private / _OUTPUT, descriptor)
            os.close(descriptor)


def finish(layout: Layout, start: int) -> bytes:
    """Has the recorder look a last time, and returns its spool from ``start``."""
    private, give_up_at = layout.folders.private, time.monotonic() + _LONGEST_FINISH_SECONDS
    (private / _LAST_CALL).touch()
    while is_held(private / _LOCK) and time.monotonic() < give_up_at:
        time.sleep(_TICK_SECONDS / 10)
    return Spool(layout.folders).read(start)


def main(order: str) -> None:
    layout = Layout.of(json.loads(order))
    folders = layout.folders
    log_to(folders.public / FAULT_LOG)
    recorder, spool = Recorder(Workspace(layout), None, socket.gethostname()), Spool(folders)
    used_at = due_at = time.monotonic()
    while not (folders.private / _LAST_CALL).exists() and not folders.is_finished:
        if (now := time.monotonic()) > due_at:
            used_at = now if folders.is_held else used_at
            if now > used_at + _LINGER_SECONDS:
                break
            due_at = now + recorder.update()
            spool.serve()
        time.sleep(_TICK_SECONDS)
    recorder.update(is_last=True)
    spool.serve()


if __name__ == "__main__":
    main(sys.argv[1])
