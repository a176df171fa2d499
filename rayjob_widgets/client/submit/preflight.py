"""The checks that every submit passes, whichever way it comes."""

import asyncio
import logging
from pathlib import Path

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.secrets.masking import MASK, has_mask
from rayjob_widgets.spec.checks.job import find_problems
from rayjob_widgets.spec.cluster.capacity import (
    NodeKinds,
    Resources,
    fixed_size_shortage,
    has_cpus_only_on_workers,
    reservation,
    shortage,
)
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import given_fields
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem, refuse_errors
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.tracing import ignoring

_TIMEOUT_SECONDS = 3

_logger = logging.getLogger(__name__)


async def refuse_mistakes(spec: JobSpec, placement: Placement | None, base: Path) -> list[Problem]:
    """Raises at the first error, and returns the warnings. It does not walk the folder."""
    fields = given_fields(spec)
    if placement and isinstance(placement.cluster, ClusterSpec):
        groups = placement.cluster.worker_groups
        fields["cluster"] = {**placement.cluster.annotations, **placement.cluster.env}
        fields |= {f"worker group {group['name']}": group.get("env") for group in groups}
    for name, value in fields.items():
        if has_mask(value):
            keys = (
                [key for key in value if MASK in str(value[key])] if isinstance(value, dict) else []
            )
            raise InvalidInputError(
                f"A secret in {name}{f' ({keys[0]})' if keys else ''} is masked, because secrets "
                "are never stored. Give it again, or set the environment variable of its name.",
                name,
            )
    return refuse_errors(await asyncio.to_thread(find_problems, spec, base, walks_folder=False))


def refuse_masked_trials(trials: Trials | None) -> None:
    if trials and has_mask(trials.points):
        raise InvalidInputError(
            "A secret among the sweep's values is masked, because secrets are never stored. "
            "Submit the sweep again from its code.",
            "params",
        )


async def capacity_problems(
    spec: JobSpec, backend: Backend | None, cluster: str | ClusterSpec | None
) -> list[Problem]:
    if not reservation(spec):
        return []
    if isinstance(cluster, ClusterSpec):
        return _never_fits(spec, cluster)
    if cluster and backend and backend.kuberay:
        with ignoring(RayJobError):
            if kinds := await backend.kuberay.warm_clusters.nodes(cluster):
                return _never_fits(spec, kinds)
    nodes = await _nodes(backend, cluster) if backend else []
    if backend and nodes and (lack := shortage(spec, nodes)):
        if backend.endpoint.is_ephemeral:
            fix = "This machine cannot grow: ask for less, or run it on another cluster."
            return [Problem(f"{lack.text} {fix}", lack.field, is_error=True)]
        return [Problem(f"{lack.text} It will wait unless the cluster grows.", lack.field)]
    return []


async def head_warning(
    spec: JobSpec, connection: Connection[Backend] | None, cluster: str | ClusterSpec | None
) -> list[Problem]:
    """Ray runs a job that reserves nothing on the head, even on one that is meant to run none.

    It is left out once a submit has been through it. A cluster of our making has CPUs on its head.
    """
    if connection is None or isinstance(cluster, ClusterSpec):
        return []
    if reservation(spec) or spec.label_selector or connection.backend.endpoint.is_ephemeral:
        return []
    head = f"the head of {cluster}" if cluster else "the cluster's head"
    text = (
        f"This job reserves nothing, so it runs on {head}, which has no CPU for jobs. "
        "That suits a script that only starts Ray tasks or actors. To run it on a worker, "
        "submit a JobSpec with num_cpus=1."
    )
    if text in connection.warned_of:
        return []
    nodes = await _nodes(connection.backend, cluster)
    return [Problem(text, "entrypoint")] if has_cpus_only_on_workers(nodes) else []


def _never_fits(spec: JobSpec, cluster: ClusterSpec | NodeKinds) -> list[Problem]:
    lack = fixed_size_shortage(spec, cluster)
    return [Problem(lack.text, lack.field, is_error=True)] if lack else []


async def _nodes(backend: Backend, cluster: str | None) -> list[Resources]:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await (await backend.cluster_view(cluster)).nodes()
    except (RayJobError, TimeoutError) as error:
        _logger.debug("The job is not compared with the cluster's nodes: %r", error)
        return []
