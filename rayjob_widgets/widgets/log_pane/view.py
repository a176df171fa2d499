"""What belongs to one view of a log pane in one browser tab: its filter and its search."""

from collections.abc import Callable
from itertools import accumulate

from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.logs.view.filtered_document import FilteredDocument
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.logs.view.tidying import tidied
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core.hosted import Message
from rayjob_widgets.widgets.log_pane.frames import Frames

_MOST_COPIED_ROWS, _MOST_COPIED_CHARACTERS = 50_000, 5_000_000


class LogView:
    """One view of the pane. It shares the common frames, unless it has a filter."""

    def __init__(self, name: str, document: Document, post: Callable[[Message], None]) -> None:
        self._name, self._post_to_all = name, post
        self._filter: Message = {"errors_only": False, "worker": None}
        self._search: Message = {"id": None, "text": "", "is_regex": False}
        self._sent: Message | None = None
        self.is_looking = True
        self.frames: Frames | None = None
        self.show(document)

    def show(self, document: Document) -> None:
        self.filtered = FilteredDocument(document)
        self.set_filter(self._filter)
        self.set_search(self._search)

    def set_filter(self, request: Message) -> None:
        self._filter = {key: request[key] for key in self._filter}
        self.filtered.filter(**self._filter)
        self.filtered.scan()
        self.frames = (
            Frames(self._post, self.filtered.rows) if self.filtered.rows.patterns else None
        )

    def set_search(self, request: Message) -> None:
        self._search = {key: request[key] for key in self._search}
        self.filtered.search(request["text"], is_regex=request["is_regex"])

    def find(self, request: Message) -> tuple[int, int] | None:
        with ignoring(InvalidInputError):  # The pattern was too slow, this time.
            return self.filtered.find(request["from"], backwards=request["backwards"])
        return None

    def text(self, start: int, count: int) -> list[str]:
        """Rows to copy, as many as a message should carry."""
        lines = [
            plain(tidied(text))
            for _, text in self.filtered.rows.rows(start, min(count, _MOST_COPIED_ROWS))
        ]
        return lines[: sum(size <= _MOST_COPIED_CHARACTERS for size in accumulate(map(len, lines)))]

    def send_settings(self) -> None:
        """Tell the view of its filter and its search's results, if they have changed."""
        hits = self.filtered.hits
        search = {
            "id": self._search["id"],
            "count": len(hits or ()),
            "is_scanning": hits is not None and not hits.is_current,
            "error": self.filtered.search_error,
        }
        if (settings := {"filter": self._filter, "search": search}) != self._sent:
            self._sent = settings
            self._post({"type": "settings", **settings})

    def _post(self, message: Message) -> None:
        self._post_to_all({**message, "view": self._name})
