"""A file on its way to the dashboard."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.formatting import format_size

_STEPS = 50
_LEAST_CHUNK_BYTES = 256 * 1024


class Upload:
    def __init__(self, path: Path, progress: Progress) -> None:
        self.path, self.size = path, path.stat().st_size
        self._progress = progress

    async def chunks(self) -> AsyncIterator[bytes]:
        chunk_size = max(self.size // _STEPS, _LEAST_CHUNK_BYTES)
        with self.path.open("rb") as file:
            while file.tell() < self.size:
                self._progress(f"Uploading {format_size(self.size)}… {file.tell() / self.size:.0%}")
                yield await asyncio.to_thread(file.read, chunk_size)
