"""Logs the errors that our programs go on after, in a file beside the run's report.

``logging`` is not used: in the job's own processes, its handlers would print to the job's log.
"""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from types import TracebackType

from .protocol import FAULT_LOG, LAYOUT_VARIABLE

_MAX_LOG_BYTES = 1024**2

_log: Path | None = None
# Most steps are repeated, so each kind of error is logged once for each place.
_logged: set[object] = set()
# The cause of the first fault in each step.
_failed_steps: dict[str, str] = {}


def log_to(path: Path) -> None:
    """For a process that the job's command has not started. The others find the run's log."""
    global _log
    _log = path


class ignoring:  # noqa: N801
    """Like ``contextlib.suppress``, but the error is logged."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _frames: object) -> bool:
        if not isinstance(error, self._kinds):
            return False
        self._record(error)
        return True

    def _record(self, error: Exception) -> None:
        log_error(error)


class guarding(ignoring):  # noqa: N801
    """No fault in this step ends the job or another step. The run's report names it."""

    def __init__(self, step: str) -> None:
        super().__init__(Exception)
        self._step = step

    def _record(self, error: Exception) -> None:
        _failed_steps.setdefault(self._step, _cause(error))
        log_error(error, self._step)


def fault_notes() -> list[str]:
    """A sentence for each guarded step that has failed in this process."""
    where = f"{'/'.join(_log.parts[-3:]) if _log else FAULT_LOG} among Ray's logs"
    return [
        f"The runner failed to {step} ({cause}). The traceback is in {where}."
        for step, cause in list(_failed_steps.items())
    ]


def log_error(error: Exception, step: str = "") -> None:
    """It never raises. A failed ``step`` gets its whole traceback, any other error one line."""
    try:
        frames = _frames(error.__traceback__)
        if (key := (step, type(error), *frames[:1])) in _logged or not (path := _log_path()):
            return
        _logged.add(key)
        if step:
            text = "\n  ".join([f"Failed to {step}: {_cause(error)}", *frames])
        else:
            text = f"Went on after {_cause(error)}, at {''.join(frames[:1])}"
        with path.open("a", encoding="utf-8", errors="backslashreplace") as log:
            if log.tell() < _MAX_LOG_BYTES:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} pid {os.getpid()}: {text}\n")
    except Exception:  # There is nowhere left to say it.
        pass


def _log_path() -> Path | None:
    if _log or LAYOUT_VARIABLE not in os.environ:
        return _log
    logs, folder, *_ = json.loads(os.environ[LAYOUT_VARIABLE])
    return Path(logs, folder, FAULT_LOG)


def _cause(error: Exception) -> str:
    """Only the system's own words are given, since any other text may quote a secret."""
    words = (error.strerror or str(error)) if isinstance(error, OSError) else ""
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def _frames(frame: TracebackType | None) -> list[str]:
    lines = []
    while frame:
        code = frame.tb_frame.f_code
        lines.append(f"{code.co_filename}:{frame.tb_lineno} in {code.co_name}")
        frame = frame.tb_next
    return lines
