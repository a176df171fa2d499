"""Reads the state that a sweep's job publishes. It comes from a cluster, so it is not trusted."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.model.errors import UnreadableReportError
from rayjob_widgets.model.state import (
    CheckpointHome,
    JobState,
    RayJobFacts,
    SubmissionMode,
    TrialFacts,
)
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_sweep import trial_id


@dataclass(frozen=True)
class _Info:
    status: str = "PENDING"
    message: str = ""
    start_time: int | None = None
    end_time: int | None = None
    driver_exit_code: int | None = None
    driver_node_id: str | None = None
    job_id: str | None = None


@dataclass(frozen=True)
class TrialState:
    number: int
    params: dict[str, Any]
    command: str = ""
    # Ray's id for it, once it has been submitted.
    id: str | None = None
    info: _Info = _Info()


@dataclass(frozen=True)
class _SweepState:
    version: Literal[1]
    trials: list[TrialState]


_ADAPTER = TypeAdapter(_SweepState)


def parse_state(content: bytes) -> list[TrialState]:
    try:
        return _ADAPTER.validate_python(json.loads(content)).trials
    except (ValueError, RecursionError):
        raise UnreadableReportError(
            "The sweep's state is damaged, or from a later release. Upgrade rayjob-widgets."
        ) from None


def status_of(trial: TrialState, sweep: JobState) -> JobState:
    job_id = trial_id(sweep.job_id, trial.number)
    info = {**vars(trial.info), "submission_id": trial.id or job_id, "entrypoint": ""}
    status = as_trial(
        job_info.status_of(info, sweep.address, sweep.seen_at),
        sweep,
        TrialFacts(sweep.job_id, sweep.run, trial.number, trial.params),
    )
    status = replace(status, entrypoint=trial.command or sweep.entrypoint)
    if trial.id is None:
        reason = "Waiting for its turn in the sweep."
        return replace(status, phase=Phase.QUEUED, reason=reason, submission_id=None, raw={})
    if status.phase is Phase.STARTING:
        return replace(status, reason="Waiting for resources, or setting up.")
    return status


def as_trial(status: JobState, sweep: JobState, facts: TrialFacts) -> JobState:
    """Returns a status as a trial's. In a namespace, that is like any direct job's."""
    direct = RayJobFacts(
        mode=SubmissionMode.DIRECT,
        existing_cluster=sweep.rayjob.existing_cluster,
        is_warm=sweep.rayjob.is_warm,
    )
    job_id, home = trial_id(sweep.job_id, facts.number), sweep.checkpoints
    return replace(
        status,
        job_id=job_id,
        name=job_id,
        namespace=sweep.namespace,
        cluster=sweep.cluster,
        rayjob=direct if sweep.namespace else RayJobFacts(),
        has_runner=True,
        nonce=sweep.nonce,
        trial=facts,
        checkpoints=home and CheckpointHome(home.volume and trial_id(home.volume, facts.number)),
    )
