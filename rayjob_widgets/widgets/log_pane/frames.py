"""Tells the browser of a log's rows, within Jupyter's limits on messages.

The browser holds only some rows. A *frame* says how many there are and from which position
they have changed, and carries the last of those; the browser asks for any others. A
*snapshot* is a frame with enough rows to scroll and search while the kernel is busy. A new
*epoch* means that positions have changed their meaning.
"""

import itertools
import sys
import time
from collections.abc import Callable

from rayjob_widgets.logs.view.selection import Selection
from rayjob_widgets.logs.view.styles import spans
from rayjob_widgets.logs.view.tidying import tidied
from rayjob_widgets.widgets.core.hosted import Message

# With these, a flood stays below Jupyter's limits of 1,000 messages and 1 MB a second.
FRAME_SECONDS = 0.1
# Nobody can read a lasting flood, and drawing it often would slow the rest of the page.
_FLOOD_FRAME_SECONDS, _FRAMES_TO_FLOOD = 0.5, 5
_FRAME_LIMITS = (300, 50_000)  # Rows, and characters.
_SNAPSHOT_LIMITS = (3000, 500_000)
_PAGE_ROWS = 200
# A quiet log has frames too, by which a view knows that it has not fallen behind.
_HEARTBEAT_SECONDS = 2
# While a cell blocks, a new view's hello cannot arrive, so snapshots are sent on a timer.
_UNASKED_SNAPSHOTS = (0.5, 1.5, 3, 6, 12, 24)

_epochs = itertools.count(1)


class Frames:
    def __init__(self, post: Callable[[Message], None], rows: Selection) -> None:
        self._post = post
        self._sent: Message = {}
        self._sent_at = 0.0
        self._sequence = 0
        self._has_skipped_rows = False
        self._full_frames = 0
        self._snapshots_due: list[float] = []
        self.show(rows)

    def show(self, rows: Selection, *, is_numbered: bool = True) -> None:
        self.rows = rows
        self._first_changed = sys.maxsize
        self._is_numbered = is_numbered
        self._epoch = next(_epochs)
        self._wants_snapshot = True

    def note_change(self, first_row: int) -> None:
        self._first_changed = min(self._first_changed, first_row)

    def expect_view(self) -> None:
        self._snapshots_due = [time.monotonic() + delay for delay in _UNASKED_SNAPSHOTS]

    def greet(self) -> None:
        self._wants_snapshot, self._snapshots_due = True, []

    def send_page(self, epoch: int, start: int) -> None:
        if epoch == self._epoch:
            rows = self._encode(self.rows.rows(start, _PAGE_ROWS))
            self._post({"type": "page", "epoch": epoch, "start": start, "rows": rows})

    def send_if_due(self, state: Callable[[], Message]) -> float | None:
        """Send a frame unless one has just gone, and say how soon to call again."""
        now = time.monotonic()
        pause = _FLOOD_FRAME_SECONDS if self._full_frames >= _FRAMES_TO_FLOOD else FRAME_SECONDS
        if now < self._sent_at + pause:
            return self._sent_at + pause - now
        if self._snapshots_due and now >= self._snapshots_due[0]:
            self._snapshots_due = [due for due in self._snapshots_due if due > now]
            self._wants_snapshot = True
        if self._has_skipped_rows and now > self._sent_at + 1.5:  # The flood is over.
            self._wants_snapshot = True
        self.send(state())
        if self._has_skipped_rows or self._snapshots_due:
            return 0.25
        return None if self._sent["is_over"] else _HEARTBEAT_SECONDS

    def send(self, state: Message) -> None:
        view, is_snapshot = self.rows, self._wants_snapshot
        state = {**state, "epoch": self._epoch, "total": len(view)}
        state["is_scanning"] = not view.is_current
        first_changed, self._first_changed = self._first_changed, sys.maxsize
        changed = min(view.position_of(first_changed), self._sent.get("total", 0))
        is_due = not state["is_over"] and time.monotonic() > self._sent_at + _HEARTBEAT_SECONDS
        if state == self._sent and changed == len(view) and not (is_snapshot or is_due):
            return
        most_rows, most_characters = _SNAPSHOT_LIMITS if is_snapshot else _FRAME_LIMITS
        rows = view.rows(max(0 if is_snapshot else changed, len(view) - most_rows), most_rows)
        sizes = itertools.accumulate(len(text) for _, text in reversed(rows))
        rows = rows[len(rows) - sum(size <= most_characters for size in sizes) :]
        start = len(view) - len(rows)
        self._sequence += 1
        frame = {"type": "frame", "sequence": self._sequence, "changed": changed, "start": start}
        self._post({**frame, **state, "sent_at": time.monotonic(), "rows": self._encode(rows)})
        self._has_skipped_rows = not is_snapshot and (self._has_skipped_rows or start > changed)
        self._full_frames = self._full_frames + 1 if start > changed and not is_snapshot else 0
        self._sent, self._sent_at, self._wants_snapshot = state, time.monotonic(), False

    def _encode(self, rows: list[tuple[int, str]]) -> list[object]:
        return [
            [row + 1 if self._is_numbered else None, spans(text) if "\x1b" in text else text]
            for row, text in ((row, tidied(text)) for row, text in rows)
        ]
