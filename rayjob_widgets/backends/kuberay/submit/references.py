"""Checks the Secrets, claims and other objects that a new cluster's pods would use."""

import logging
from collections.abc import Iterator

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchKindError, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json, dig
from rayjob_widgets.model.errors import InvalidInputError, UnauthorizedError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, groups_of
from rayjob_widgets.spec.problem import Problem, as_problem

_CLAIMS = "persistentvolumeclaims"
_VOLUME_SOURCES = {
    "persistentVolumeClaim": (_CLAIMS, "claimName"),
    "secret": ("secrets", "secretName"),
    "configMap": ("configmaps", "name"),
}

_logger = logging.getLogger(__name__)


async def problems(api: KubeApi, cluster: ClusterSpec) -> list[Problem]:
    found = []
    for kind, name, field in _references(cluster):
        try:
            target = await require(api, kind, name, field)
        except InvalidInputError as error:
            found.append(as_problem(error))
            continue
        if kind == _CLAIMS and target and not is_for_many_nodes(target) and groups_of(cluster):
            text = (
                f"The claim {name} attaches to one node at a time, so a pod that is put on "
                "another node cannot start. Use a ReadWriteMany claim, or a cluster with 0 workers."
            )
            found.append(Problem(text, field))
    return found


def is_for_many_nodes(claim: Json) -> bool:
    return bool({"ReadWriteMany", "ReadOnlyMany"} & set(dig(claim, "spec", "accessModes") or []))


async def require(
    api: KubeApi, kind: str, name: str, field: str, namespace: str | None = None
) -> Json | None:
    """Returns the object, or None if we may not read it."""
    try:
        return await api.get(kind, name, namespace=namespace)
    except NoSuchObjectError:
        raise InvalidInputError(
            f"{field} names {name!r}, which does not exist. `oc get {kind}` lists those that do.",
            field,
        ) from None
    except (UnauthorizedError, NoSuchKindError) as error:
        # If it is missing, the job's reason will say so.
        _logger.debug("%s/%s was not checked: %s", kind, name, error)
        return None


def _references(cluster: ClusterSpec) -> Iterator[tuple[str, str, str]]:
    for field in ("pull_secrets", "env_from_secrets"):
        yield from (("secrets", name, field) for name in getattr(cluster, field))
    if cluster.service_account:
        yield "serviceaccounts", cluster.service_account, "service_account"
    for volume in cluster.volumes:
        for source, (kind, key) in _VOLUME_SOURCES.items():
            if (name := dig(volume, source, key)) and not dig(volume, source, "optional"):
                yield kind, str(name), "volumes"
