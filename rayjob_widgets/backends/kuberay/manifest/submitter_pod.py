"""The pod that runs ``remote/submitter.py`` for a RayJob."""

import re
from copy import deepcopy
from datetime import datetime
from importlib.resources import files

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, dig, name_of
from rayjob_widgets.backends.kuberay.manifest.cluster_manifest import without_empty

SUBMITTER = "ray-job-submitter"
REQUEST_VARIABLES, REQUEST_KEY = ("RAYJOB_ORDER", "RAYJOB_ORDER_REST"), "order.json"
_CREATED_VARIABLE = "RAYJOB_CREATED_AT"
_FILES_PATH = "/etc/rayjob-widgets"
_TERMINATION_LOG = "/dev/termination-log"
# Linux starts no program with a variable of 128 KiB. The runner alone takes most of that.
_MAX_VARIABLE_BYTES, _MAX_PUBLIC_BYTES = 120 * 1024, 150 * 1024
_MAX_SECRET_NAME = 50
_PROTOCOL_IMPORT = re.compile(r"from \.rayjob_runner\.protocol import \([^)]*\)")
# Where KubeRay mounts a token for a cluster that lets Kubernetes check who is asking.
_TOKEN_FOLDER = "/var/run/secrets/ray.io/serviceaccount"
# The submitter copies these settings, which let the head run in this namespace.
_FROM_THE_HEAD = (
    "imagePullSecrets",
    "nodeSelector",
    "securityContext",
    "serviceAccountName",
    "tolerations",
)
# The parts of a security context that only take rights away.
_RESTRICTIONS = {"runAsNonRoot", "readOnlyRootFilesystem", "allowPrivilegeEscalation"}


def settings(cluster: Json, public_payload: str | None, secret_name: str) -> Json:
    """Returns a RayJob's submitter fields. With no ``public_payload``, the Secret has it."""
    head = deepcopy(cluster["spec"]["headGroupSpec"]["template"]["spec"])
    container = without_empty(
        name=SUBMITTER,
        image=head["containers"][0]["image"],
        command=["python", "-c", script()],
        env=_variables(cluster, public_payload),
        resources={
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "500m", "memory": "256Mi"},
        },
        securityContext=head["containers"][0].get("securityContext"),
        volumeMounts=not public_payload and [{"name": "files", "mountPath": _FILES_PATH}],
    )
    pod = without_empty(
        restartPolicy="Never",
        containers=[container],
        volumes=not public_payload and [{"name": "files", "secret": {"secretName": secret_name}}],
        **{key: head.get(key) for key in _FROM_THE_HEAD},
    )
    metadata = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}
    return {
        "submitterPodTemplate": {"metadata": metadata, "spec": pod},
        # A second pod could not tell a job that was never submitted from one that a restarted
        # head has forgotten, and would run it again.
        "submitterConfig": {"backoffLimit": 0},
    }


def script() -> str:
    """The submitter as one text, with no ``$(NAME)`` for Kubernetes to expand."""
    remote = files("rayjob_widgets.remote")
    protocol = (remote / "rayjob_runner" / "protocol.py").read_text("utf-8")
    before, after = _PROTOCOL_IMPORT.split((remote / "submitter.py").read_text("utf-8"))
    return before + protocol.replace("$", r"\x24") + after  # It has one only inside a string.


def fits_the_variables(payload: str) -> bool:
    return len(_escaped(payload).encode()) <= _MAX_PUBLIC_BYTES


def _escaped(payload: str) -> str:
    """The same JSON, with no ``$(NAME)`` for Kubernetes to expand."""
    return payload.replace("$", r"\u0024")


async def fit_security(api: KubeApi, rayjob: Json) -> None:
    """On OpenShift, leave the submitter's user and privileges to the platform.

    KubeRay's account makes the head pod, and may give it a fixed user. The submitter's pod is
    judged by its own account, which may not. Elsewhere, ``runAsNonRoot`` can need that user.
    """
    pod = dig(rayjob, "spec", "submitterPodTemplate", "spec") or {}
    holders = [
        holder for holder in (pod, *pod.get("containers", [])) if holder.get("securityContext")
    ]
    fitted = [_only_restrictions(holder["securityContext"]) for holder in holders]
    if fitted != [holder["securityContext"] for holder in holders] and await api.is_openshift():
        for holder, context in zip(holders, fitted, strict=True):
            holder["securityContext"] = context


def _only_restrictions(context: Json) -> Json:
    kept = {key: context[key] for key in context.keys() & _RESTRICTIONS}
    if kept.get("allowPrivilegeEscalation"):
        del kept["allowPrivilegeEscalation"]
    if dropped := dig(context, "capabilities", "drop"):
        kept["capabilities"] = {"drop": dropped}
    if dig(context, "seccompProfile", "type") == "RuntimeDefault":
        kept["seccompProfile"] = context["seccompProfile"]
    return kept


def variables_in(rayjob: Json) -> list[Json]:
    return dig(rayjob, "spec", "submitterPodTemplate", "spec", "containers", 0, "env") or []


def name_lineage(rayjob_spec: Json, secret_name: str) -> None:
    """A copy of the RayJob gets a new name here, by which it starts with no checkpoints."""
    variables_in({"spec": rayjob_spec}).append({"name": "RAYJOB_LINEAGE", "value": secret_name})


def stamp(rayjob: Json, now: datetime) -> None:
    """On an existing cluster a deadline counts from now, however late the pod starts."""
    variables = variables_in(rayjob)
    if variables and rayjob["spec"].keys() >= {"clusterSelector", "activeDeadlineSeconds"}:
        variables[:] = [variable for variable in variables if variable["name"] != _CREATED_VARIABLE]
        variables.append({"name": _CREATED_VARIABLE, "value": str(now.timestamp())})


def is_stamped(rayjob: Json) -> bool:
    return any(variable["name"] == _CREATED_VARIABLE for variable in variables_in(rayjob))


def takes_kubernetes_tokens(cluster: Json) -> bool:
    return bool(dig(cluster, "spec", "authOptions", "enableK8sTokenAuth"))


def ray_token_secret(cluster: Json) -> str | None:
    """The name of the Secret with a RayCluster's token, if it has one."""
    if dig(cluster, "spec", "authOptions", "mode") != "token" or takes_kubernetes_tokens(cluster):
        return None
    return dig(cluster, "spec", "authOptions", "secretName") or _shortened(name_of(cluster))


def _shortened(name: str) -> str:
    """KubeRay keeps the end of a long name, and makes that begin with a letter."""
    name = name[-_MAX_SECRET_NAME:]
    return name if name[0].isalpha() else f"r{name[1:]}"


def _variables(cluster: Json, public_payload: str | None) -> list[Json]:
    env: list[Json] = [{"name": "RAYJOB_LAST_WORDS", "value": _TERMINATION_LOG}]
    if public_payload:
        text = _escaped(public_payload)
        parts = text[:_MAX_VARIABLE_BYTES], text[_MAX_VARIABLE_BYTES:]
        pairs = zip(REQUEST_VARIABLES, parts, strict=True)
        env += [{"name": name, "value": part} for name, part in pairs if part]
    else:
        env.append({"name": "RAYJOB_FILES", "value": _FILES_PATH})
    if takes_kubernetes_tokens(cluster):
        env.append({"name": "RAYJOB_TOKEN_FOLDER", "value": _TOKEN_FOLDER})
    elif token_secret := ray_token_secret(cluster):
        source = {"secretKeyRef": {"name": token_secret, "key": "auth_token"}}
        env.append({"name": "RAY_AUTH_TOKEN", "valueFrom": source})
    return env
