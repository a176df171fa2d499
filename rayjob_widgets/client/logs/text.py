"""A followed log as text, for code to read. Anything missing is marked in the text."""

import asyncio
import codecs
import logging
from collections.abc import AsyncGenerator

from rayjob_widgets.client.logs.follower import Follower, Reader, gap_note
from rayjob_widgets.client.logs.followers import ATTEMPTS
from rayjob_widgets.logs.storage.markers import marker

_REWIND_NOTE = "Some output above had to be read again. The log resumes from that place."
_CHUNK_BYTES = 1024**2
_FLOOD_BYTES, _GATHERING_SECONDS = 32 * 1024, 0.01

_logger = logging.getLogger(__name__)


async def tail(reader: Reader) -> AsyncGenerator[str, None]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    follower, warnings = reader.follower, set[str]()
    while reader.backlog or not follower.is_over:
        _warn_once(follower, warnings)
        if reader.was_rewound:
            reader.was_rewound = False
            yield marker(_REWIND_NOTE)
        elif not reader.backlog:
            await reader.wakeup.wait()
        elif text := decoder.decode(reader.read(_CHUNK_BYTES)):
            yield text
            # In a flood, handing over each small chunk would cost more than reading it.
            if len(text) > _FLOOD_BYTES and reader.backlog < _CHUNK_BYTES and not follower.is_over:
                await asyncio.sleep(_GATHERING_SECONDS)
    if text := decoder.decode(b"", final=True):
        yield text
    if follower.gap:
        yield marker(gap_note(follower.gap, follower.file.size))


def whole(follower: Follower, gap: str | None) -> str:
    _warn_once(follower, set())
    data = follower.file.read(0, follower.file.size)
    # While the job runs, a character that is half written belongs to the next read.
    text, _ = codecs.utf_8_decode(data, "replace", follower.is_over)
    return text + marker(gap_note(gap, len(data))) if gap else text


def _warn_once(follower: Follower, given: set[str]) -> None:
    notes = set(follower.notes)
    if follower.failures >= ATTEMPTS:
        notes.add(f"Still trying to read the log: {follower.problem}")
    for note in notes - given:
        _logger.warning("%s", note)
    given |= notes
