"""Marks the lines that this package adds to a job's log."""

import re

MARKER = re.compile(rb"\n\[rayjob_widgets: ([^\n]{1,300})\]\n")
# Begins each later attempt of a RayJob. A job with restarts marks its own attempts.
NEW_ATTEMPT = "A new attempt starts here. The last lines of the one before may be missing."


def marker(note: str) -> str:
    return f"\n[rayjob_widgets: {note}]\n"
