"""Runs in a notebook's kernel, and lists the ``!`` commands that fail, which IPython ignores."""

import json
import os
from pathlib import Path
from typing import Any

from ipykernel import zmqshell

_shell: Any = zmqshell
_run, _listing = _shell.system, Path(os.environ["RAYJOB_WIDGETS_FAILED_COMMANDS"])


def _run_and_note(command: str) -> Any:
    if code := _run(command):
        # Its arguments may hold a secret of the notebook's, which the log would not mask.
        words = [word for word in command.split() if "=" not in word and "@" not in word][:2]
        with _listing.open("a") as listing:
            listing.write(json.dumps([" ".join(words), code]) + "\n")
    return code


_shell.system = _run_and_note
