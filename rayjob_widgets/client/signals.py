"""Small tools by which tasks on the background loop wait for each other."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class Signal:
    """Tells its listeners that something has changed."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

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

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        self._event.clear()


class Pacer:
    """Spaces out the requests that all jobs make to one cluster, in order of asking."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next_turns: dict[str, float] = {}

    async def turn(self, cluster: str) -> None:
        now = time.monotonic()
        turn = max(now, self._next_turns.get(cluster, now))
        self._next_turns[cluster] = turn + self._gap
        await asyncio.sleep(turn - now)
