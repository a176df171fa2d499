"""Asks git which commit a folder is at."""

import re
import subprocess
from pathlib import Path

from rayjob_widgets.runs.record import GitState
from rayjob_widgets.tracing import ignoring

_TIMEOUT_SECONDS = 5


def git_state(folder: Path) -> GitState | None:
    """None outside a repository, or without git."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "."]
    with ignoring(OSError, subprocess.SubprocessError):
        report = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECONDS,
        ).stdout
        commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", report, re.MULTILINE)
        return GitState(
            commit=commit[1].decode() if commit else None,
            is_dirty=any(not line.startswith(b"#") for line in report.splitlines()),
        )
    return None
