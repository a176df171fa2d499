"""Reads the lines that the runner has added to a job's output."""

from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.remote.rayjob_runner.protocol import (
    ENDED,
    EVICTED,
    FAILED_COMMAND,
    NEW_ATTEMPT,
    NOTICE,
)

_NO_SUCCESS = (
    "Whatever it then returned, it had not finished. A job goes on by itself with restarts if that "
    "pod is a worker, and with a RayJob's retries if it is the head."
)


def last_attempt(output: str) -> tuple[str, Diagnosis | None]:
    """Returns the last attempt's output, and why it ended if the runner has said that."""
    start, ending = 0, None
    for notice in NOTICE.finditer(output):
        kind, text = notice.groups()
        if kind == NEW_ATTEMPT:
            start, ending = notice.end(), None
        elif kind == ENDED:
            ending = Diagnosis(text, notice[0])
        elif kind == EVICTED:
            ending = Diagnosis(f"{text} {_NO_SUCCESS}", notice[0])
    return output[start:], ending


def failed_command(log_end: bytes) -> str | None:
    notices = NOTICE.findall(log_end[-2000:].decode(errors="replace"))
    return next((text for kind, text in notices if kind == FAILED_COMMAND), None)
