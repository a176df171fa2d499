"""Builds the RayJob, and the Secret that it owns, for one submit."""

import base64
import enum
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from rayjob_widgets.backends.kuberay.api.objects import (
    CHECKPOINTS_ANNOTATION,
    CLUSTER_LABEL,
    NAME_ANNOTATION,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    SECRET_ANNOTATION,
    SUBMIT_ANNOTATION,
    Json,
    dig,
    name_of,
)
from rayjob_widgets.backends.kuberay.manifest import (
    as_submitted,
    cluster_hold,
    cluster_manifest,
    eviction_hook,
    submitter_pod,
)
from rayjob_widgets.backends.kuberay.manifest.cluster_manifest import without_empty
from rayjob_widgets.backends.kuberay.manifest.submitter_pod import REQUEST_KEY
from rayjob_widgets.backends.ray.job_info import inputs_of
from rayjob_widgets.backends.ray.job_request import job_request
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote.rayjob_runner.protocol import LINEAGE_KEY
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import command_of, job_secrets, secret_marks
from rayjob_widgets.spec.job_files import Packed
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.job_spec import JobSpec

# How long a new cluster outlasts the kernel that is to upload a large folder.
UPLOAD_DEADLINE_SECONDS = 1800
_MAX_SECRET_BYTES = 1000**2  # Kubernetes allows 1 MiB.
# With no submitter pod, the cluster holds the only copy of the log's end.
_INTERACTIVE_TTL_SECONDS = 30


class FileRoute(enum.Enum):
    """How the job's files reach Ray."""

    WITH_THE_RAYJOB = enum.auto()
    UPLOAD_FIRST = enum.auto()
    UPLOAD_LATER = enum.auto()


@dataclass(frozen=True, repr=False)
class Plan:
    rayjob: Json
    secret: Json | None
    request: Json
    file_route: FileRoute


def rayjob_name(name: str | None, entrypoint: str) -> str:
    job_id = new_job_id(name, entrypoint)
    return job_id if job_id[0].isalpha() else f"job-{job_id}"


def secret_name_of(rayjob: Json) -> str:
    return f"{name_of(rayjob)}-{dig(rayjob, 'metadata', 'annotations', SUBMIT_ANNOTATION)}"


def new_submit_id() -> str:
    return secrets.token_hex(4)


def new_rayjob(name: str, namespace: str, placement: Placement) -> Json:
    """Returns a RayJob that has no spec yet."""
    metadata = without_empty(
        name=name,
        namespace=namespace,
        labels=without_empty(**{QUEUE_LABEL: placement.queue, PRIORITY_LABEL: placement.priority}),
        annotations={SUBMIT_ANNOTATION: new_submit_id()},
    )
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata}


