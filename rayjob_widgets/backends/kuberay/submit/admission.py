"""Refuses, before anything is created, what KubeRay or Kueue would leave hanging."""

import logging
from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json, dig, name_of
from rayjob_widgets.backends.kuberay.queues.local_queues import choose_queue
from rayjob_widgets.backends.kuberay.status import cluster_health
from rayjob_widgets.backends.kuberay.submit import references
from rayjob_widgets.model.errors import InvalidInputError, UnauthorizedError, UploadGoneError
from rayjob_widgets.remote.rayjob_runner.protocol import INPUT_SCHEME
from rayjob_widgets.spec.cluster.capacity import fixed_size_shortage
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_files import JobFiles, uploads_in
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import refuse_errors

_logger = logging.getLogger(__name__)


async def list_clusters(api: KubeApi) -> dict[str, str | None]:
    """Returns the clusters that take jobs, each with the reason if it cannot do so now."""
    clusters = filter(cluster_health.is_shared, await api.list("rayclusters"))
    return {
        name_of(cluster): cluster_health.trouble(cluster, name_of(cluster)) for cluster in clusters
    }


async def admit(api: KubeApi, spec: JobSpec, placement: Placement) -> tuple[Placement, Json | None]:
    """Returns ``placement`` with its queue settled, and the existing RayCluster that it names."""
    if isinstance(placement.cluster, str):
        return placement, await existing_cluster(api, placement.cluster)
    if lack := fixed_size_shortage(spec, placement.cluster):
        raise InvalidInputError(lack.text, lack.field)
    refuse_errors(await references.problems(api, placement.cluster))
    cluster = placement.cluster
    if cluster.restricted is None:
        cluster = replace(cluster, restricted=await _enforces_restricted(api))
    placement = replace(placement, cluster=cluster, queue=await choose_queue(api, placement.queue))
    if placement.priority:
        if not placement.queue:
            raise InvalidInputError("A priority applies only in a queue. Give one.", "priority")
        await references.require(api, "workloadpriorityclasses", placement.priority, "priority", "")
    return placement, None


def require_local_files(spec: JobSpec, files: JobFiles) -> None:
    """A new cluster has nothing that was uploaded earlier."""
    if set(uploads_in(files.runtime_env)) - {source.package_name for source in files.sources}:
        raise UploadGoneError(
            "These files were uploaded to another cluster. Give their folder.", "working_dir"
        )
    given = {found.uri for found in files.inputs.values()}
    if any(uri.startswith(INPUT_SCHEME) for uri in {*spec.inputs.values()} - given):
        raise UploadGoneError(
            "These inputs were sent to another cluster. Give their paths.", "inputs"
        )


async def existing_cluster(api: KubeApi, name: str) -> Json:
    try:
        cluster = await api.get("rayclusters", name)
    except NoSuchObjectError:
        names = ", ".join(name_of(other) for other in await api.list("rayclusters")) or "none"
        raise InvalidInputError(
            f"The namespace {api.namespace} has no RayCluster {name!r}. It has: {names}.", "cluster"
        ) from None
    if dig(cluster, "metadata", "deletionTimestamp"):
        raise InvalidInputError(
            f"The RayCluster {name} is being deleted. Choose another.", "cluster"
        )
    if dig(cluster, "spec", "suspend") and not cluster_health.is_starting(cluster):
        raise InvalidInputError(
            f"The RayCluster {name} is suspended, so the job could not start. "
            "Resume it, or choose another.",
            "cluster",
        )
    return cluster


async def _enforces_restricted(api: KubeApi) -> bool:
    try:
        namespace = await api.get("namespaces", api.namespace, namespace="")
    except (UnauthorizedError, NoSuchObjectError) as error:
        _logger.debug("The namespace's pod security level was not read: %s", error)
        return False
    level = dig(namespace, "metadata", "labels", "pod-security.kubernetes.io/enforce")
    return bool(level == "restricted")
