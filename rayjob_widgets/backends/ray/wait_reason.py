"""Says what a job that has not ended is waiting for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from rayjob_widgets.backends.ray.cluster.cluster_state import ClusterState
from rayjob_widgets.formatting import format_duration, shorten
from rayjob_widgets.model.state import Cause, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.cluster.capacity import (
    fits,
    format_amount,
    format_amounts,
    group_shortage,
    lack,
    reservation,
    shortage,
)
from rayjob_widgets.spec.job_fields import is_distributed
from rayjob_widgets.spec.job_spec import JobSpec

_NAMED_PACKAGES = 3
_SLOW_INSTALL = timedelta(minutes=3)


async def with_wait_reason(
    status: JobState, runtime_env: Mapping[str, Any], reserving: JobSpec, state: ClusterState
) -> JobState:
    # A distributed job's launcher starts at once, and then waits for its ranks' resources.
    reserves_now = status.phase is (Phase.RUNNING if is_distributed(reserving) else Phase.STARTING)
    needs = reservation(reserving)
    nodes = await state.nodes() if reserves_now and needs else []
    if nodes and (lacking := shortage(reserving, nodes)):
        reason = f"{lacking.text} It waits unless the cluster grows."
        return replace(status, reason=reason, cause=Cause.HELD_UP)
    if status.phase is Phase.STARTING:
        reason = setup_reason(runtime_env, status.duration)
        if "waiting for resources" in status.message:
            amounts = ", ".join(format_amount(name, amount) for name, amount in needs.items())
            reason += f" It may also be waiting for {amounts or 'resources'} to come free."
        return replace(status, reason=reason)
    if status.phase is Phase.RUNNING and status.ray_job_id:
        job = status.ray_job_id
        if waiting := await _for_groups(job, state) or await _for_tasks(job, state):
            return replace(status, reason=waiting, cause=Cause.HELD_UP)
    return status


def setup_reason(runtime_env: Mapping[str, Any], elapsed: timedelta | None) -> str:
    setting = runtime_env.get("pip") or runtime_env.get("uv")
    lines = setting.get("packages") if isinstance(setting, Mapping) else setting
    if not isinstance(lines, list):
        return (
            "Creating a conda environment." if runtime_env.get("conda") else "Setting up the job."
        )
    names = [name[0] for line in lines if (name := re.match(r"\w[\w.-]*(?![\w.:+/-])", str(line)))]
    more = len(names) - _NAMED_PACKAGES
    packages = ", ".join(names[:_NAMED_PACKAGES]) + (f" and {more} more" if more > 0 else "")
    in_file = re.search(r"^(?:-i|--index-url)[\s=]*(\S+)", "\n".join(map(str, lines)), re.MULTILINE)
    index = (runtime_env.get("env_vars") or {}).get("PIP_INDEX_URL") or (in_file and in_file[1])
    source = shorten(mask_text(str(index)), 100) if index else "the cluster's own index"
    reason = f"Installing {packages or 'packages'} from {source}"
    if elapsed is None:
        return f"{reason}."
    hint = " If that seems long, check that the index answers." if elapsed > _SLOW_INSTALL else ""
    return f"{reason}, for {format_duration(elapsed)}.{hint}"


async def _for_groups(ray_job_id: str, state: ClusterState) -> str | None:
    """Explains a placement group that cannot fit. One that only waits its turn is normal."""
    for group in await state.waiting_groups(ray_job_id):
        if (nodes := await state.nodes()) and (lacking := group_shortage(group, nodes)):
            return f"Running, but its placement group {lacking} It waits unless the cluster grows."
    return None


async def _for_tasks(ray_job_id: str, state: ClusterState) -> str | None:
    for task in await state.waiting_tasks(ray_job_id):
        # A task in a placement group asks for the group's resources, under long names.
        wanted = {name: amount for name, amount in task.items() if "_group_" not in name}
        nodes = await state.nodes()
        if nodes and (missing := [name for name in wanted if lack({name: wanted[name]}, nodes)]):
            amounts = " and ".join(format_amount(name, wanted[name]) for name in missing)
            return f"Running, but its tasks need {amounts}, which no node has."
        if nodes and not any(fits(wanted, node) for node in nodes):
            return f"Running, but its tasks need {format_amounts(wanted)}, which no one node has."
    return None
