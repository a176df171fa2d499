"""Reads codeflare-sdk's ``Cluster`` and its sign-in, without importing that package."""

import sys
from dataclasses import replace
from typing import Any, Protocol, TypeGuard

from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.model.errors import InvalidInputError


class CodeFlareCluster(Protocol):
    config: Any


def is_codeflare_cluster(value: object) -> TypeGuard[CodeFlareCluster]:
    return any(
        base.__name__ == "Cluster" and base.__module__.startswith("codeflare_sdk.")
        for base in type(value).__mro__
    )


def refuse_cluster(value: object, taker: str) -> None:
    if is_codeflare_cluster(value):
        raise InvalidInputError(
            f"{taker} is not made from a Cluster. Use JobConsole(cluster), "
            "KubeRayClient().submit(spec, cluster=cluster) or KubeRayClient().dashboard(cluster)."
        )


def name_and_login(cluster: CodeFlareCluster, fallback: LoginSource) -> tuple[str, LoginSource]:
    """Returns a Cluster's name and login, using ``fallback`` for what CodeFlare lacks."""
    if (config := cluster.config) is None:
        raise InvalidInputError("This Cluster has no ClusterConfiguration. Give it one.", "cluster")
    api_client = getattr(cluster, "_api_client", None) or codeflares_sign_in()
    return config.name, replace(
        LoginSource(api_client=api_client) if api_client else fallback,
        namespace=config.namespace or fallback.namespace,
        checks_dashboards=bool(config.verify_tls),
    )


def codeflares_sign_in() -> object:
    """The ``ApiClient`` that the notebook made through codeflare-sdk, if it did."""
    auth: Any = sys.modules.get("codeflare_sdk.common.kubernetes_cluster.auth")
    # KubeConfigFileAuthentication may keep only the file's path.
    is_signed_in = getattr(auth, "api_client", None) or getattr(auth, "config_path", None)
    return auth.get_api_client() if is_signed_in else None
