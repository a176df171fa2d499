"""Prints what a notebook's cells display: text, widgets, and HTML that is updated in place."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import Any

_WIDGET = "application/vnd.jupyter.widget-view+json"
_BARE_OBJECT = re.compile(r"<[\w.]+ object(?: at 0x\w+)?>")
_BAR_WIDTH, _MOST_WIDGETS = 10, 200

Json = Mapping[str, Any]


class _Page(HTMLParser):
    """The text of some HTML, apart from the rows of its tables."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self._pieces: list[str] = []
        self._cells: list[list[str]] = []
        self._open: str | None = None
        self.feed(html)
        self.close()
        self.text = " ".join("".join(self._pieces).split())
        self.rows = [
            f"| {' | '.join(' '.join(cell.split()) for cell in cells)} |"
            for cells in filter(None, self._cells)
        ]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self._cells.append([])
        elif tag in {"td", "th"} and self._cells:
            self._cells[-1].append("")
            self._open = "cell"
        elif tag in {"style", "script"}:
            self._open = tag
        elif tag in {"br", "p", "div", "li"}:
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in {"td", "th", "table", "style", "script"}:
            self._open = None

    def handle_data(self, data: str) -> None:
        if self._open == "cell" and self._cells[-1]:
            self._cells[-1][-1] += data
        elif self._open is None:
            self._pieces.append(data)


class Displays:
    """``widgets`` is nbclient's record of each widget's state."""

    def __init__(self, widgets: Mapping[str, Json]) -> None:
        self._widgets = widgets
        # The displayed widget that each widget is part of.
        self._roots: dict[str, str] = {}
        # For each display, its text and its rows as they were last printed.
        self._texts: dict[str, str] = {}
        self._rows: dict[str, list[str]] = {}
        # The display whose drawing is on the line that is still open.
        self._drawn: str | None = None
        self._unnamed, self._was_cleared = 0, False

    def take(self, kind: str, content: Json) -> None:
        """Takes one of the kernel's messages."""
        if kind == "stream":
            self.write(content["text"])
        elif kind == "clear_output":
            self._was_cleared = True
        elif kind == "comm_msg" and (root := self._roots.get(content["comm_id"])):
            self._draw(root, self._widget_text(root))
        elif kind in {"display_data", "update_display_data", "execute_result"}:
            # What follows a clear_output takes the place of the display before it.
            self._unnamed += not self._was_cleared
            self._was_cleared = False
            name = (content.get("transient") or {}).get("display_id")
            self._show(name or str(self._unnamed), content["data"], is_live=bool(name))

    def write(self, text: str) -> None:
        sys.stdout.write(text if self._drawn is None else f"\n{text}")
        self._drawn = None

    def _show(self, key: str, data: Json, *, is_live: bool) -> None:
        text = data.get("text/plain") or ""
        if _WIDGET in data:
            root = data[_WIDGET]["model_id"]
            self._draw(root, self._widget_text(root) or text)
        elif "text/html" in data and (not text or _BARE_OBJECT.fullmatch(text)):
            page = _Page(data["text/html"])
            self._add_rows(key, page.rows)
            self._draw(key, page.text)
        elif text := data.get("text/markdown") or text:
            if is_live and "\n" not in text:
                self._draw(key, text)
            elif text != self._texts.get(key):
                self._texts[key] = text if is_live else ""
                self.write(f"{text}\n")

    def _add_rows(self, key: str, rows: list[str]) -> None:
        earlier, self._rows[key] = set(self._rows.get(key, ())), rows
        if new := [row for row in rows if row not in earlier]:
            self.write("\n".join(new) + "\n")

    def _draw(self, key: str, text: str) -> None:
        if text and text != (before := self._texts.get(key, "")):
            self._texts[key] = text
            if self._drawn != key:
                self.write("")
            sys.stdout.write(f"\r{text.ljust(len(before))}")
            self._drawn = key

    def _widget_text(self, root: str) -> str:
        """For one of tqdm's bars, this is the line that it would print in a terminal."""
        return "".join(self._parts_of(root)).strip()

    def _parts_of(self, root: str) -> Iterator[str]:
        waiting = [root]
        for _ in range(_MOST_WIDGETS):
            if not waiting:
                return
            self._roots[widget := waiting.pop()] = root
            state = self._widgets.get(widget, {})
            waiting += [c.removeprefix("IPY_MODEL_") for c in reversed(state.get("children", ()))]
            model = state.get("_model_name", "")
            if model.endswith("ProgressModel"):
                share = (state["value"] - state["min"]) / ((state["max"] - state["min"]) or 1)
                yield f"|{'█' * round(share * _BAR_WIDTH):{_BAR_WIDTH}}| "
            elif model == "HTMLModel":
                yield _Page(state["value"]).text
            elif model == "LabelModel":
                yield f"{state['value']} "
