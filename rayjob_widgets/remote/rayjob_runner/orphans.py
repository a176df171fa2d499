"""Adopts the job's processes whose parent has ended, and reaps them.

At a stop the shell ends at once. In a pod its children would go to a first process that reaps
none, and Ray would wait out the whole time to save for what is left of them.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PR_SET_CHILD_SUBREAPER = 36

_is_adopting = False


def adopt(is_adopting: bool = True) -> None:
    global _is_adopting
    if sys.platform == "linux" and is_adopting != _is_adopting:
        import ctypes  # This is slow to import.

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(is_adopting), 0, 0, 0)
        _is_adopting = is_adopting


@contextmanager
def not_adopting() -> Iterator[None]:
    was_adopting = _is_adopting
    adopt(False)
    try:
        yield
    finally:
        adopt(was_adopting)


def reap(own_child: int | None) -> None:
    """Leaves ``own_child`` to whoever waits for its exit code."""
    try:
        while _is_adopting and (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ):
            if ended.si_pid == own_child:
                return
            os.waitpid(ended.si_pid, 0)
    except ChildProcessError:  # There is no child at all.
        return
