"""The small results that a submitter pod prints after the job's output."""

import base64
import io
import logging
import zipfile
import zlib
from collections.abc import AsyncIterator

from rayjob_widgets.model.errors import LogGoneError
from rayjob_widgets.remote.submitter import CARRIED_BYTES, ERROR_LOG, RESULTS_END, RESULTS_START

_logger = logging.getLogger(__name__)

# The report comes on top of the files, and base64 adds a third.
_MAX_BYTES = 20 * CARRIED_BYTES
# This is more lines than ``_MAX_BYTES`` takes, at 8,000 characters each.
TAIL_LINES = 1000


async def before_results(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held = b""
    async for chunk in chunks:
        output, is_found, _ = (held + chunk).partition(RESULTS_START)
        start = output.rfind(RESULTS_START[:1])
        is_undecided = not is_found and start >= 0 and RESULTS_START.startswith(output[start:])
        output, held = (output[:start], output[start:]) if is_undecided else (output, b"")
        yield output
        if is_found:
            return
    yield held


async def through_results(chunks: AsyncIterator[bytes]) -> bytes:
    """Reads a pod's log as far as the end of the results, since the pod may then wait."""
    end = bytearray()
    async for chunk in chunks:
        end += chunk
        del end[:-_MAX_BYTES]
        if end.endswith(RESULTS_END):
            break
    return bytes(end)


def files_in(printed: bytes) -> dict[str, bytes]:
    _, is_found, text = printed.rpartition(RESULTS_START)
    try:
        if is_found and text.endswith(RESULTS_END):
            with zipfile.ZipFile(
                io.BytesIO(base64.b64decode(text[: -len(RESULTS_END)]))
            ) as archive:
                if sum(member.file_size for member in archive.infolist()) <= _MAX_BYTES:
                    files = {name: archive.read(name) for name in archive.namelist()}
                    if errors := files.get(ERROR_LOG):
                        _logger.debug("The submitter pod went on after %r", errors[:2000])
                    return files
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        _logger.debug("The submitter pod's results cannot be unpacked: %s", error)
    raise LogGoneError("The submitter pod carries no results.")
