"""Tries a step of a submit again while a server is not ready."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.errors import UnreachableError

RETRY_SECONDS = 30.0

_T = TypeVar("_T")


async def retry(
    attempt: Callable[[], Awaitable[_T]],
    progress: Progress,
    server: str = "the dashboard",
    give_up_on: type[UnreachableError] | tuple[()] = (),
) -> _T:
    deadline = time.monotonic() + RETRY_SECONDS
    pause = 0.25
    while True:
        try:
            return await attempt()
        except UnreachableError as error:
            if isinstance(error, give_up_on) or time.monotonic() + pause > deadline:
                raise
        progress(f"Waiting for {server}…")
        await asyncio.sleep(pause)
        pause = min(2 * pause, 3)