def plan(
    spec: JobSpec, packed: Packed, placement: Placement, namespace: str, existing: Json | None
) -> Plan:
    """``existing`` is the RayCluster that ``placement`` names, if it names one."""
    name = spec.submission_id or rayjob_name(spec.name, command_of(spec))
    rayjob = new_rayjob(kube_names.rayjob(name, "submission_id"), namespace, placement)
    metadata = rayjob["metadata"]
    metadata["annotations"] |= without_empty(**{NAME_ANNOTATION: spec.name})
    secret_name = secret_name_of(rayjob)
    request = job_request(spec, packed.files.runtime_env)
    if spec.checkpoints:
        metadata["annotations"][CHECKPOINTS_ANNOTATION] = str(spec.output_volume or "")
    if is_lasting := bool(spec.checkpoints or spec.output_volume):
        request["metadata"][LINEAGE_KEY] = secret_name  # Ray's id changes with each attempt.
    shown = mask_data(request, job_secrets(spec), secret_marks(spec))
    body = without_empty(
        entrypoint=shown["entrypoint"],
        runtimeEnvYAML=shown["runtime_env"]
        and yaml.safe_dump(shown["runtime_env"], allow_unicode=True),
        activeDeadlineSeconds=placement.deadline_seconds,
    )
    entries: dict[str, bytes] = {}
    if isinstance(placement.cluster, ClusterSpec):
        entries = cluster_manifest.secret_entries(placement.cluster)
        body |= without_empty(
            rayClusterSpec=cluster_manifest.ray_cluster_spec(placement.cluster, secret_name),
            shutdownAfterJobFinishes=True,
            ttlSecondsAfterFinished=placement.ttl_seconds,
            backoffLimit=placement.retries,
        )
        if packed.files.runner:
            eviction_hook.add(
                body["rayClusterSpec"], request, has_checkpoints=bool(spec.checkpoints)
            )
    else:
        body["clusterSelector"] = {CLUSTER_LABEL: placement.cluster}

    # The runner travels in the request, so that a job with no files needs no Secret.
    runner = packed.files.runner and packed.files.runner.package_name
    inline = {
        p.name: base64.b64encode(p.read_bytes()).decode()
        for p in packed.packages
        if p.name == runner
    }
    packages = [package for package in packed.packages if package.name != runner]
    size = len(json.dumps([request, inline])) + sum(map(len, entries.values()))
    if size > _MAX_SECRET_BYTES:
        raise InvalidInputError("The job's settings are over the limit of 1 MB. Use files.", "env")
    size += sum(package.stat().st_size for package in packages)
    if size <= _MAX_SECRET_BYTES and (existing or not inputs_of(request)):
        file_route = FileRoute.WITH_THE_RAYJOB
    else:
        file_route, packages = FileRoute.UPLOAD_FIRST if existing else FileRoute.UPLOAD_LATER, []

    payload = json.dumps(
        {
            "request": request,
            "packages": [package.name for package in packages],
            "inline": inline,
            # At the deadline KubeRay only gives up, and a cluster that stays runs the job on.
            "deadline": placement.deadline_seconds if existing or placement.ttl_seconds else None,
        }
    )
    is_public = json.dumps(shown) == json.dumps(request) and submitter_pod.fits_the_variables(
        payload
    )
    if packages or not is_public:
        entries[REQUEST_KEY] = payload.encode()
        entries |= {f"package-{n}": package.read_bytes() for n, package in enumerate(packages)}
    if file_route is FileRoute.UPLOAD_LATER:
        body |= _interactive_settings(name, placement)
    else:
        body |= submitter_pod.settings(
            existing or {"spec": body["rayClusterSpec"]},
            None if REQUEST_KEY in entries else payload,
            secret_name,
        )
        if is_lasting:
            submitter_pod.name_lineage(body, secret_name)
    secret = attach_secret(rayjob, entries)
    own_ttl = placement.ttl_seconds or 0
    if runner and not existing:  # Its outputs may be too large for the submitter's log.
        body["ttlSecondsAfterFinished"] = max(own_ttl, cluster_hold.GRACE_SECONDS)
    rayjob["spec"] = body
    as_submitted.keep(rayjob, placement.deadline_seconds, own_ttl)
    return Plan(rayjob, secret, request, file_route)


def _interactive_settings(name: str, placement: Placement) -> Json:
    if placement.retries:
        raise InvalidInputError(
            "KubeRay cannot retry a job with inputs, or with files of over 1 MB when compressed, "
            "since they are uploaded from here. Leave out retries: restarts covers a lost node.",
            "retries",
        )
    ttl = placement.ttl_seconds
    return {
        "submissionMode": "InteractiveMode",
        # Without an id the RayJob would stay in Waiting, where no deadline applies.
        "jobId": name,
        "activeDeadlineSeconds": min(
            placement.deadline_seconds or UPLOAD_DEADLINE_SECONDS, UPLOAD_DEADLINE_SECONDS
        ),
        "ttlSecondsAfterFinished": _INTERACTIVE_TTL_SECONDS if ttl is None else ttl,
    }


def attach_secret(rayjob: Json, entries: Mapping[str, bytes]) -> Json | None:
    """Marks ``rayjob`` as having a Secret, and returns that, if there are ``entries``."""
    if not entries:
        return None
    rayjob["metadata"]["annotations"][SECRET_ANNOTATION] = "true"
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": secret_name_of(rayjob),
            "namespace": dig(rayjob, "metadata", "namespace"),
        },
        "immutable": True,
        "data": {key: base64.b64encode(value).decode() for key, value in entries.items()},
    }


def is_ours(rayjob: Json) -> bool:
    return dig(rayjob, "metadata", "annotations", SUBMIT_ANNOTATION) is not None


def has_secret(rayjob: Json) -> bool:
    return dig(rayjob, "metadata", "annotations", SECRET_ANNOTATION) is not None
