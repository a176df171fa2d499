"""Leaves a trace of each error that the package goes on after."""

import logging
from contextlib import AbstractContextManager
from types import TracebackType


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
