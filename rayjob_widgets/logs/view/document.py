"""Holds a log's rows, and the selections that all of its viewers share."""

from rayjob_widgets.logs.view.selection import TRACEBACK, Pattern, Selection
from rayjob_widgets.logs.view.transcript import Transcript


class Document:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.rows = Selection(self.transcript)
        self._tracebacks = Selection(self.transcript, [TRACEBACK])
        self._first_traceback: int | None = None
        self._landmarks: Selection | None = None

    @property
    def is_current(self) -> bool:
        return all(selection.is_current for selection in self._selections())

    def scan(self) -> None:
        """Scan a short batch of the rows that are new."""
        for selection in self._selections():
            if not selection.is_current:
                selection.scan()

    def first_traceback(self) -> int | None:
        if self._first_traceback is None and (found := self._tracebacks.rows(0, 1)):
            self._first_traceback = found[0][0]
        return self._first_traceback

    def last_traceback(self) -> int | None:
        found = self._tracebacks.rows(max(len(self._tracebacks) - 1, 0), 1)
        return found[0][0] if found else None

    def last_row_with(self, landmark: str) -> int | None:
        """Returns the last row with this text, or None until the scan is done.

        Only the first text that is asked for is searched.
        """
        if self._landmarks is None:
            text = landmark.rpartition("\r")[2].strip()[:200]
            self._landmarks = Selection(self.transcript, [Pattern.typed(text, is_regex=False)])
        if not (self._landmarks.is_current and self._landmarks):
            return None
        return self._landmarks.rows(len(self._landmarks) - 1, 1)[0][0]

    def _selections(self) -> list[Selection]:
        return [
            selection
            for selection in (self.rows, self._tracebacks, self._landmarks)
            if selection is not None
        ]
