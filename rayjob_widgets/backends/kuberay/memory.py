"""What this process knows of a namespace's RayJobs that the API server cannot tell again."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.model.state import JobState, RayState


class ReportedEnd(NamedTuple):
    state: RayState
    ended_at: datetime
    pod: str
    # The end of the pod's log, with the results.
    printed: bytes


@dataclass(repr=False)
class NamespaceMemory:
    """State that all identities share. Its dicts are keyed by the RayJob's uid."""

    # An account that may create Secrets but not read them knows only these secrets. A warm
    # cluster's are also under its name.
    secrets: dict[str, list[str]] = field(default_factory=dict)
    # The final status of each RayJob that we had to delete, which would otherwise seem lost.
    endings: dict[str, JobState] = field(default_factory=dict)
    # Why a job is lost, for those that have no annotation to say so. The key is the attempt.
    losses: dict[Hashable, str] = field(default_factory=dict)
    # When Ray accepted a stop, and the tasks that go on asking for one.
    stops_accepted: dict[str, float] = field(default_factory=dict)
    stops_pending: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    # The attempt that was last seen running, and the tasks that keep an ended job from rerunning.
    attempts: dict[str, JobState] = field(default_factory=dict)
    guards: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    # What was read from a successful job's submitter pod before KubeRay or Kueue removed that.
    rescued: dict[str, ReportedEnd] = field(default_factory=dict)
    # For each upload that is under way, a function that adds its step to the job's status.
    upload_steps: dict[str, Callable[[JobState, KubeApi, Dashboards], JobState]] = field(
        default_factory=dict
    )
