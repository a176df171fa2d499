"""Tries again, with growing pauses, while a server is not ready."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.model.errors import UnreachableError

RETRY_SECONDS = 30.0

_T = TypeVar("_T")


async def retry(
    attempt: Callable[[], Awaitable[_T]],
    progress: Callable[[str], None],
    server: str = "the dashboard",
    give_up_on: type[UnreachableError] | tuple[()] = (),
) -> _T:
    deadline = loop_time() + RETRY_SECONDS
    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, UnreachableError) and not isinstance(error, give_up_on)
        ),
        wait=tenacity.wait_exponential(multiplier=0.25, max=3),
        stop=lambda state: loop_time() + state.upcoming_sleep > deadline,
        before_sleep=lambda _: progress(f"Waiting for {server}…"),
        reraise=True,
    )(attempt)
