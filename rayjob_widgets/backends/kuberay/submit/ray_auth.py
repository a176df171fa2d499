"""Tells a job's own cluster whether to use a token. Ray 2.61 does not start unless it is told."""

import logging
from copy import deepcopy

from packaging.version import Version

from rayjob_widgets.backends.kuberay.api.kube_api import (
    ConflictError,
    KubeApi,
    NoSuchObjectError,
    RefusedObjectError,
)
from rayjob_widgets.backends.kuberay.api.objects import Json, name_of, ray_containers
from rayjob_widgets.model.errors import InvalidInputError, UnauthorizedError

_MODE, _TOKEN = "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"
_FIRST_RAY_WITH_TOKENS = "2.52.0"
_TOKEN_OPTIONS = {"authOptions": {"mode": "token"}}

_logger = logging.getLogger(__name__)


async def choose_mode(api: KubeApi, rayjob: Json) -> None:
    """Have KubeRay make a token for ``rayjob``'s cluster, or else turn tokens off in it.

    KubeRay asks the dashboard for the job's status, so no other token than its own can work.
    """
    cluster = rayjob["spec"].get("rayClusterSpec")
    if not cluster or "authOptions" in cluster:
        return
    given = {
        variable["name"]: variable.get("value")
        for variable in ray_containers(cluster)[0].get("env", [])
    }
    is_demanded = str(given.get(_MODE)).lower() == "token"
    if is_demanded:  # An image that is named by its digest shows no version.
        cluster.setdefault("rayVersion", _FIRST_RAY_WITH_TOKENS)
    elif _MODE in given:
        _set_mode(cluster, given[_MODE] or "disabled")
        return
    obstacle = f"env sets {_TOKEN}" if _TOKEN in given else await _obstacle(api, rayjob)
    if obstacle is None:
        cluster |= deepcopy(_TOKEN_OPTIONS)
    elif is_demanded:
        raise InvalidInputError(
            f"This cluster cannot have a token of KubeRay's, since {obstacle}. "
            f"Leave {_MODE} out of its env.",
            "cluster",
        )
    else:
        _logger.info("The cluster of %s has no token, since %s.", name_of(rayjob), obstacle)
        _set_mode(cluster, "disabled")


async def _obstacle(api: KubeApi, rayjob: Json) -> str | None:
    cluster = rayjob["spec"]["rayClusterSpec"]
    if Version(cluster.get("rayVersion") or "0") < Version(_FIRST_RAY_WITH_TOKENS):
        return f"its image's tag does not name Ray {_FIRST_RAY_WITH_TOKENS} or later"
    try:
        await api.get("secrets", f"{name_of(rayjob)}-probe")
    except UnauthorizedError:
        return "you may not read the Secret that would hold it"
    except NoSuchObjectError:
        pass
    trial = {**rayjob, "spec": {**rayjob["spec"], "rayClusterSpec": cluster | _TOKEN_OPTIONS}}
    try:
        await api.create("rayjobs", trial, is_trial=True)
    except RefusedObjectError as error:
        if "authOptions" in str(error):
            return "this KubeRay is older than 1.5.1"
    except (ConflictError, UnauthorizedError) as error:
        _logger.debug("The RayJob's own dry run will report this: %s", error)
    return None


def _set_mode(cluster: Json, mode: str) -> None:
    """The autoscaler runs in a container of its own, and talks to the head too."""
    containers = ray_containers(cluster)
    if cluster.get("enableInTreeAutoscaling"):
        containers.append(cluster.setdefault("autoscalerOptions", {}))
    for container in containers:
        others = [variable for variable in container.get("env", []) if variable["name"] != _MODE]
        container["env"] = [*others, {"name": _MODE, "value": mode}]
