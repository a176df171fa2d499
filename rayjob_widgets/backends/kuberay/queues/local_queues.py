"""A namespace's queues, and the one that a job goes to."""

import logging

from rayjob_widgets.backends.kuberay.api.kube_api import (
    KubeApi,
    NoSuchKindError,
    RefusedObjectError,
)
from rayjob_widgets.backends.kuberay.api.objects import QUEUE_LABEL, Json, annotation, dig, name_of
from rayjob_widgets.backends.kuberay.manifest.cluster_manifest import ray_cluster_spec
from rayjob_widgets.model.errors import InvalidInputError, SignInExpiredError, UnauthorizedError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Queues
from rayjob_widgets.tracing import ignoring

ASK_FOR_THE_ROLE = "Ask an administrator for the role kueue-batch-user-role in this namespace."
_KUEUES_DEFAULT = "default"

_logger = logging.getLogger(__name__)


async def list_queues(api: KubeApi) -> Queues:
    try:
        queues = await api.list("localqueues")
    except NoSuchKindError:
        return Queues([], note="Kueue is not installed.")
    except SignInExpiredError:
        raise
    except UnauthorizedError:
        default = await _queue_from_a_dry_run(api)
        note = f"You may not list this namespace's queues. {ASK_FOR_THE_ROLE}"
        return Queues(None, default, note, is_required=default is not None)
    names = [name_of(queue) for queue in queues]
    marked = [
        name_of(queue)
        for queue in queues
        if annotation(queue, "kueue.x-k8s.io/default-queue") == "true"
    ]
    is_required = _KUEUES_DEFAULT in names
    default = next(iter(marked), _KUEUES_DEFAULT if is_required else None)
    note = "" if names else "This namespace has no queues."
    return Queues(names, default, note, is_required=is_required)


async def choose_queue(api: KubeApi, wanted: str | None) -> str:
    """Returns the queue that the job will be in, or "" for none."""
    queues = await list_queues(api)
    if wanted == "" and queues.is_required:
        _logger.warning(
            "Kueue puts every job of %s in a queue, so this is in default.", api.namespace
        )
        return _KUEUES_DEFAULT
    if wanted is None and queues.names is None and not queues.default:
        _logger.warning("The job is not queued; name a queue if it must be. %s", queues.note)
    if wanted and queues.names is not None and wanted not in queues.names:
        choice = queues.note or f"Choose one of: {', '.join(queues.names)}."
        raise InvalidInputError(f"There is no queue {wanted!r}. {choice}", "queue")
    return (queues.default or "") if wanted is None else wanted


async def require_profiles_queue(api: KubeApi, queue: str) -> None:
    if (names := (await list_queues(api)).names) is not None and queue not in names:
        raise InvalidInputError(
            f"This profile names the queue {queue!r}, which {api.namespace} does not have. "
            "Choose a queue or another profile, or ask an administrator for that queue.",
            "profile",
        )


async def with_other_quota(api: KubeApi, queue: str) -> list[str]:
    """Returns the queues that draw on another ClusterQueue than ``queue`` does."""
    with ignoring(UnauthorizedError, NoSuchKindError):
        sources = {
            name_of(q): dig(q, "spec", "clusterQueue") for q in await api.list("localqueues")
        }
        return [name for name, source in sources.items() if source != sources.get(queue)]
    return []


async def _queue_from_a_dry_run(api: KubeApi) -> str | None:
    """Kueue's webhook labels a RayJob with its queue."""
    cluster = ClusterSpec(image="example.com/ray", workers=0)
    probe: Json = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"generateName": "probe-"},
        "spec": {"shutdownAfterJobFinishes": True, "rayClusterSpec": ray_cluster_spec(cluster, "")},
    }
    with ignoring(RefusedObjectError):
        created = await api.create("rayjobs", probe, is_trial=True)
        queue: str | None = dig(created, "metadata", "labels", QUEUE_LABEL)
        return queue
    return None
