"""Says why Ray did not start, or why it ended, from what it printed and logged."""

import os
import re
import signal

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import RayJobError

_TIMED_OUT = re.compile(
    r"Timed out waiting|timed out during startup|Failed to connect to GCS"
    r"|Failed to start the dashboard|failed to start\. Timeout|TimeoutError"
)
_PORT_TAKEN = re.compile(r"[Aa]ddress already in use")
_EXIT = re.compile(r"(?P<process>\w+) \[exit code=(?P<code>-?\d+)")
# These say the same at every try.
_LASTING = {
    r"No module named|ModuleNotFoundError|ImportError|ray\[default\]": (
        'Install Ray with: pip install "ray[default]"'
    ),
    r"No space left on device": "Free some space in the temporary folder.",
    r"Cannot allocate memory|MemoryError|amount of memory on this node": "Free some memory.",
}


class StartError(RayJobError):
    def __init__(self, cause: str, fix: str, *, may_pass: bool = False) -> None:
        super().__init__(f"Ray did not start on this machine: {cause.rstrip('.')}. {fix}")
        self.may_pass = may_pass


def start_failure(output: str) -> StartError:
    lines = output.strip().splitlines()
    errors = [line for line in lines if re.match(r"[\w.]*(?:Error|Exception): \S", line)]
    for pattern, fix in _LASTING.items():
        if found := [line for line in [*lines[-1:], *errors] if re.search(pattern, line)]:
            return StartError(shorten(found[-1], 400), fix)
    if _PORT_TAKEN.search(output):
        return StartError("another program took one of its ports", "Try again.", may_pass=True)
    if _TIMED_OUT.search(output):
        return StartError("one of its processes missed Ray's time limit", _busy(), may_pass=True)
    cause = shorten((errors or lines or ["it gave no reason"])[-1], 400)
    return StartError(cause, "Correct that, and try again.", may_pass=True)


def cause_of_end(output: str, exit_code: int) -> str:
    """For a Ray that had been ready. ``exit_code`` is its supervisor's."""
    if exit_code < 0:
        return _ending("supervisor", exit_code)
    errors = re.findall(r"Check failed.*|^[\w.]*(?:Error|Exception): \S.*", output, re.MULTILINE)
    causes = [_ending(found["process"], int(found["code"])) for found in _EXIT.finditer(output)]
    causes = causes[:3] + [shorten(error, 300).rstrip(".") for error in errors[-1:]]
    return "; ".join(causes) or "it gave no reason"


def _ending(process: str, code: int) -> str:
    if code == -signal.SIGKILL:
        return f"its {process} process was killed, perhaps for lack of memory"
    how = f"on signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with code {code}"
    return f"its {process} process exited {how}"


def too_slow(seconds: float) -> StartError:
    return StartError(f"it was not ready after {seconds} s", _busy())


def _busy() -> str:
    return (
        f"The machine is too busy, with a load of {os.getloadavg()[0]:.1f} on "
        f"{os.cpu_count()} CPUs. Try again when it has less to do."
    )
