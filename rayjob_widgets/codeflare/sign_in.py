"""Chooses a ``RayJob``'s namespace and credentials, which several of its arguments can give."""

from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.client.clusters.codeflare_cluster import (
    CodeFlareCluster,
    codeflares_sign_in,
    name_and_login,
)
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay, client_for
from rayjob_widgets.model.errors import InvalidInputError


def client_of_job(
    client: object,
    cluster: CodeFlareCluster | None,
    config: object,
    namespace: str | None,
    api_client: object,
) -> KubeRayClient:
    namespace = namespace or getattr(config, "namespace", None)
    if isinstance(client, KubeRayClient):
        usual = async_kuberay(client).source
    elif client is None or client is cluster:
        usual = LoginSource(namespace, api_client=codeflares_sign_in())
    else:
        raise InvalidInputError("client takes a KubeRayClient, or codeflare-sdk's Cluster.")
    source = name_and_login(cluster, usual)[1] if cluster else usual
    if api_client:
        source = replace(source, api_client=api_client, token=None, server=None, verify=None)
    if not getattr(config, "verify_tls", True):
        source = replace(source, checks_dashboards=False)
    if namespace and namespace != source.namespace:
        raise InvalidInputError(
            f"namespace differs from the client's or the cluster's, {source.namespace}. "
            "Give only one of them."
        )
    return client if source is usual and isinstance(client, KubeRayClient) else client_for(source)
