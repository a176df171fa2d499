"""Small tools by which tasks on one loop wait for each other."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rayjob_widgets.backends.http.clock import loop_time


class Signal:
    """Tells its listeners that something has changed."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def connect(self, listener: Callable[[], None]) -> None:
        """Adds a listener for as long as this signal lives."""
        self._listeners.append(listener)

    @contextmanager
    def listening(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def notify(self) -> None:
        for listener in list(self._listeners):
            listener()


class Wakeup:
    """Ends one task's wait. A ``set`` that comes between two waits is not lost."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Waits for a ``set``, and returns whether one came before the time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        was_set = self._event.is_set()
        self._event.clear()
        return was_set


class Pacer:
    """Spaces out requests, in order of asking.

    Each gap counts from the last turn that was really taken. So a cancelled turn costs nothing,
    and a stall is not followed by a burst.
    """

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._queue = asyncio.Lock()
        self._next_turn = -float("inf")

    async def turn(self) -> None:
        async with self._queue:
            await asyncio.sleep(max(self._next_turn - loop_time(), 0))
            self._next_turn = loop_time() + self._gap
