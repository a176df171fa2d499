"""Lines that Ray forwards from workers, behind a prefix such as ``(train pid=123)``.

Each worker believes that it has a terminal to itself. Obeying its cursor movements would
let workers overwrite each other, so every progress bar gets a row of its own instead.
"""

import re

from rayjob_widgets.logs.view.screen import LIVE_ROWS, MAX_COLUMNS, Screen
from rayjob_widgets.logs.view.styles import plain

# Not Ray Train's "(ip=10.0.0.2, pid=123)", which is a line's text.
WORKER_NAME = r"\((?!ip=)(?:[^\s\x1b]{1,200} )?pid=\d{1,10}(?:, ip=[\w.:]{1,45})?\)"
WORKER_PREFIX = rf"\x1b\[\d\dm{WORKER_NAME}\x1b\[0m "

_REDRAW = re.compile(r"\r|\x1b\[\d{0,4}[ABEFGK]")
_UNPRINTABLE = re.compile(
    r"\x1b(?!\[[0-9;:]{0,64}m)(?:\[[0-?]*[@-~])?|[\x00-\x08\x0b-\x1a\x1c-\x1f]"
)
_BAR = re.compile(
    r"(?P<title>.{0,200}?)(?:(?P<percent>\d{1,3})%\|[^|]*\| *\S+|\d[\w.]{0,20}) \[\d+:\d\d[^\]]*\]"
)
# Ray adds this note when it drops similar lines of other workers. After a bar it is noise.
_REPEAT_NOTE = re.compile(r"\s*\[repeated \d+x across cluster\].*")


class WorkerLines:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        # Each bar's row and progress, by its worker and its title without numbers.
        self._bars: dict[str, tuple[str, int]] = {}

    def show(self, prefix: str, line: str) -> None:
        if not line and not self._bars:
            self._screen.insert_rows([prefix])
        text = ""
        for drawing in _REDRAW.split(line):
            rest = _UNPRINTABLE.sub("", drawing)
            if bar := _BAR.match(rest):
                self._add_row(prefix, text)
                self._move_bar(prefix, bar)
                text = rest[bar.end() :]
            elif plain(rest).strip():
                text = rest
        self._add_row(prefix, text)

    def _add_row(self, prefix: str, text: str) -> None:
        if plain(text).strip() and not _REPEAT_NOTE.fullmatch(plain(text)):
            starts = range(0, len(text), MAX_COLUMNS)
            self._screen.insert_rows([prefix + text[at : at + MAX_COLUMNS] for at in starts])

    def _move_bar(self, prefix: str, bar: re.Match[str]) -> None:
        key = prefix + re.sub(r"[\d.\s]+", "", bar["title"])
        row, percent = prefix + bar[0][:MAX_COLUMNS], int(bar["percent"] or 0)
        old_row, old_percent = self._bars.pop(key, (None, 0))
        has_restarted = old_percent == 100 and percent < 100
        if old_row is None or has_restarted or not self._screen.replace_row(old_row, row):
            self._screen.insert_rows([row])
        self._bars[key] = row, percent
        if len(self._bars) > LIVE_ROWS:
            del self._bars[next(iter(self._bars))]
