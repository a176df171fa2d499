"""Finds the jobs that went down with their cluster, which KubeRay would call running for ever."""

import logging
from collections.abc import Hashable

from rayjob_widgets.backends.kuberay.api.kube_api import ConflictError, KubeApi
from rayjob_widgets.backends.kuberay.api.objects import LOST_ANNOTATION, Json, dig
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import is_ours
from rayjob_widgets.backends.kuberay.status import cluster_health
from rayjob_widgets.backends.kuberay.status.rayjob_status import has_retries_left
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import Deployment, JobState, RayState
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)


def is_on_ray(status: JobState) -> bool:
    """Whether the RayJob says that Ray has the job, and that it has not ended."""
    is_active = status.ray_state in {RayState.PENDING, RayState.RUNNING}
    return is_active and status.rayjob.deployment is Deployment.RUNNING


class Losses:
    def __init__(self, api: KubeApi, known: dict[Hashable, str]) -> None:
        self._api, self._known = api, known

    def recall(self, rayjob: Json) -> str | None:
        return self._known.get(_attempt(rayjob))

    def may_be_lost(self, rayjob: Json, status: JobState) -> bool:
        """Whether the job could be lost. Another tool's RayJob may await a cluster to be made."""
        is_underway = status.rayjob.deployment in {Deployment.INITIALIZING, Deployment.RUNNING}
        is_waiting = status.ray_state is None and status.rayjob.existing_cluster and is_ours(rayjob)
        is_open = is_underway and not (status.has_ended or dig(rayjob, "spec", "suspend"))
        return is_open and (is_on_ray(status) or bool(is_waiting))

    async def cause(self, status: JobState, cluster: Json | None) -> str | None:
        if cluster and not is_on_ray(status):
            return None
        name, since = status.cluster or "", status.rayjob.reached_ray_at
        return await cluster_health.loss(self._api, cluster, name, since)

    async def settle(self, rayjob: Json, cause: str) -> Json:
        """End the RayJob if it is ours to end, and return it as it is now.

        If it has changed since it was read, the cluster may have gone for a good reason.
        """
        if is_ours(rayjob) and not has_retries_left(rayjob):
            version = rayjob["metadata"].get("resourceVersion")
            mark = {"resourceVersion": version, "annotations": {LOST_ANNOTATION: cause}}
            with ignoring(RayJobError):  # The next poll tries again.
                try:
                    return await stopping.expire(self._api, rayjob, mark)
                except ConflictError as error:
                    _logger.debug("The RayJob changed before it could be marked as lost: %s", error)
                    return rayjob
        latest = await self._api.get("rayjobs", rayjob["metadata"]["name"])
        if latest.get("status") == rayjob.get("status") and latest["spec"] == rayjob["spec"]:
            self._known[_attempt(rayjob)] = cause
        return rayjob


def _attempt(rayjob: Json) -> Hashable:
    """Identifies an attempt. KubeRay's submitter reruns a forgotten job, with a new start time."""
    state = rayjob.get("status") or {}
    return rayjob["metadata"]["uid"], state.get("jobId"), dig(state, "rayJobInfo", "startTime")
