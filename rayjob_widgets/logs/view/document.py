"""A log as a reader sees it: its rows, narrowed by a filter, with a search over them."""

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.logs.view.selection import ERRORS, TRACEBACK, Pattern, Selection
from rayjob_widgets.logs.view.transcript import Transcript


class Document:
    """Positions count the rows in ``view``."""

    def __init__(self) -> None:
        self.transcript = Transcript()
        self.view = Selection(self.transcript)
        self.hits: Selection | None = None
        self.search_error: str | None = None
        self._tracebacks = Selection(self.transcript, [TRACEBACK])
        self._first_traceback: int | None = None
        self._query: Pattern | None = None
        self._landmarks: Selection | None = None

    @property
    def is_current(self) -> bool:
        return all(selection.is_current for selection in self._selections())

    def add(self, data: bytes, *, final: bool = False) -> None:
        self.transcript.add(data, final=final)
        for selection in self._selections():
            selection.is_current = False

    def first_traceback(self) -> int | None:
        if self._first_traceback is None and (found := self._tracebacks.rows(0, 1)):
            self._first_traceback = found[0][0]
        return self._first_traceback

    def last_row_with(self, landmark: str) -> int | None:
        """None until the rows have been scanned for it. Only the first landmark given counts."""
        if self._landmarks is None:
            text = landmark.rpartition("\r")[2].strip()[:200]
            self._landmarks = Selection(self.transcript, [Pattern.typed(text, is_regex=False)])
        if not (self._landmarks.is_current and self._landmarks):
            return None
        return self._landmarks.rows(len(self._landmarks) - 1, 1)[0][0]

    def filter(self, *, errors_only: bool, worker: str | None) -> None:
        patterns = [ERRORS] if errors_only else []
        if worker:
            patterns.append(Pattern.typed(worker, is_regex=False))
        self.view = Selection(self.transcript, patterns)
        self._restart_search()

    def search(self, text: str, *, is_regex: bool) -> None:
        """Start a search in place of the last one. Empty text ends it."""
        self._query, self.search_error = None, None
        try:
            self._query = Pattern.typed(text, is_regex=is_regex) if text else None
        except InvalidInputError as error:
            self.search_error = str(error)
        self._restart_search()

    def scan(self) -> None:
        """Do a short piece of the work that new rows, a filter or a search have left."""
        for selection in self._selections():
            try:
                if not selection.is_current:
                    selection.scan()
            except InvalidInputError as error:
                self._query, self.hits, self.search_error = None, None, str(error)

    def find(self, position: int, *, backwards: bool) -> tuple[int, int] | None:
        """The index and position of the nearest hit past ``position``, wrapping around."""
        if not self.hits:
            return None
        if not 0 <= position < len(self.view):
            index = -1 if backwards else 0
        else:
            [(row, _)] = self.view.rows(position, 1)
            index = self.hits.position_of(row) - 1 if backwards else self.hits.position_of(row + 1)
        index %= len(self.hits)
        [(row, _)] = self.hits.rows(index, 1)
        return index, self.view.position_of(row)

    def _restart_search(self) -> None:
        patterns = [*self.view.patterns, self._query] if self._query else None
        self.hits = Selection(self.transcript, patterns) if patterns else None

    def _selections(self) -> list[Selection]:
        selections = (self.view, self.hits, self._tracebacks, self._landmarks)
        return [each for each in selections if each is not None]
