"""Loads the JavaScript and CSS in each subject's ``static/``, with no build step."""

import posixpath
import re
from functools import cache
from importlib.resources import files

_IMPORT = re.compile(r'^import .* from "(\..+)";\n', re.MULTILINE)


@cache
def read_asset(path: str) -> str:
    """Returns an asset's text. ``path`` is relative to the widgets' folder."""
    return (files("rayjob_widgets.widgets") / path).read_text("utf-8")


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
