"""Starts a run's stager on this node, unless it has one, and waits for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from .detached import last_line_of, start_detached
from .layout import Layout
from .storage import hold, is_held, locked, read_json, write_json

# In the run's private folder. The stager holds the first, and the runner the second.
STAGER_LOCK, RUNNER_LOCK = "stager-lock", "runner-lock"
# What the stager has to say, and the command's exit code.
PROGRESS, OUTCOME, EXIT_CODE = "staging.json", "staged.json", "exit-code.json"
STAGER_LOG = "stager.log"
_LOOK_SECONDS = 0.03


class Stager:
    """The leader is the runner. Its end is the end of the run, for the stagers of all nodes."""

    def __init__(self, layout: Layout, *, is_leader: bool = False) -> None:
        self._private, self._output = layout.folders.private, layout.folders.public / STAGER_LOG
        self._keeps = bool(layout.staging and layout.staging.checkpoints)
        self._running = hold(self._private / RUNNER_LOCK) if is_leader else None
        with locked(self._private / "stager-start-lock"):
            if not self._output.exists():
                descriptor = hold(self._private / STAGER_LOCK)
                start_detached(
                    f"{__package__}.staging", [layout, is_leader], self._output, descriptor
                )
                os.close(descriptor)

    def wait(self, on_progress: Callable[[object], None] = lambda _: None) -> str | None:
        """Returns a sentence if a checkpoint was restored. Raises ``OSError`` if staging fails."""
        while self._is_running() and not (self._private / OUTCOME).exists():
            on_progress(read_json(self._private / PROGRESS))
            time.sleep(_LOOK_SECONDS)
        outcome = read_json(self._private / OUTCOME) or {"error": self._last_words()}
        if "error" in outcome:
            raise OSError(outcome["error"])
        restored: str | None = outcome["restored"]
        return restored

    def finish(self, exit_code: int, on_wait: Callable[[], None]) -> None:
        """Waits until the last save is on the head. Raises ``OSError`` if the stager has failed."""
        assert self._running is not None
        has_died = self._keeps and not self._is_running()
        write_json(self._private / EXIT_CODE, exit_code)
        os.close(self._running)
        while self._is_running():
            on_wait()
            time.sleep(_LOOK_SECONDS)
        if has_died:
            raise OSError(self._last_words())

    def _is_running(self) -> bool:
        return is_held(self._private / STAGER_LOCK)

    def _last_words(self) -> str:
        return f"The stager has ended: {last_line_of(self._output) or 'it was killed'}"
