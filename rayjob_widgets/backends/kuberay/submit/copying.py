"""Makes a RayJob that runs an earlier one's job again."""

import json

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import (
    CHECKPOINTS_ANNOTATION,
    NAME_ANNOTATION,
    QUEUE_LABEL,
    SECRET_ANNOTATION,
    SUBMIT_ANNOTATION,
    WARM_ANNOTATION,
    Json,
    annotation,
    dig,
    name_of,
    newest,
)
from rayjob_widgets.backends.kuberay.manifest import as_submitted, rayjob_manifest
from rayjob_widgets.backends.kuberay.manifest.job_secrets import owned_secret
from rayjob_widgets.backends.kuberay.queues.workloads import list_workloads
from rayjob_widgets.model.errors import RayJobError, UploadGoneError
from rayjob_widgets.tracing import ignoring

_KEPT_ANNOTATIONS = (NAME_ANNOTATION, SECRET_ANNOTATION, CHECKPOINTS_ANNOTATION, WARM_ANNOTATION)


async def copy_of(
    api: KubeApi, original: Json, name: str | None = None
) -> tuple[Json, Json | None]:
    """A RayJob and a Secret that run the same job again, under new names."""
    if original["spec"].get("submissionMode") == "InteractiveMode":
        raise UploadGoneError(
            "This job's files were uploaded to its own cluster. Submit it again from its folder."
        )
    rayjob = {key: original[key] for key in ("apiVersion", "kind")}
    rayjob["metadata"] = _metadata(original) | ({"name": name} if name else {})
    spec = {key: v for key, v in original["spec"].items() if key not in {"jobId", "suspend"}}
    old_secret, new_secret = map(rayjob_manifest.secret_name_of, (original, rayjob))
    rayjob["spec"] = spec = json.loads(json.dumps(spec).replace(old_secret, new_secret))
    workload = await _workload(api, original)
    as_submitted.restore(spec, original, workload, is_ours=rayjob_manifest.is_ours(original))
    as_submitted.keep(rayjob, spec.get("activeDeadlineSeconds"), as_submitted.ttl_of(original))
    if spec.get("submissionMode", "K8sJobMode") == "K8sJobMode" and rayjob_manifest.is_ours(
        original
    ):
        spec.setdefault("submitterConfig", {"backoffLimit": 0})
    secret = await owned_secret(api, original)
    return rayjob, secret and {**secret, "metadata": {"name": new_secret}}


def _metadata(original: Json) -> Json:
    name = name_of(original)
    stem = name.rpartition("-")[0] if rayjob_manifest.is_ours(original) else name
    shown_name = annotation(original, NAME_ANNOTATION)
    labels = dict(dig(original, "metadata", "labels") or {})
    if dig(original, "spec", "clusterSelector"):
        labels.pop(QUEUE_LABEL, None)  # Kueue's webhook added it.
    kept = {key: annotation(original, key) for key in _KEPT_ANNOTATIONS}
    return {
        "name": rayjob_manifest.rayjob_name(
            shown_name or stem, original["spec"].get("entrypoint", "")
        ),
        "labels": labels,
        "annotations": {
            **{key: text for key, text in kept.items() if text is not None},
            SUBMIT_ANNOTATION: rayjob_manifest.new_submit_id(),
        },
    }


async def _workload(api: KubeApi, original: Json) -> Json | None:
    if dig(original, "metadata", "labels", QUEUE_LABEL) and not as_submitted.is_kept(original):
        with ignoring(RayJobError):
            return newest(await list_workloads(api, original["metadata"]["uid"]))
    return None
