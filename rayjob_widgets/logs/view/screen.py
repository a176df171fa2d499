"""The last rows of a terminal, and a cursor that can rewrite them."""

from itertools import groupby

from rayjob_widgets.logs.view.styles import RESET, Style, escape_for, styled_runs

LIVE_ROWS = 100
MAX_COLUMNS = 4000


class Screen:
    """Each row is text with its own colour escapes, so it can be shown alone."""

    def __init__(self) -> None:
        self.style: Style = ()
        self.column = 0
        self.first_row = 0  # The number of rows that have left the screen.
        self._rows = [""]
        self._cursor = 0
        self._first_changed = 0
        # The cursor's row, a character and a style for each cell, while it is being edited.
        self._cells: tuple[list[str], list[Style]] | None = None

    @property
    def is_at_fresh_row(self) -> bool:
        is_empty = not (self._cells[0] if self._cells else self._rows[-1])
        return self._cursor == len(self._rows) - 1 and self.column == 0 and is_empty

    def rows(self) -> list[str]:
        self._store_cells()
        return self._rows[:-1] if not self._rows[-1] else self._rows[:]

    def take_settled(self) -> list[str]:
        """Remove the rows that the cursor can no longer reach."""
        settled = self._rows[:-LIVE_ROWS]
        del self._rows[:-LIVE_ROWS]
        self.first_row += len(settled)
        self._cursor -= len(settled)
        return settled

    def take_first_changed(self) -> int:
        """The first row that may differ from what it was at the previous call."""
        first, self._first_changed = self._first_changed, self.first_row + len(self._rows)
        return first

    def write(self, text: str) -> None:
        for start in range(0, len(text), MAX_COLUMNS):
            piece = text[start : start + MAX_COLUMNS]
            room = MAX_COLUMNS - self.column
            self._overwrite(piece[:room])
            if len(piece) > room:
                self.new_line()
                self._overwrite(piece[room:])

    def new_line(self) -> None:
        if self._cursor == len(self._rows) - 1:
            self._rows.append("")
        self.move_by(1)
        self.column = 0

    def move_by(self, rows: int) -> None:
        self._store_cells()
        last = len(self._rows) - 1
        self._cursor = min(max(self._cursor + rows, last - LIVE_ROWS + 1, 0), last)

    def move_to_column(self, column: int) -> None:
        self.column = min(max(column, 0), MAX_COLUMNS)

    def erase_in_row(self, mode: int) -> None:
        characters, styles = self._edit()
        if mode == 1:
            count = min(self.column + 1, len(characters))
            characters[:count], styles[:count] = " " * count, [()] * count
        else:
            start = 0 if mode == 2 else self.column
            del characters[start:], styles[start:]

    def erase_below(self) -> None:
        self.erase_in_row(0)
        self._rows[self._cursor + 1 :] = [""] * (len(self._rows) - self._cursor - 1)

    def insert_rows(self, rows: list[str]) -> None:
        """Add whole rows just above the cursor."""
        self._note_change(self._cursor)
        self._rows[self._cursor : self._cursor] = rows
        self._cursor += len(rows)

    def replace_row(self, old: str, new: str) -> bool:
        """Replace the latest row above the cursor that equals ``old``, if one is in reach."""
        for index in range(self._cursor - 1, max(len(self._rows) - LIVE_ROWS, 0) - 1, -1):
            if self._rows[index] == old:
                self._rows[index] = new
                self._note_change(index)
                return True
        return False

    def _overwrite(self, text: str) -> None:
        characters, styles = self._edit()
        if (gap := self.column - len(characters)) > 0:
            characters += " " * gap
            styles += [()] * gap
        end = self.column + len(text)
        characters[self.column : end] = text
        styles[self.column : end] = [self.style] * len(text)
        self.column = end

    def _edit(self) -> tuple[list[str], list[Style]]:
        self._note_change(self._cursor)
        if self._cells is None:
            self._cells = [], []
            characters, styles = self._cells
            for text, style in styled_runs(self._rows[self._cursor]):
                characters += text
                styles += [style] * len(text)
        return self._cells

    def _store_cells(self) -> None:
        if self._cells is None:
            return
        text, parts, start = "".join(self._cells[0]), [], 0
        for style, cells in groupby(self._cells[1]):
            run = text[start : (start := start + len(list(cells)))]
            parts.append(f"{escape_for(style)}{run}{RESET}" if style else run)
        self._rows[self._cursor], self._cells = "".join(parts), None

    def _note_change(self, index: int) -> None:
        self._first_changed = min(self._first_changed, self.first_row + index)
