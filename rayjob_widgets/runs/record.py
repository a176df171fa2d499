"""What is stored of one run."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.state import Cause, JobState
from rayjob_widgets.model.vitals import Peak

FORMAT_VERSION = 1
# Earlier releases stored no cause, only these words. They stay so whatever we say today.
_CAUSES_BY_REASON = {"The local cluster was shut down.": Cause.LOCAL_SHUTDOWN}


@dataclass(frozen=True, kw_only=True)
class GitState:
    commit: str | None
    is_dirty: bool


@dataclass(frozen=True, kw_only=True)
class StoredRequest:
    """The arguments of a ``JobSpec`` and a ``Placement``, with secrets as references."""

    spec: dict[str, Any]
    placement: dict[str, Any] | None = None
    # Where relative paths start. None if the job was read back from its cluster.
    base: str | None = None
    folder: str | None = None
    git: GitState | None = None
    # A function's, as far as they can be shown. ``spec`` is then the command that makes the call.
    params: dict[str, Any] | None = None
    # For a sweep: what each trial changes, as far as that can be shown.
    trial_params: list[dict[str, Any]] | None = None
    max_parallel: int | None = None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    # Until the cluster confirms a submit, it has no start time.
    status: JobState
    request: StoredRequest | None = None
    diagnosis: Diagnosis | None = None
    peaks: tuple[Peak, ...] = ()
    # By this machine's clock, so that the runs of several clusters can be ordered.
    submitted_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    is_ephemeral: bool = False
    # A stop was asked for before the job started.
    stops_at_start: bool = False
    # Nothing more is to be learnt of the run, or of its log.
    is_settled: bool = False


def with_typed_cause(record: RunRecord) -> RunRecord:
    """Returns a record that was just read, with the cause that an earlier release did not store."""
    if record.status.cause is None and (cause := _CAUSES_BY_REASON.get(record.status.reason)):
        return replace(record, status=replace(record.status, cause=cause))
    return record


@dataclass(frozen=True)
class FileHashes:
    """Stored beside the record, since a folder can have many files."""

    sha256: dict[str, str]
