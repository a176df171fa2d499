"""A pod's preStop hook: has each run on this node save, and keeps the pod until it has.

    python -c <this text> SECONDS

It needs only the standard library. It must not use Ray's stop, which KubeRay takes for a final end.
"""

import fcntl
import os
import sys
import time
from pathlib import Path

_HEARD_SECONDS = 15


def is_active(run: Path, logs: Path) -> bool:
    """Whether the run has a process here, or one elsewhere that still sends the head its log."""
    if (run / "disposable.json").exists():
        return False
    if (run / "lock").exists():
        with (run / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    is_open = (logs / run.name / "driver.log.partial").exists() and (run / "size").exists()
    return is_open and time.time() < (run / "size").stat().st_mtime + _HEARD_SECONDS


def main(seconds: float) -> None:
    give_up_at = time.monotonic() + seconds
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    session = Path(temporary, "ray", "session_latest")
    runs, logs = session / "rayjob_widgets", session / "logs" / "rayjob_widgets"
    while time.monotonic() < give_up_at:
        if not (active := [run for run in runs.glob("*") if is_active(run, logs)]):
            return
        for run in active:
            (run / "evicted").touch()
        time.sleep(0.2)


if __name__ == "__main__":
    main(float(sys.argv[1]))
