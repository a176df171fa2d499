"""The runner's head file: which pieces its log has, its last bytes, and the job's progress."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from rayjob_widgets.backends.base import LogRoutes
from rayjob_widgets.logs.storage.merging import peek
from rayjob_widgets.model.errors import NoSuchFileError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.remote.rayjob_runner.protocol import HEAD
from rayjob_widgets.spec.cluster.capacity import WorkDone

_MAX_BYTES = 64 * 1024


@dataclass(frozen=True)
class Head:
    version: Literal[1]
    # Where each piece starts, and where the last one ends.
    bounds: Annotated[list[int], Field(min_length=1)]
    size: int
    has_ended: bool
    progress: WorkDone | None = None
    # The bytes after the last piece, if they were asked for.
    tail: bytes | None = None


_ADAPTER = TypeAdapter(Head)


async def read_head(routes: LogRoutes, status: JobState, *, with_tail: bool) -> Head | None:
    """None if the runner has not started, has given up, or is of a later release."""
    try:
        async with routes.runner_file(status, HEAD, None if with_tail else 1) as chunks:
            content, _ = await peek(chunks, _MAX_BYTES)
        tail, _, line = content.rpartition(b"\n")
        head = _ADAPTER.validate_json(line)
    except (NoSuchFileError, ValueError):
        return None
    if not with_tail:
        return replace(head, tail=None)
    return replace(head, tail=tail) if len(tail) == head.size - head.bounds[-1] else None
