"""Shows what a folder's upload holds, and what it leaves out by which rule."""

from html import escape

from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.spec.survey import Survey

_MAX_RULES = 20


def preview_html(found: Survey) -> str:
    summary = f"{format_count(found.files, 'file')}, {format_size(found.size)}"
    if skipped := sum(tally.count for tally in found.skipped.values()):
        summary += f"; {skipped:,} left out"
    rows = {"Largest": found.largest or "nothing"}
    rows |= {f"Left out ({rule})": str(tally) for rule, tally in found.skipped.items()}
    lines = [
        f"<div><strong>{_safe(label)}:</strong> {_safe(text)}</div>" for label, text in rows.items()
    ]
    return f"<details><summary>{summary}</summary>{''.join(lines[:_MAX_RULES])}</details>"


def _safe(text: str) -> str:
    return escape(text.encode(errors="replace").decode())
