"""Keeps a background task going when a bug of ours ends it."""

from collections.abc import Awaitable, Callable

import tenacity

from rayjob_widgets.bug_reports import explained
from rayjob_widgets.model.errors import RayJobError

_LONGEST_PAUSE_SECONDS = 30


async def recovering(
    work: Callable[[], Awaitable[object]], on_error: Callable[[RayJobError], object] | None = None
) -> None:
    """Run ``work`` again, after growing pauses, until it returns or is cancelled."""
    async for attempt in tenacity.AsyncRetrying(
        wait=tenacity.wait_exponential(max=_LONGEST_PAUSE_SECONDS),
        retry=tenacity.retry_if_exception_type(Exception),
    ):
        with attempt:
            try:
                await work()
            except Exception as error:
                problem = explained(error)
                if on_error:
                    on_error(problem)
                raise
