"""How soon to ask for a log again."""

from rayjob_widgets.logs.storage.log_file import Segment
from rayjob_widgets.logs.storage.merging import Read

BUSY_SECONDS = 0.105
QUIET_SECONDS = 1.0
STANDBY_SECONDS = 10.0
QUIET_AFTER_SECONDS = 2.0
# Nobody can read a flood as it passes, and each request takes time from the kernel's cells.
_FLOOD_BYTES, _FLOOD_SECONDS = 16 * 1024, 0.5
_LONGEST_RETRY_SECONDS = 5.0
_LONGEST_SECONDS = 60
# Bytes a second for reading again what we hold: what we aim for, and the most.
_FRUGAL_RATE = 120_000
_HIGHEST_RATE = 4_000_000
_FRUGAL_ABOVE_BYTES = 16 * 1024
_RECENT_LINES = 64
_LONGEST_FRUGAL_SECONDS = 2


def after_read(read: Read, file: Segment, *, is_busy: bool) -> float:
    if read.caught_up and _FLOOD_BYTES < read.added < file.size and not read.reread:
        return _FLOOD_SECONDS
    wasted = read.reread - 4 * read.added
    pause = max(BUSY_SECONDS if is_busy else QUIET_SECONDS, wasted / _HIGHEST_RATE)
    if read.caught_up and wasted > _FRUGAL_ABOVE_BYTES:
        # Only progress bars make lines so long that they are worth a delay.
        recent = file.tail(_HIGHEST_RATE * _LONGEST_FRUGAL_SECONDS)
        start = len(recent)
        for _ in range(_RECENT_LINES):
            start = max(recent.rfind(b"\n", 0, start), 0)
        pause = max(pause, min(wasted / _FRUGAL_RATE, (len(recent) - start) / _HIGHEST_RATE))
    return min(pause, _LONGEST_SECONDS)


def after_failure(failing_seconds: float) -> float:
    """Returns the pause before a retry. It equals the time failed so far, so it doubles."""
    return min(BUSY_SECONDS + failing_seconds, _LONGEST_RETRY_SECONDS)
