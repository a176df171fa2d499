"""Finds out what a job was asked to do, and whether its files are still the same."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.packing import scan_files
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.runs.request import Request, has_secrets, restored
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.upload.survey import Tally

_TIMEOUT_SECONDS = 5


async def request_of(watcher: Watcher) -> Request:
    """From the run's record, or else from the cluster."""
    status = watcher.status
    record = RunStore().get(status)
    if record is None or record.request is None:
        request = Request(await watcher.backend.spec_of(status), None, None)
    else:
        on_cluster = None
        if has_secrets(record.request):
            with suppress(RayJobError, TimeoutError):
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    on_cluster = await watcher.backend.spec_of(status)
        request = restored(record.request, on_cluster)
    if request.placement is None and (cluster := status.rayjob.existing_cluster):
        return replace(request, placement=Placement(cluster))
    return request


async def changed_files(watcher: Watcher, request: Request, progress: Progress) -> Tally | None:
    """What differs from the submit's files now. None if that cannot be known."""
    before = await asyncio.to_thread(RunStore().hashes, watcher.status)
    if before is None or request.base is None:
        return None
    try:
        now = (await scan_files(request.spec, request.base, progress)).hashes
    except InvalidInputError:
        return None
    changed = Tally()
    for name in sorted({name for name, _ in before.items() ^ now.items()}):
        changed.add(name)
    return changed
