"""Names a warm cluster, and builds its RayJob."""

import base64
import hashlib
import io
import json
import re
import shlex
import zipfile
from dataclasses import asdict, replace

import yaml

from rayjob_widgets.backends.kuberay.api.objects import WARM_ANNOTATION, Json
from rayjob_widgets.backends.kuberay.manifest import (
    as_submitted,
    cluster_manifest,
    eviction_hook,
    rayjob_manifest,
)
from rayjob_widgets.backends.ray.job_info import TIME_TO_SAVE
from rayjob_widgets.remote.rayjob_runner.protocol import HELPER_KEY, IDLE_TIMER
from rayjob_widgets.spec.cluster.capacity import node_kinds
from rayjob_widgets.spec.cluster.cluster_spec import (
    WARM_LIMIT_SECONDS,
    ClusterSpec,
    idle_seconds,
    image_of,
)
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.cluster.quota import format_quota, requests_of
from rayjob_widgets.spec.wrappers import RUNNER

FORMAT_VERSION = 1
NAME_LABEL, USER_LABEL = "rayjob-widgets/warm", "rayjob-widgets/user"
# Its RayJobs add a number to this, and KubeRay adds five characters for each RayCluster.
_NAME = re.compile(r"(warm-[0-9a-f]{10})(?:-\d+-[a-z0-9]{5})?")
_TIMER_MODULES = ("__init__", "idle_timer", "dashboard", "faults", "protocol")
_TIMER_VARIABLE = "RAYJOB_WIDGETS_IDLE_TIMER"
_START_TIMER = (
    "import base64, os, sys, tempfile; program = tempfile.NamedTemporaryFile(); "
    f"program.write(base64.b64decode(os.environ['{_TIMER_VARIABLE}'])); program.flush(); "
    "sys.path.insert(0, program.name); "
    "from rayjob_runner.idle_timer import main; main(int(sys.argv[1]))"
)


def user_digest(user: str) -> str:
    return hashlib.sha256(user.encode()).hexdigest()[:16]


def name_for(user: str, placement: Placement) -> str:
    """Equal requests of one user have one name, so that Kubernetes lets only one be created."""
    cluster = placement.cluster
    assert isinstance(cluster, ClusterSpec)
    settings = asdict(
        replace(cluster, image=image_of(cluster), restricted=bool(cluster.restricted))
    )
    given = {name: value for name, value in settings.items() if value}
    text = json.dumps([user, given, placement.queue, placement.priority], sort_keys=True)
    return f"warm-{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def name_in(cluster: str | None) -> str | None:
    """Returns the name of the warm cluster that ``cluster`` is, or is a RayCluster of."""
    return found[1] if (found := _NAME.fullmatch(cluster or "")) else None


def build(user: str, placement: Placement, namespace: str, number: int) -> tuple[Json, Json | None]:
    """Returns the RayJob, and its Secret if the cluster's variables need one."""
    cluster = placement.cluster
    assert isinstance(cluster, ClusterSpec)
    name = name_for(user, placement)
    rayjob = rayjob_manifest.new_rayjob(f"{name}-{number}", namespace, placement)
    metadata = rayjob["metadata"]
    metadata.setdefault("labels", {}).update({NAME_LABEL: name, USER_LABEL: user_digest(user)})
    settings = {
        "idle_seconds": idle_seconds(cluster),
        "size": format_quota(requests_of(cluster)),
        "nodes": node_kinds(cluster),
    }
    metadata["annotations"][WARM_ANNOTATION] = json.dumps({"version": FORMAT_VERSION, **settings})
    cluster_spec = cluster_manifest.ray_cluster_spec(
        cluster, rayjob_manifest.secret_name_of(rayjob)
    )
    # Any of its jobs may have checkpoints. The hook waits only for those that are running.
    any_job = {"runtime_env": {"env_vars": TIME_TO_SAVE}}
    eviction_hook.add(cluster_spec, any_job, has_checkpoints=True)
    rayjob["spec"] = {
        "submissionMode": "HTTPMode",
        "shutdownAfterJobFinishes": True,
        "activeDeadlineSeconds": WARM_LIMIT_SECONDS,
        "rayClusterSpec": cluster_spec,
    }
    set_timer(rayjob, idle_seconds(cluster))
    as_submitted.keep(rayjob, WARM_LIMIT_SECONDS, 0)
    return rayjob, rayjob_manifest.attach_secret(rayjob, cluster_manifest.secret_entries(cluster))


def set_timer(rayjob: Json, seconds: int) -> None:
    """KubeRay uploads nothing, so the timer's modules travel as a zip file in a variable."""
    with zipfile.ZipFile(
        program := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for module in _TIMER_MODULES:
            archive.write(RUNNER / f"{module}.py", f"{RUNNER.name}/{module}.py")
    variables = {_TIMER_VARIABLE: base64.b64encode(program.getvalue()).decode()}
    rayjob["spec"].pop("preRunningDeadlineSeconds", None)
    rayjob["spec"] |= {
        "entrypoint": shlex.join(["python3", "-c", _START_TIMER, str(seconds)]),
        "runtimeEnvYAML": yaml.safe_dump({"env_vars": variables}),
        "metadata": {HELPER_KEY: IDLE_TIMER},
    }


def without_a_second_start() -> Json:
    """Returns changes to a RayJob's spec by which a further cluster ends at once.

    After a preemption or a head's restart, KubeRay would bring back an empty one. From 1.6 it
    gives up before that has started.
    """
    return {"entrypoint": "true", "preRunningDeadlineSeconds": 1}
