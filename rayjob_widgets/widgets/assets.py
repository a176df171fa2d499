"""Loads the JavaScript and CSS in ``static/``, with no build step."""

import re
from functools import cache
from importlib.resources import files

_IMPORT = re.compile(r'^import .* from "\./(.+)";\n', re.MULTILINE)


@cache
def read_asset(name: str) -> str:
    return (files("rayjob_widgets.widgets") / "static" / name).read_text("utf-8")


def bundle(entry: str) -> str:
    """Join a module and its imports: anywidget loads one blob, which cannot import files."""
    included = {entry}

    def inline(statement: re.Match[str]) -> str:
        if statement[1] in included:
            return ""
        included.add(statement[1])
        return _IMPORT.sub(inline, read_asset(statement[1]))

    return _IMPORT.sub(inline, read_asset(entry))
