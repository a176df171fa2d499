"""Follows the own log of one actor, or of the process that ran a task."""

from collections.abc import Awaitable, Callable
from typing import Literal

from rayjob_widgets.logs.storage.markers import marker
from rayjob_widgets.model.workers import Worker

LINES = 2000
_OVERLAP_BYTES = 2000
_NAMES: dict[Literal["out", "err"], str] = {"out": "Standard output", "err": "Standard error"}


class WorkerLog:
    """Reads a worker's two streams, of which Ray gives only the last lines."""

    def __init__(
        self, worker: Worker, read: Callable[[Worker, Literal["out", "err"], int], Awaitable[bytes]]
    ) -> None:
        self._worker, self._read = worker, read
        self._seen = dict.fromkeys(_NAMES, b"")
        self._last_stream: str | None = None

    async def news(self) -> bytes:
        tails = {stream: await self._read(self._worker, stream, LINES) for stream in _NAMES}
        news = b""
        for stream, tail in tails.items():
            if added := _after(self._seen[stream], tail):
                if stream != self._last_stream:
                    heading = marker(_NAMES[stream])
                    news += (heading if self._last_stream else heading.lstrip()).encode()
                self._last_stream, news = stream, news + added
            self._seen[stream] = tail
        return news


def _after(seen: bytes, tail: bytes) -> bytes:
    if tail.startswith(seen):
        return tail[len(seen) :]
    overlap = seen[-_OVERLAP_BYTES:]
    if (start := tail.rfind(overlap)) >= 0:
        return tail[start + len(overlap) :]
    return marker("Lines are left out here, as they came too fast.").encode() + tail
