"""Creates a RayJob with its Secret: exactly one of each, or nothing."""

import asyncio
import json
import logging
from contextlib import suppress
from functools import partial

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.kuberay import manifest
from rayjob_widgets.backends.kuberay.api import ConflictError, KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.job_secrets import owned_secret
from rayjob_widgets.backends.kuberay.objects import (
    NAME_ANNOTATION,
    SECRET_ANNOTATION,
    SUBMIT_ANNOTATION,
    Json,
    dig,
    name_of,
)
from rayjob_widgets.errors import (
    DuplicateJobError,
    RayJobError,
    UploadGoneError,
)

_ADMISSION_MARKS = {
    f"kueue.x-k8s.io/{name}"
    for name in ("workload", "podset", "tas", "local-queue-name", "cluster-queue-name")
}

_logger = logging.getLogger(__name__)


async def try_out(api: KubeApi, rayjob: Json, secret: Json | None) -> None:
    """Have the API server check rights, quotas and fields, and create nothing."""
    try:
        await api.create("rayjobs", rayjob, is_trial=True)
    except ConflictError:
        raise _duplicate(api, rayjob) from None
    if secret:
        await api.create("secrets", secret, is_trial=True)


async def create(api: KubeApi, rayjob: Json, secret: Json | None, progress: Progress) -> Json:
    progress("Creating the RayJob…")
    try:
        created = await retry(partial(_create_rayjob, api, rayjob), progress, "Kubernetes")
        if secret:
            owner = {key: created[key] for key in ("apiVersion", "kind")}
            owner |= {key: created["metadata"][key] for key in ("name", "uid")}
            owned = {**secret, "metadata": {**secret["metadata"], "ownerReferences": [owner]}}
            with suppress(ConflictError):  # Its name is random, so an earlier try made it.
                await retry(partial(api.create, "secrets", owned), progress, "Kubernetes")
    except BaseException:
        await asyncio.shield(withdraw(api, rayjob))
        raise
    return created


async def withdraw(api: KubeApi, rayjob: Json) -> None:
    """Delete the RayJob if this submit made it. Its Secret goes with it."""
    try:
        if found := await _ours(api, rayjob):
            await api.delete("rayjobs", name_of(found), found["metadata"]["uid"])
    except NoSuchObjectError:
        pass
    except RayJobError as error:
        name = name_of(rayjob)
        _logger.warning(
            "The RayJob %s may be left: run `oc delete rayjob %s`. %s", name, name, error
        )


async def copy_of(api: KubeApi, original: Json) -> tuple[Json, Json | None]:
    """A RayJob and a Secret that run the same job again, under new names."""
    spec, metadata = original["spec"], original["metadata"]
    if spec.get("submissionMode") == "InteractiveMode":
        raise UploadGoneError(
            "This job's files were uploaded to its own cluster. Submit it again from its folder."
        )
    shown_name = dig(metadata, "annotations", NAME_ANNOTATION)
    stem = name_of(original).rpartition("-")[0] if manifest.is_ours(original) else name_of(original)
    annotations = {
        key: text
        for key in (NAME_ANNOTATION, SECRET_ANNOTATION)
        if (text := dig(metadata, "annotations", key))
    }
    annotations[SUBMIT_ANNOTATION] = manifest.new_submit_id()
    rayjob = {key: original[key] for key in ("apiVersion", "kind")}
    rayjob["metadata"] = {
        "name": manifest.rayjob_name(shown_name or stem, spec.get("entrypoint", "")),
        "labels": metadata.get("labels") or {},
        "annotations": annotations,
    }
    text = json.dumps({key: v for key, v in spec.items() if key not in {"jobId", "suspend"}})
    old_secret, new_secret = map(manifest.secret_name_of, (original, rayjob))
    rayjob["spec"] = json.loads(text.replace(old_secret, new_secret))
    _undo_admission(rayjob["spec"], is_ours=manifest.is_ours(original))
    secret = await owned_secret(api, original)
    return rayjob, secret and {**secret, "metadata": {"name": new_secret}}


def _undo_admission(spec: Json, *, is_ours: bool) -> None:
    """Kueue marks the pods of a job that it admits, and never starts a copy with those marks."""
    cluster = spec.get("rayClusterSpec") or {}
    groups = [cluster.get("headGroupSpec"), *cluster.get("workerGroupSpecs", [])]
    templates = [spec.get("submitterPodTemplate"), *(dig(group, "template") for group in groups)]
    for template in filter(None, templates):
        for part in ("labels", "annotations"):
            marks = dig(template, "metadata", part) or {}
            for key in _ADMISSION_MARKS & marks.keys():
                del marks[key]
        pod = template.get("spec") or {}
        if gates := pod.get("schedulingGates"):
            pod["schedulingGates"] = [
                gate for gate in gates if not gate["name"].startswith("kueue.")
            ]
        if is_ours:  # We set none, so it is that of the flavor that Kueue chose.
            pod.pop("nodeSelector", None)


async def _create_rayjob(api: KubeApi, rayjob: Json) -> Json:
    try:
        return await api.create("rayjobs", rayjob)
    except ConflictError:
        # An earlier try of ours may have arrived, with its answer lost.
        if found := await _ours(api, rayjob):
            return found
        raise _duplicate(api, rayjob) from None


async def _ours(api: KubeApi, rayjob: Json) -> Json | None:
    found = await api.get("rayjobs", name_of(rayjob))
    return found if manifest.secret_name_of(found) == manifest.secret_name_of(rayjob) else None


def _duplicate(api: KubeApi, rayjob: Json) -> DuplicateJobError:
    return DuplicateJobError(
        f"The namespace {api.namespace} already has a RayJob {name_of(rayjob)!r}. "
        "Delete it, or choose another name."
    )
