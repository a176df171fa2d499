"""Loads the JavaScript and CSS in each subject's ``static/``, with no build step."""

import posixpath
import re
from functools import cache
from importlib.resources import files

_IMPORT = re.compile(r'^import .* from "(\..+)";\n', re.MULTILINE)
_SUBJECTS = ("core", "form", "table", "status", "log_pane", "charts", "results", "view")


@cache
def read_asset(path: str) -> str:
    """Returns an asset's text. ``path`` is relative to the widgets' folder."""
    return (files("rayjob_widgets.widgets") / path).read_text("utf-8")


def style_sheet() -> str:
    return "".join(read_asset(f"{subject}/static/{subject}.css") for subject in _SUBJECTS)


def bundle(entry: str) -> str:
    """Join a module and its imports: anywidget loads one blob, which cannot import files."""
    included: set[str] = set()

    def inline(path: str) -> str:
        if path in included:
            return ""
        included.add(path)
        folder = posixpath.dirname(path)
        return _IMPORT.sub(
            lambda statement: inline(posixpath.normpath(f"{folder}/{statement[1]}")),
            read_asset(path),
        )

    return inline(entry)
