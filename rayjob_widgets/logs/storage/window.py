"""Chooses how many last lines to ask for: all that are new, and few that we hold."""

from dataclasses import dataclass
from functools import cached_property

from rayjob_widgets.logs.storage.log_file import Segment

_MAX_LINES = 2**30
# Progress bars make lines so long that one or two are overlap enough.
_MOST_OVERLAP_BYTES = 12 * 1024
_LEAST_MARGIN = 0.15
_QUIET_READS = 30
_PROBES_PER_FULL_READ = 20


@dataclass(frozen=True)
class Tuning:
    """Sizes in bytes, and ``overlap`` in lines. Tests shrink them."""

    read_whole_below: int = 64 * 1024
    fingerprint: int = 512
    search_step: int = 1024**2
    overlap: int = 64


class Window:
    def __init__(self, file: Segment, tuning: Tuning) -> None:
        self._file, self._tuning = file, tuning
        # The margin shrinks while output is steady, and is restored after a miss.
        self._margin = 1.0
        self._quiet_reads = 0
        # Bounds on a window that starts inside our file, and near enough to its end.
        self._too_narrow = 0
        self._too_wide: int | None = None
        self._has_hit = False

    @cached_property
    def lines(self) -> int:
        """First chosen when it is needed, since an empty file says nothing of its lines' length."""
        return self._overlap()

    def probe(self) -> bytes | None:
        """Returns the last lines of a quiet log, if reading them again can prove it unchanged."""
        if self._quiet_reads < _QUIET_READS or self._quiet_reads % _PROBES_PER_FULL_READ == 0:
            return None
        tail = self._file.tail(_MOST_OVERLAP_BYTES)
        start = tail.rfind(b"\n", 0, -self._tuning.fingerprint) + 1
        return tail[start:] if start and tail.find(tail[start:]) == start else None

    def note_quiet(self, is_quiet: bool) -> None:
        self._quiet_reads = self._quiet_reads + 1 if is_quiet else 0

    def note_hit(self, added_lines: int) -> None:
        self._too_narrow, self._too_wide = 0, None
        self._margin = max(self._margin * 0.98, _LEAST_MARGIN) if added_lines else self._margin
        expected = round(added_lines * (1 + self._margin)) + self._overlap()
        if self._has_hit:
            # Shrink slowly: the window may be wide to reach back over repeating lines.
            self.lines = min(max(expected, self.lines * 3 // 4), _MAX_LINES)
        else:  # The first answer brings a backlog, which says nothing of the log's pace.
            self.lines, self._has_hit = self._overlap(), True

    def widen(self) -> bool:
        """Widen the window after an answer that could not be located. Return whether it could."""
        self._too_narrow, self._margin = self.lines, 1.0
        if self.lines >= _MAX_LINES:
            self.lines = self._overlap()
            return False
        if self._too_wide is not None and self._too_wide > self.lines + 1:
            self.lines = (self.lines + self._too_wide) // 2
        else:
            self._too_wide = None
            self.lines = min(self.lines * (2 if self.lines < 4 else 4), _MAX_LINES)
        return True

    def note_cut(self, has_added: bool) -> None:
        """Narrow the window after a cut answer, so that the next is not all bytes that we hold."""
        self._too_wide = self.lines
        if has_added:
            self._too_narrow = 0
        else:
            self.lines = max((self._too_narrow + self.lines) // 2, self._overlap())

    def _overlap(self) -> int:
        tail = self._file.tail(_MOST_OVERLAP_BYTES)
        for_fingerprint = line_count(tail[-self._tuning.fingerprint :])
        wanted = max(round(self._tuning.overlap * self._margin), for_fingerprint + 1)
        if len(tail) < _MOST_OVERLAP_BYTES:
            return wanted
        # The tail's first line may be of any length, so it is asked for only if it is needed.
        return min(wanted, max(line_count(tail) - 1, for_fingerprint))


def line_count(data: bytes) -> int:
    """Counts lines as Ray does, including an unterminated last line."""
    return data.count(b"\n", 0, -1) + 1
