"""The runner's head file: which pieces its log has, its last bytes, and the job's progress."""

import logging
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from rayjob_widgets.backends.base import LogRoutes
from rayjob_widgets.logs.storage.merging import peek
from rayjob_widgets.model.errors import NoSuchFileError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.remote.rayjob_runner.protocol import HEAD
from rayjob_widgets.spec.cluster.capacity import WorkDone

_logger = logging.getLogger(__name__)

_MAX_BYTES = 64 * 1024


@dataclass(frozen=True)
class Head:
    version: Literal[1]
    # Where each piece starts, and where the last one ends.
    bounds: Annotated[list[int], Field(min_length=1)]
    size: int
    has_ended: bool
    progress: WorkDone | None = None
    # The size of the run's spool of metrics.
    metrics: int = 0
    # The bytes after the last piece, if they were asked for.
    tail: bytes | None = None


_ADAPTER = TypeAdapter(Head)


async def read_head(
    routes: LogRoutes, status: JobState, *, with_tail: bool, name: str = HEAD
) -> Head | None:
    """Reads the head, or returns None if the runner has none or is of a later release."""
    try:
        async with routes.runner_file(status, name, None if with_tail else 1) as chunks:
            content, _ = await peek(chunks, _MAX_BYTES)
        tail, _, line = content.rpartition(b"\n")
        head = _ADAPTER.validate_json(line)
    except NoSuchFileError:
        return None
    except ValueError as error:
        # The message would quote the file, which holds the job's unmasked output.
        _logger.debug("The head file of %s is not valid: %s", status.job_id, type(error).__name__)
        return None
    if not with_tail:
        return replace(head, tail=None)
    return replace(head, tail=tail) if len(tail) == head.size - head.bounds[-1] else None
