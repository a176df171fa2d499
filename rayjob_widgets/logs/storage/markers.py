"""Marks the lines that this package adds to a job's log."""

import re

MARKER = re.compile(rb"\n\[rayjob_widgets: ([^\n]{1,300})\]\n")


def marker(note: str) -> str:
    return f"\n[rayjob_widgets: {note}]\n"
