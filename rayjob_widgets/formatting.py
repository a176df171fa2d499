"""Numbers and times as people read them."""

from collections.abc import Mapping
from datetime import datetime, timedelta


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_quantity(amount: float) -> str:
    """Formats a number of bytes exactly, as Kubernetes writes it."""
    size, units = int(amount), {"Gi": 1024**3, "G": 1000**3, "Mi": 1024**2, "M": 1000**2, "": 1}
    return next(f"{size // factor}{unit}" for unit, factor in units.items() if not size % factor)


def format_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def format_time_of_day(moment: datetime) -> str:
    """For a time within a day of now. A kernel's zone is often not its user's."""
    return moment.astimezone().strftime("%H:%M %Z")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_params(params: Mapping[str, object]) -> str:
    return " ".join(f"{name}={shorten(str(value), 40)}" for name, value in params.items())


def format_number(number: float) -> str:
    """Formats a number with seven digits, or with all digits before the point."""
    return f"{number:.0f}" if 1e7 <= abs(number) < 1e15 else f"{number:.7g}"


def shorten(text: str, limit: int = 200) -> str:
    """Fit ``text`` on one line of at most ``limit`` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
