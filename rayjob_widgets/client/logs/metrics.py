"""Reads a job's metrics from its followed log."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.client.logs import text
from rayjob_widgets.client.logs.follower import follow
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.logs.analysis.metrics import MetricParser
from rayjob_widgets.logs.analysis.series import SeriesSet

# Small, so that parsing never holds up the loop for long.
_CHUNK_BYTES = 64 * 1024


async def read_rows(watcher: Watcher) -> list[dict[str, float | str]]:
    rows: list[dict[str, float | str]] = []
    parser = MetricParser()
    async with text.caught_up(watcher) as (follower, _):
        size, is_over = follower.file.size, follower.is_over
        for offset in range(0, size, _CHUNK_BYTES):
            is_last = is_over and offset + _CHUNK_BYTES >= size
            for report in parser.feed(follower.file.read(offset, _CHUNK_BYTES), final=is_last):
                rows.append(
                    {**report.values, **({"worker": report.worker} if report.worker else {})}
                )
            await asyncio.sleep(0)
    return rows


async def keep_current(watcher: Watcher, series: SeriesSet, on_change: Callable[[], None]) -> None:
    parser = MetricParser()
    with follow(watcher) as reader:
        reader.look(False)  # A chart needs no more than a read a second.
        while True:
            if reader.was_rewound:
                reader.was_rewound, reader.offset, parser = False, 0, MetricParser()
                series.clear()
            data = reader.read(_CHUNK_BYTES)
            is_last = reader.follower.is_over and not reader.backlog
            if reports := parser.feed(data, final=is_last):
                series.add(reports)
                on_change()
            if is_last:
                return
            await (asyncio.sleep(0) if reader.backlog else reader.wakeup.wait())
