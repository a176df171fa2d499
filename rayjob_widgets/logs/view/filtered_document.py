"""Applies one viewer's filter to a document, and searches the rows that are left."""

from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.logs.view.selection import ERRORS, Pattern, Selection
from rayjob_widgets.model.errors import InvalidInputError


class FilteredDocument:
    """One viewer's filter and search. Positions are indexes into ``rows``."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._query: Pattern | None = None
        self.rows = document.rows
        self.hits: Selection | None = None
        self.search_error: str | None = None

    @property
    def is_current(self) -> bool:
        return self.rows.is_current and (self.hits is None or self.hits.is_current)

    def filter(self, *, errors_only: bool, worker: str | None) -> None:
        patterns = [ERRORS] if errors_only else []
        if worker:
            patterns.append(Pattern.typed(worker, is_regex=False))
        document = self._document
        self.rows = Selection(document.transcript, patterns) if patterns else document.rows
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
        """Scan a short batch of the rows that the filter or the search has yet to see."""
        if not self.rows.is_current:
            self.rows.scan()
        try:
            if self.hits is not None and not self.hits.is_current:
                self.hits.scan()
        except InvalidInputError as error:
            self._query, self.hits, self.search_error = None, None, str(error)

    def find(self, position: int, *, backwards: bool) -> tuple[int, int] | None:
        """The index and position of the nearest hit past ``position``, wrapping around."""
        if not self.hits:
            return None
        if not 0 <= position < len(self.rows):
            index = -1 if backwards else 0
        else:
            [(row, _)] = self.rows.rows(position, 1)
            index = self.hits.position_of(row) - 1 if backwards else self.hits.position_of(row + 1)
        index %= len(self.hits)
        [(row, _)] = self.hits.rows(index, 1)
        return index, self.rows.position_of(row)

    def _restart_search(self) -> None:
        patterns = [*self.rows.patterns, self._query] if self._query else None
        self.hits = Selection(self._document.transcript, patterns) if patterns else None
