"""What may be given where a client is asked for."""

from typing import Any

from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.client import loop
from rayjob_widgets.client.clusters.codeflare_cluster import (
    CodeFlareCluster,
    is_codeflare_cluster,
    name_and_login,
)
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient, client_for, resolve
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem

ClientOrCluster = JobClient | CodeFlareCluster


def client_and_cluster(given: object, taker: str) -> tuple[JobClient, str | None]:
    """A client, and the name of the RayCluster if ``given`` is one."""
    if is_codeflare_cluster(given):
        name, source = name_and_login(given, LoginSource())
        return client_for(source), name
    if not isinstance(given, JobClient):
        raise InvalidInputError(
            f"{taker} takes a client, such as RayJobClient(address), or codeflare-sdk's Cluster."
        )
    return given, None


def capacity_problems(spec: JobSpec, given: object, cluster: Any) -> list[Problem]:
    if not (given or is_codeflare_cluster(cluster)):
        return []
    client, name = client_and_cluster(given or cluster, "check")
    if not isinstance(client, KubeRayClient):
        return loop.run(async_client(client).capacity_problems(spec))
    kube, place = resolve(client, cluster or name)
    return loop.run(kube.capacity_problems(spec, Placement(place)))
