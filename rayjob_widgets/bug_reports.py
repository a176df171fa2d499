"""Turns a bug of ours into an error to show, and keeps its traceback for a report."""

import logging

from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring, masked_traceback
from rayjob_widgets.user_folders import data_folder

_logger = logging.getLogger(__name__)


def explained(error: Exception) -> RayJobError:
    if isinstance(error, RayJobError):
        return error
    _logger.debug("Unexpected error", exc_info=error)
    where = "the DEBUG output of the rayjob_widgets logger"
    with ignoring(OSError):
        path = data_folder() / "last-error.txt"
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(masked_traceback(error), "utf-8", "backslashreplace")
        where = f"the traceback in {path}"
    kind = type(_first_member(error)).__name__
    problem = RayJobError(
        f"rayjob_widgets met an unexpected {kind}. Please report it, with {where}."
    )
    problem.__cause__ = error
    return problem


def _first_member(error: Exception) -> Exception:
    """A ``TaskGroup`` raises its tasks' errors in a group."""
    return _first_member(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
