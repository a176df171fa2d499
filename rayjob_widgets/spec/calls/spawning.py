"""Finds code that hands one of its own functions to a new Python process."""

import re
from collections.abc import Iterator

from rayjob_widgets.spec.problem import Problem

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_DEFINED = re.compile(r"\bdef (\w+)\(")
_TORCHS = re.compile(r"\b(?:spawn|start_processes)\(\s*(?:fn=)?(\w+)(?![^\n]{0,300}[\"']fork[\"'])")
_START_METHOD = re.compile(r"(?:get_context|set_start_method)\(\s*[\"'](?:spawn|forkserver)[\"']")
_HANDED = re.compile(r"(?:\btarget=|\.(?:\w{0,4}map\w{0,10}|apply\w{0,6}|submit)\()\s*(\w+)")


def spawn_problems(source: str) -> Iterator[Problem]:
    """``source`` is code from a notebook's cells, which no other process can import."""
    source = _COMMENT.sub("", source)
    handed = _TORCHS.findall(source)
    handed += _HANDED.findall(source) if _START_METHOD.search(source) else []
    defined = set(_DEFINED.findall(source))
    if name := next((name for name in handed if name in defined), None):
        yield Problem(
            f"{name} is handed to spawn, whose new processes cannot import a function from a "
            "cell. Move it into a .py file, or run the job with processes_per_node.",
            "entrypoint",
        )
