"""What is known of a warm cluster at one moment."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayjob_widgets.formatting import format_duration, format_time_of_day


@dataclass(frozen=True, kw_only=True)
class WarmCluster:
    # The name that a submit takes as its cluster. It stays when the cluster is made anew.
    name: str
    # What it holds, such as "2 GPUs, 4 CPUs".
    size: str
    idle_time: timedelta
    is_ready: bool = False
    # None while a job runs, and if its timer cannot be read.
    ends_at: datetime | None = None
    limit_at: datetime | None = None
    # The ids of the jobs that run on it or wait for it, and how many more there are.
    jobs: tuple[str, ...] = ()
    unnamed_jobs: int = 0
    # Why its timer cannot be read.
    problem: str | None = None

    @property
    def end(self) -> str:
        """Says in a few words when it will end."""
        if self.ends_at:
            return f"until {format_time_of_day(min(self.ends_at, self.limit_at or self.ends_at))}"
        if not self.is_ready:
            return "not started yet"
        return f"until {format_duration(self.idle_time).removesuffix(' 00s')} after its last job"

    def __str__(self) -> str:
        if not self.is_ready:
            return f"The warm cluster {self.name} has not started yet. It is to hold {self.size}."
        text = f"The warm cluster {self.name} holds {self.size} {self.end}"
        if self.ends_at:
            return f"{text}, unless a job comes."
        limit = f", and {format_time_of_day(self.limit_at)} at the latest" if self.limit_at else ""
        return f"{text}{limit}. {self.problem or ''}".strip()
