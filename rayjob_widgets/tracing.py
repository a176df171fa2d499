"""Leaves a trace of each error that the package goes on after, and masks all that it logs."""

import logging
from contextlib import AbstractContextManager
from traceback import format_exception
from types import TracebackType
from typing import Any

from rayjob_widgets.secrets.masking import mask_any_secret

_PACKAGE = __name__.partition(".")[0]


class ignoring(AbstractContextManager[None, bool]):  # noqa: N801
    """Like ``contextlib.suppress``, but the error is logged at DEBUG, by its module's logger."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if not (isinstance(error, self._kinds) and traceback):
            return False
        frame = traceback.tb_frame
        logging.getLogger(frame.f_globals["__name__"]).debug(
            "%s went on after %s: %s", frame.f_code.co_qualname, type(error).__name__, error
        )
        return True


def masked_traceback(error: BaseException) -> str:
    """With its causes, and with each member of a group."""
    return mask_any_secret("".join(format_exception(error)))


def _masked_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
    record = _make_record(*arguments, **keywords)
    if (record.name or "").partition(".")[0] == _PACKAGE:
        try:
            message = record.getMessage()
        except Exception as error:  # Logging must not fail its caller.
            message = f"{record.msg} (its arguments raised {type(error).__name__})"
        record.msg, record.args = mask_any_secret(message), ()
        if record.exc_info and record.exc_info[1]:
            record.exc_text = masked_traceback(record.exc_info[1]).rstrip()
        record.exc_info = None
    return record


# A filter on the package's logger would not see the records of its modules' loggers.
_make_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_masked_record)
