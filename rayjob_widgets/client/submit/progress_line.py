"""Shows the steps of a slow blocking call on one line, where someone is watching."""

import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rayjob_widgets.client import loop
from rayjob_widgets.client.submit.submitting import Feedback

_T = TypeVar("_T")
_QUIET_TICKS = 8


def run_with_progress(work: Callable[[Feedback], Coroutine[Any, Any, _T]]) -> _T:
    step, shown, ticks = "", "", 0

    def note(new_step: str) -> None:
        nonlocal step
        step = new_step

    # On the caller's thread, so that the text lands in the caller's cell.
    def show() -> None:
        nonlocal shown, ticks
        ticks += 1
        if ticks > _QUIET_TICKS and step != shown:
            print(f"\r{step:{len(shown)}}", end="", file=sys.stdout, flush=True)
            shown = step

    is_watched = "ipykernel" in sys.modules or (sys.stdout is not None and sys.stdout.isatty())
    try:
        return loop.run(work(Feedback(note)), on_tick=show if is_watched else None)
    finally:
        if shown:
            print(f"\r{'':{len(shown)}}\r", end="", flush=True)
