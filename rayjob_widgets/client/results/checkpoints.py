"""Reads the list of a run's checkpoint: from the head, or else as it was saved."""

from rayjob_widgets.client.results.source import ResultSource
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.errors import (
    FilesGoneError,
    InvalidInputError,
    LogGoneError,
    NoSuchFileError,
    RayJobError,
)
from rayjob_widgets.model.state import CheckpointHome, JobState
from rayjob_widgets.runs.checkpoint import MANIFEST, Checkpoint, parse_checkpoint
from rayjob_widgets.runs.report import MAX_REPORT_BYTES
from rayjob_widgets.runs.saved_results import SavedResults


async def read_checkpoint(
    watcher: Watcher, source: ResultSource, saved: SavedResults
) -> Checkpoint:
    """It has no entries if the job has kept none. The head's comes first, as it may be newer."""
    status = watcher.status
    if not status.checkpoints or status.sweep or not watcher.backend.logs.exists(status):
        return saved.checkpoint() or Checkpoint()
    try:
        return parse_checkpoint(await source.read(MANIFEST, MAX_REPORT_BYTES))
    except RayJobError as error:
        if known := saved.checkpoint():
            return known
        if isinstance(error, NoSuchFileError):
            return Checkpoint(volume=status.checkpoints.volume)
        if not isinstance(error, LogGoneError):
            raise
        if volume := status.checkpoints.volume:
            raise FilesGoneError(f"{error} Its checkpoint is in {volume} on its volume.") from None
        raise FilesGoneError(f"{error} Its checkpoint had not been fetched.") from None


def require_checkpoints(status: JobState) -> CheckpointHome:
    if status.sweep:
        raise InvalidInputError(
            "A sweep has no checkpoint of its own. Use one of its trials, from sweep.jobs."
        )
    if status.checkpoints is None:
        raise InvalidInputError(
            f"Job {status.job_id!r} has no folder of checkpoints. Name one in its JobSpec, as in "
            'checkpoints="ckpt", and have the script save there.'
        )
    return status.checkpoints


def require_entries(checkpoint: Checkpoint, status: JobState) -> Checkpoint:
    if checkpoint.files:
        return checkpoint
    fix = "Does it save into its folder of checkpoints?"
    if checkpoint.volume and status.phase.is_final and not checkpoint.problem:
        raise FilesGoneError(
            f"The cluster does not list a checkpoint of {status.job_id!r}. What it has saved is in "
            f"{checkpoint.volume} on its volume, and a resumed job starts from there."
        )
    if not status.phase.is_final:
        fix = "One is kept within half a minute of each save."
    raise FilesGoneError(f"No checkpoint of {status.job_id!r} is kept. {checkpoint.warning or fix}")
