"""A package on its way to the dashboard."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.formatting import format_size

_STEPS = 50
_LEAST_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Upload:
    name: str
    size: int
    # Is called once for each try.
    chunks: Callable[[], AsyncIterator[bytes | memoryview]]

    @classmethod
    def of_file(cls, path: Path, progress: Progress) -> Self:
        size = path.stat().st_size

        async def chunks() -> AsyncIterator[bytes]:
            with path.open("rb") as file:
                while file.tell() < size:
                    progress(f"Uploading {format_size(size)}… {file.tell() / size:.0%}")
                    yield await asyncio.to_thread(
                        file.read, max(size // _STEPS, _LEAST_CHUNK_BYTES)
                    )

        return cls(path.name, size, chunks)

    @classmethod
    def of_bytes(
        cls, name: str, content: bytes | bytearray, on_sent: Callable[[int], None]
    ) -> Self:
        async def chunks() -> AsyncIterator[memoryview]:
            for start in range(0, len(content), step := 4 * _LEAST_CHUNK_BYTES):
                on_sent(start)
                yield memoryview(content)[start : start + step]

        return cls(name, len(content), chunks)
