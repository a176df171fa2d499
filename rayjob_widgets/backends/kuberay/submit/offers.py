"""What a namespace and its nodes have that a new cluster could use."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Sequence

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, annotation, dig, name_of
from rayjob_widgets.backends.kuberay.status import pod_reasons
from rayjob_widgets.backends.kuberay.submit.references import is_for_many_nodes
from rayjob_widgets.model.errors import UnauthorizedError
from rayjob_widgets.spec.cluster.cluster_spec import is_accelerator
from rayjob_widgets.spec.cluster.placement import Offers

_logger = logging.getLogger(__name__)

# Node discovery adds hundreds of labels, of which people choose nodes by the GPU's model alone.
_NOISY_LABEL = re.compile(
    r"(?:beta|feature\.node|failure-domain\.beta)\.kubernetes\.io/|kubernetes\.io/hostname"
    r"|nvidia\.com/(?!gpu\.product$)|node-role\.kubernetes\.io/(?:master|control-plane)"
)


async def list_offers(api: KubeApi) -> Offers:
    """Returns the choices for a new cluster's settings, without those that we may not list."""
    claims, secrets, pull_secrets, accounts, nodes = await asyncio.gather(
        list_claims(api),
        _if_allowed(api.list_metadata("secrets", fieldSelector="type=Opaque")),
        _if_allowed(
            api.list_metadata("secrets", fieldSelector="type=kubernetes.io/dockerconfigjson")
        ),
        _if_allowed(api.list_metadata("serviceaccounts")),
        _if_allowed(api.list("nodes", namespace="")),
    )
    # A Secret with an owner is some controller's own, as those of our jobs are.
    secrets = [secret for secret in secrets if not dig(secret, "metadata", "ownerReferences")]
    return {
        "volumes": claims,
        "env_from_secrets": _by_label(sorted(secrets, key=_is_connection, reverse=True)),
        "pull_secrets": _by_label(pull_secrets),
        "service_account": _by_label(accounts),
        "accelerators": {kind: kind for kind in _accelerators(nodes)},
        "tolerations": {taint: taint for taint in pod_reasons.taints_of(nodes)},
        "node_selector": {label: label for label in _node_labels(nodes)},
    }


async def list_claims(api: KubeApi) -> dict[str, str]:
    """Each claim as the form's Volumes takes it, by its label."""
    claims = await _if_allowed(api.list("persistentvolumeclaims"))
    return {_claim_label(claim): f"{name_of(claim)}:/mnt/{name_of(claim)}" for claim in claims}


async def _if_allowed(listing: Awaitable[Sequence[Json]]) -> Sequence[Json]:
    try:
        return await listing
    except UnauthorizedError as error:
        _logger.debug("A kind of object is left out of the choices: %s", error)
        return []


def _by_label(kube_objects: Sequence[Json]) -> dict[str, str]:
    return {
        f"{_label(item)}, a connection" if _is_connection(item) else _label(item): name_of(item)
        for item in kube_objects
    }


def _label(kube_object: Json) -> str:
    name, shown = name_of(kube_object), annotation(kube_object, "openshift.io/display-name")
    return f"{shown} ({name})" if shown and shown != name else name


def _is_connection(secret: Json) -> bool:
    names = dig(secret, "metadata", "annotations") or {}
    return any(name.startswith("opendatahub.io/connection-type") for name in names)


def _claim_label(claim: Json) -> str:
    return _label(claim) + ("" if is_for_many_nodes(claim) else ", one node at a time")


def _accelerators(nodes: Sequence[Json]) -> list[str]:
    amounts = (
        pair for node in nodes for pair in (dig(node, "status", "allocatable") or {}).items()
    )
    return sorted({kind for kind, amount in amounts if is_accelerator(kind) and amount != "0"})


def _node_labels(nodes: Sequence[Json]) -> list[str]:
    """Returns the labels that only some nodes have."""
    counts = Counter(
        f"{key}={value}"
        for node in nodes
        for key, value in (dig(node, "metadata", "labels") or {}).items()
        if not _NOISY_LABEL.match(key)
    )
    return sorted(label for label, count in counts.items() if count < len(nodes))
