"""Two clocks that are never compared: the event loop's, and a cluster's."""

import asyncio
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def loop_time() -> float:
    """Seconds for timeouts and pauses. Tests run these on a virtual clock."""
    return asyncio.get_running_loop().time()


class ClusterClock:
    """The time on a cluster, as far as its answers show it.

    Each answer bounds how far that is from our own time, and the estimate moves only as far
    as the bounds demand. So clocks that agree are never corrected.
    """

    def __init__(self) -> None:
        self._server_ahead = 0.0
        # A proxy may put its own time in the header, and jobs then have yet another.
        self._jobs_ahead = 0.0

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self._server_ahead + self._jobs_ahead, UTC)

    def observe_header(self, date: str | None, asked_at: float) -> None:
        """``date`` is the header of the answer to a request that left at ``asked_at``."""
        try:
            stamp = parsedate_to_datetime(date or "").timestamp()
        except (ValueError, OverflowError):
            return
        self._server_ahead = _within(self._server_ahead, stamp - time.time(), asked_at)

    def observe_creation(self, created_at: datetime | None, asked_at: float) -> None:
        """``created_at`` is the cluster's time for a job that we asked for at ``asked_at``."""
        if created_at:
            least = created_at.timestamp() - time.time() - self._server_ahead
            self._jobs_ahead = _within(self._jobs_ahead, least, asked_at)


def _within(estimate: float, least: float, asked_at: float) -> float:
    # The stamp was made during the request, and may have been cut to whole seconds.
    return min(max(estimate, least), least + loop_time() - asked_at + 1)
