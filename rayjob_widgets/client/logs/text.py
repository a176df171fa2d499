"""A followed log as text, for code to read. Anything missing is marked in the text."""

import codecs
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from rayjob_widgets.client.logs.follower import Follower, follow
from rayjob_widgets.client.logs.source import LASTING_ERRORS
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.logs.storage.markers import marker

FALLBACK_NOTE = (
    "Ray's state API is not available, so the log comes over the websocket: "
    "it is slower, and carriage returns become line ends."
)
_REWIND_NOTE = "Some repeated output was missed above. The log resumes from that place."
_CHUNK_BYTES = 1024**2
_ATTEMPTS = 7

_logger = logging.getLogger(__name__)


def source_note(follower: Follower) -> str | None:
    """Names the log's source, unless it is the usual one."""
    if spare := follower.source.spare_name:
        return f"This log comes from {spare}."
    return FALLBACK_NOTE if follower.source.is_fallback else None


def gap_note(cause: str) -> str:
    return f"The end of this log may be missing. {cause}"


async def tail(watcher: Watcher) -> AsyncGenerator[str, None]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    warnings: set[str] = set()
    with follow(watcher) as reader:
        follower = reader.follower
        while reader.backlog or not follower.is_over:
            _warn_once(follower, warnings)
            if reader.was_rewound:
                reader.was_rewound = False
                yield marker(_REWIND_NOTE)
            elif not reader.backlog:
                await reader.wakeup.wait()
            elif text := decoder.decode(reader.read(_CHUNK_BYTES)):
                yield text
        if text := decoder.decode(b"", final=True):
            yield text
        if follower.gap:
            yield marker(gap_note(follower.gap))


async def read_all(watcher: Watcher) -> str:
    """The log up to now. If the cluster cannot be reached, the saved copy, marked as such."""
    async with caught_up(watcher) as (follower, gap):
        _warn_once(follower, set())
        return _text(follower, gap)


async def save(watcher: Watcher) -> None:
    """Bring the saved copy up to now."""
    async with caught_up(watcher):
        pass


@asynccontextmanager
async def caught_up(watcher: Watcher) -> AsyncIterator[tuple[Follower, str | None]]:
    """Returns the follower, and the reason why the log's end is missing, if it is."""
    asked_at = time.monotonic()
    await watcher.refresh()
    with follow(watcher) as reader:
        follower = reader.follower
        follower.hurry()
        failures_before = follower.failures
        while not _is_current(follower, watcher, asked_at):
            problem = follower.problem if follower.failures != failures_before else None
            if problem and (isinstance(problem, LASTING_ERRORS) or follower.failures >= _ATTEMPTS):
                if not follower.file.size:
                    raise problem
                yield follower, f"This is a saved copy. {problem}"
                return
            await reader.wakeup.wait()
        yield follower, follower.gap


def _is_current(follower: Follower, watcher: Watcher, moment: float) -> bool:
    if watcher.status.phase.is_final:
        return follower.is_over
    return follower.current_as_of >= moment or follower.source.is_streaming


def _text(follower: Follower, gap: str | None) -> str:
    data = follower.file.read(0, follower.file.size)
    # While the job runs, a character that is half written belongs to the next read.
    text, _ = codecs.utf_8_decode(data, "replace", follower.is_over)
    return text + marker(gap_note(gap)) if gap else text


def _warn_once(follower: Follower, given: set[str]) -> None:
    notes = set(filter(None, [source_note(follower)]))
    if follower.failures >= _ATTEMPTS:
        notes.add(f"Still trying to read the log: {follower.problem}")
    for note in notes - given:
        _logger.warning(note)
    given |= notes
