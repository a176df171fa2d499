"""Finds the text in which the log has a value."""

from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.metrics.shapes import NUMBER


def text_with(value: float, lines: str) -> str:
    """``lines`` begin at the value's report, which may be a block, or a bar that is redrawn."""
    drawings = [text.strip() for text in plain(lines).replace("\b", "").splitlines()]
    drawings = list(filter(None, drawings)) or [""]
    with_it = (text for text in drawings if value in map(float, NUMBER.findall(text)))
    return next(with_it, drawings[0])
