"""Undoes what copying from a chat or a web page does to YAML."""

import re

from rayjob_widgets.model.errors import InvalidInputError

_FENCE = re.compile(r"^(?:`{3,}|~{3,})[^\n`]*$", re.MULTILINE)
_ODD_SPACES = "\u00a0\u2007\u202f"
_TO_PLAIN = str.maketrans(_ODD_SPACES, " " * len(_ODD_SPACES))
_SPACE = f"[ {_ODD_SPACES}]"
# A block of text, which stays as it is, or else what comes before a line's value.
_LINE_START = re.compile(
    r"^(?P<block>(?P<indent> *+)[^\n]*[:-] [|>][-+\d]*\r?\n(?:(?P=indent) [^\n]*\n?|\r?\n)*+)"
    rf"|^{_SPACE}*+(?:-{_SPACE}++)?(?:\"?[\w.-]++\"?{_SPACE}*+:{_SPACE}*+)?",
    re.MULTILINE,
)


def without_fence(text: str, source: object) -> str:
    """Blanks the lines of a Markdown fence, so that the others keep their numbers."""
    if not _FENCE.search(text):
        return text
    before, _inside, *after = _FENCE.split(text)
    if len(after) > 1 or before.strip() or "".join(after).strip():
        raise InvalidInputError(
            f"{source} has a Markdown fence, with more text outside it. Keep only what is inside."
        )
    return _FENCE.sub("", text)


def with_plain_spaces(text: str) -> str:
    """Replaces the non-breaking spaces that indent a line or follow its key."""
    if set(_ODD_SPACES).isdisjoint(text):
        return text
    return _LINE_START.sub(lambda found: found["block"] or found[0].translate(_TO_PLAIN), text)
