"""Turns a ``ClusterSpec`` into a RayJob's ``rayClusterSpec``."""

import json
import re
import shlex
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from rayjob_widgets.backends.kuberay.api.objects import Json
from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.secrets.detection import holds_secret
from rayjob_widgets.spec.cluster.cluster_spec import (
    MAIN_GROUP,
    Amount,
    ClusterSpec,
    groups_of,
    image_of,
    ray_resources,
    request_and_limit,
    worker_bounds,
)

_USAGE_STATS = "RAY_USAGE_STATS_ENABLED"
_HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265, "client": 10001}
_RESTRICTED_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# OpenShift AI keeps a site's certificates here. Its users know them by these names and paths.
_CA_CONFIG_MAP = "odh-trusted-ca-bundle"
_CA_VOLUMES = {
    "odh-trusted-ca-cert": ("ca-bundle.crt", "odh-trusted-ca-bundle.crt"),
    "odh-ca-cert": ("odh-ca-bundle.crt", "odh-ca-bundle.crt"),
}
_CA_FOLDERS = ("/etc/pki/tls/certs", "/etc/ssl/certs")


def ray_cluster_spec(cluster: ClusterSpec, secret_name: str) -> Json:
    """Secret variables are read from ``secret_name``, which must hold ``secret_entries``."""
    head = _pod(_head_of(cluster), "ray-head", _variables(cluster, MAIN_GROUP, secret_name))
    head["spec"]["containers"][0]["ports"] = [
        {"name": name, "containerPort": port} for name, port in _HEAD_PORTS.items()
    ]
    groups = [_group(name, group, secret_name) for name, group in groups_of(cluster).items()]
    autoscales = any(group["minReplicas"] != group["maxReplicas"] for group in groups)
    version = re.search(r":(\d+\.\d+\.\d+)(?:[-@]|$)", image_of(cluster))
    return without_empty(
        rayVersion=version and version[1],
        enableInTreeAutoscaling=autoscales,
        autoscalerOptions=autoscales and _security(cluster, _RESTRICTED_CONTAINER),
        headGroupSpec={
            "rayStartParams": {"dashboard-host": "0.0.0.0", **_start_parameters(_head_of(cluster))},
            "template": head,
        },
        workerGroupSpecs=groups,
    )


def secret_entries(cluster: ClusterSpec) -> dict[str, bytes]:
    return {
        _secret_key(group_name, name): value.encode()
        for group_name, group in {MAIN_GROUP: cluster, **groups_of(cluster)}.items()
        for name, value in group.env.items()
        if holds_secret(name, value)
    }


def without_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _head_of(cluster: ClusterSpec) -> ClusterSpec:
    """Returns a cluster whose workers have the settings of this one's head."""
    names = ("cpu", "memory", "accelerators", "tolerations", "node_selector")
    own = {name: getattr(cluster, f"head_{name}") for name in names}
    return replace(cluster, workers=1, min_workers=None, max_workers=None, **own)


def _group(name: str, group: ClusterSpec, secret_name: str) -> Json:
    least, most = worker_bounds(group)
    return {
        "groupName": name,
        "replicas": group.workers,
        "minReplicas": least,
        "maxReplicas": most,
        "rayStartParams": _start_parameters(group),
        "template": _pod(group, "ray-worker", _variables(group, name, secret_name)),
    }


def _pod(group: ClusterSpec, name: str, variables: list[Json]) -> Json:
    volumes, mounts = _storage(group)
    container = without_empty(
        name=name,
        image=image_of(group),
        resources=_resources(group.cpu, group.memory, group.accelerators),
        env=variables,
        envFrom=[{"secretRef": {"name": secret}} for secret in group.env_from_secrets],
        volumeMounts=mounts,
        **_security(group, _RESTRICTED_CONTAINER),
    )
    return without_empty(
        metadata=without_empty(labels=group.labels, annotations=group.annotations),
        spec=without_empty(
            containers=[container],
            tolerations=list(group.tolerations),
            nodeSelector=dict(group.node_selector),
            volumes=volumes,
            imagePullSecrets=[{"name": secret} for secret in group.pull_secrets],
            serviceAccountName=group.service_account,
            **_security(group, _RESTRICTED_POD),
        ),
    )


def _security(cluster: ClusterSpec, context: Mapping[str, object]) -> Json:
    return {"securityContext": deepcopy(context)} if cluster.restricted else {}


def _storage(cluster: ClusterSpec) -> tuple[list[Json], list[Json]]:
    """The user's volumes and mounts, and the site's certificates where those leave room."""
    volumes, mounts = list(cluster.volumes), list(cluster.volume_mounts)
    names = {volume.get("name") for volume in volumes}
    paths = {str(mount.get("mountPath")).rstrip("/") for mount in mounts}
    for name, (key, file) in _CA_VOLUMES.items():
        free = [folder for folder in _CA_FOLDERS if not paths & {folder, f"{folder}/{file}"}]
        if free and name not in names:
            items = [{"key": key, "path": file}]
            source = {"name": _CA_CONFIG_MAP, "items": items, "optional": True}
            volumes.append({"name": name, "configMap": source})
            mounts += [{"name": name, "mountPath": f"{at}/{file}", "subPath": file} for at in free]
    return volumes, mounts


def _variables(group: ClusterSpec, group_name: str, secret_name: str) -> list[Json]:
    variables: list[Json] = []
    for name, value in {**group.env, _USAGE_STATS: group.env.get(_USAGE_STATS, "0")}.items():
        if holds_secret(name, value):
            source = {"secretKeyRef": {"name": secret_name, "key": _secret_key(group_name, name)}}
            variables.append({"name": name, "valueFrom": source})
        else:  # Kubernetes expands $(NAME).
            variables.append({"name": name, "value": value.replace("$", "$$")})
    return variables


def _secret_key(group_name: str, variable: str) -> str:
    return f"env.{variable}" if group_name == MAIN_GROUP else f"env.{group_name}.{variable}"


def _resources(cpu: Amount | None, memory: Amount | None, accelerators: Mapping[str, int]) -> Json:
    counts = {name: str(count) for name, count in accelerators.items() if count}
    amounts = zip(request_and_limit(cpu), request_and_limit(memory), strict=True)
    return {
        bound: {"cpu": _cores(cores), "memory": format_quantity(int(size)), **counts}
        for bound, (cores, size) in zip(["requests", "limits"], amounts, strict=True)
    }


def _cores(cores: float) -> str:
    return str(int(cores)) if cores.is_integer() else f"{max(round(cores * 1000), 1)}m"


def _start_parameters(group: ClusterSpec) -> dict[str, str]:
    resources = ray_resources(group, group.accelerators)
    parameters = {"num-gpus": str(resources.pop("GPU"))} if "GPU" in resources else {}
    if resources:
        parameters["resources"] = shlex.quote(json.dumps(resources))  # A shell reads these.
    return parameters
