"""Reads a job's metrics from its followed log."""

import asyncio
import logging
from collections.abc import Callable

from rayjob_widgets.client.logs.follower import Follower, Reader, gap_note
from rayjob_widgets.logs.analysis.metrics import MetricParser
from rayjob_widgets.logs.analysis.series import SeriesSet
from rayjob_widgets.logs.storage.markers import MARKER

# Small, so that parsing never holds up the loop for long.
_CHUNK_BYTES = 64 * 1024
_LONGEST_MARKER_BYTES = 400

_logger = logging.getLogger(__name__)


async def read_rows(follower: Follower, gap: str | None) -> list[dict[str, float | str]]:
    rows: list[dict[str, float | str]] = []
    parser, notes = MetricParser(), {gap_note(gap)} if gap else set()
    # A line that a gap has cut may end in part of a number.
    size, is_whole = follower.file.size, follower.is_over and not gap
    for offset in range(0, size, _CHUNK_BYTES):
        data = follower.file.read(offset, _CHUNK_BYTES + _LONGEST_MARKER_BYTES)
        notes.update(note.decode(errors="replace") for note in MARKER.findall(data))
        is_last = is_whole and offset + _CHUNK_BYTES >= size
        for report in parser.feed(data[:_CHUNK_BYTES], final=is_last):
            rows.append({**report.values, **({"worker": report.worker} if report.worker else {})})
        await asyncio.sleep(0)
    if notes:
        _logger.warning(
            "These metrics may be incomplete. The log says: %s", " ".join(sorted(notes))
        )
    return rows


async def keep_current(reader: Reader, series: SeriesSet, on_change: Callable[[], None]) -> None:
    parser, follower = MetricParser(), reader.follower
    reader.look(False)  # A chart needs no more than a read a second.
    while True:
        if reader.was_rewound:
            reader.was_rewound, reader.offset, parser = False, 0, MetricParser()
            series.clear()
        data = reader.read(_CHUNK_BYTES)
        is_last = follower.is_over and not (reader.backlog or follower.gap)
        if reports := parser.feed(data, final=is_last):
            series.add(reports)
            on_change()
        await (asyncio.sleep(0) if reader.backlog else reader.wakeup.wait())
