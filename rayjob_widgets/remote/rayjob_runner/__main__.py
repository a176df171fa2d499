"""Prints the shell command by which the job's shell becomes the runner.

Whatever fails here prints nothing, and the user's command then runs without us.
"""

# pathlib and shlex would double the time that this adds to each job.
# ruff: noqa: PTH120, PTH123

import os
import sys

_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from rayjob_runner.supervisor import main; main(sys.argv[2])"
)


def _quoted(word: bytes) -> bytes:
    return b"'" + word.replace(b"'", b"'\\''") + b"'"


def _entrypoint() -> bytes:
    """A shell word for all that the shell was asked to run."""
    if sys.platform == "darwin":
        return b'"$BASH_EXECUTION_STRING"'
    with open(f"/proc/{os.getppid()}/cmdline", "rb") as arguments:
        _shell, _option, entrypoint, _end = arguments.read().split(b"\0")
    return _quoted(entrypoint)


# -I keeps the job's modules and PYTHON variables from the runner, and some Pythons need this one.
if sys.version_info >= (3, 9) and "PYTHONHOME" not in os.environ:
    words = [sys.executable, "-I", "-c", _START, os.path.dirname(os.path.dirname(__file__))]
    command = [b"exec", *(_quoted(os.fsencode(word)) for word in words), _entrypoint()]
    sys.stdout.buffer.write(b" ".join(command))
