"""Turns a bug of ours into an error to show, and keeps its traceback for a report."""

import logging
import traceback

from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring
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
        # The error's own text is left out, since it may quote a secret.
        frames = "".join(traceback.format_tb(error.__traceback__))
        path.write_text(
            f"Traceback (most recent call last):\n{frames}{type(error).__name__}\n",
            "utf-8",
            "backslashreplace",
        )
        where = f"the traceback in {path}"
    problem = RayJobError(
        f"rayjob_widgets met an unexpected {type(error).__name__}. Please report it, with {where}."
    )
    problem.__cause__ = error
    return problem
