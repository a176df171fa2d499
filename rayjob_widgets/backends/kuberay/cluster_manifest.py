"""Turns a ``ClusterSpec`` into a RayJob's ``rayClusterSpec``."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.spec.cluster_spec import (
    Amount,
    ClusterSpec,
    image_of,
    ray_resources,
    request_and_limit,
)
from rayjob_widgets.spec.masking import holds_secret

_HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265, "client": 10001}


def ray_cluster_spec(cluster: ClusterSpec, secret_name: str) -> Json:
    """Secret variables are read from ``secret_name``, which must hold ``secret_entries``."""
    head = _pod(
        cluster,
        "ray-head",
        _resources(cluster.head_cpu, cluster.head_memory, cluster.head_accelerators),
        cluster.head_tolerations,
        secret_name,
    )
    head["spec"]["containers"][0]["ports"] = [
        {"name": name, "containerPort": port} for name, port in _HEAD_PORTS.items()
    ]
    worker_resources = _resources(cluster.cpu, cluster.memory, cluster.accelerators)
    workers = {
        "groupName": "workers",
        **dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], cluster.workers),
        "rayStartParams": _start_parameters(cluster, cluster.accelerators),
        "template": _pod(cluster, "ray-worker", worker_resources, cluster.tolerations, secret_name),
    }
    version = re.search(r":(\d+\.\d+\.\d+)(?:-|$)", image_of(cluster))
    head_parameters = _start_parameters(cluster, cluster.head_accelerators)
    return without_empty(
        rayVersion=version and version[1],
        headGroupSpec={
            "rayStartParams": {"dashboard-host": "0.0.0.0", **head_parameters},
            "template": head,
        },
        workerGroupSpecs=[workers] if cluster.workers else None,
    )


def secret_entries(cluster: ClusterSpec) -> dict[str, bytes]:
    return {
        f"env.{name}": value.encode()
        for name, value in cluster.env.items()
        if holds_secret(name, value)
    }


def without_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _pod(
    cluster: ClusterSpec, name: str, resources: Json, tolerations: Sequence[Json], secret_name: str
) -> Json:
    container = without_empty(
        name=name,
        image=image_of(cluster),
        resources=resources,
        env=[_variable(key, value, secret_name) for key, value in cluster.env.items()],
        envFrom=[{"secretRef": {"name": secret}} for secret in cluster.env_from_secrets],
        volumeMounts=list(cluster.volume_mounts),
    )
    return without_empty(
        metadata=without_empty(labels=cluster.labels, annotations=cluster.annotations),
        spec=without_empty(
            containers=[container],
            tolerations=list(tolerations),
            volumes=list(cluster.volumes),
            imagePullSecrets=[{"name": secret} for secret in cluster.pull_secrets],
        ),
    )


def _variable(name: str, value: str, secret_name: str) -> Json:
    if holds_secret(name, value):
        source = {"secretKeyRef": {"name": secret_name, "key": f"env.{name}"}}
        return {"name": name, "valueFrom": source}
    return {"name": name, "value": value.replace("$", "$$")}  # Kubernetes expands $(NAME).


def _resources(cpu: Amount, memory: Amount, accelerators: Mapping[str, int]) -> Json:
    counts = {name: str(count) for name, count in accelerators.items() if count}
    amounts = zip(request_and_limit(cpu), request_and_limit(memory), strict=True)
    return {
        bound: {"cpu": _cores(cores), "memory": format_quantity(int(size)), **counts}
        for bound, (cores, size) in zip(["requests", "limits"], amounts, strict=True)
    }


def _cores(cores: float) -> str:
    return str(int(cores)) if cores.is_integer() else f"{max(round(cores * 1000), 1)}m"


def _start_parameters(cluster: ClusterSpec, accelerators: Mapping[str, int]) -> dict[str, str]:
    resources = ray_resources(cluster, accelerators)
    parameters = {"num-gpus": str(resources.pop("GPU"))} if "GPU" in resources else {}
    if resources:
        parameters["resources"] = shlex.quote(json.dumps(resources))  # A shell reads these.
    return parameters
