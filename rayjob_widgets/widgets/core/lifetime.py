"""Closes the widgets that a cell made, once the cell has been run again or deleted.

ipywidgets keeps every widget alive until it is closed, and ours would go on polling.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

_OUTPUT_HISTORY = re.compile(r"_{1,3}|_\d+|_oh|Out")


def close_with_cell(widget: ipywidgets.Widget) -> None:
    """Tie ``widget`` to the cell that is running, if one is."""
    if (shell := get_ipython()) is not None and hasattr(shell, "kernel"):
        _cells_of(shell).adopt(widget)


def slot_of(widget: ipywidgets.Widget) -> tuple[str, int] | None:
    """The cell that has made ``widget``, and how many of its kind that cell made before it."""
    if (shell := get_ipython()) is not None and hasattr(shell, "kernel"):
        return _cells_of(shell).slot_of(widget)
    return None


def keep_if_outdated(widget: ipywidgets.Widget) -> None:
    """An outdated widget that a cell shows again belongs to that cell from now on."""
    if (shell := get_ipython()) is not None and hasattr(shell, "kernel"):
        _cells_of(shell).readopt(widget)


@cache
def _cells_of(shell: Any) -> "_Cells":
    return _Cells(shell)


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._widgets: dict[str, list[ipywidgets.Widget]] = {}
        self._outdated: list[ipywidgets.Widget] = []
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def adopt(self, widget: ipywidgets.Widget) -> None:
        if cell_id := self._request().get("cellId"):
            self._widgets.setdefault(cell_id, []).append(widget)

    def slot_of(self, widget: ipywidgets.Widget) -> tuple[str, int] | None:
        cell_id = self._request().get("cellId", "")
        alike = [other for other in self._widgets.get(cell_id, []) if type(other) is type(widget)]
        return (cell_id, alike.index(widget)) if widget in alike else None

    def readopt(self, widget: ipywidgets.Widget) -> None:
        if widget in self._outdated:
            self._outdated.remove(widget)
            self.adopt(widget)

    def _request(self) -> dict[str, Any]:
        return dict(self._shell.kernel.get_parent("shell").get("metadata") or {})

    def _before_cell(self, _info: object) -> None:
        request = self._request()
        for cell_id in [request.get("cellId", ""), *request.get("deletedCells", [])]:
            self._outdated += self._widgets.pop(cell_id, [])

    def _after_cell(self, _result: object) -> None:
        if not self._outdated:
            return
        variables = list(self._shell.user_ns.items())
        kept = _widgets_within(v for name, v in variables if not _OUTPUT_HISTORY.fullmatch(name))
        outdated, self._outdated = self._outdated, [w for w in self._outdated if id(w) in kept]
        for widget in outdated:
            if id(widget) not in kept:
                widget.close()


def _widgets_within(values: Iterable[object]) -> set[int]:
    """The ids of widgets that a variable holds, alone, in a box or in a plain collection."""
    found: set[int] = set()
    for value in values:
        if isinstance(value, ipywidgets.Widget):
            found |= {id(value), *_widgets_within(getattr(value, "children", ()))}
        elif isinstance(value, list | tuple | dict):
            items = islice(value.values() if isinstance(value, dict) else value, 1000)
            found |= _widgets_within([v for v in items if isinstance(v, ipywidgets.Widget)])
    return found
