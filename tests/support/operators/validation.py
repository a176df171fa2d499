"""What KubeRay checks after the API server has accepted a RayJob."""

import re

from packaging.version import Version


def objection(rayjob):
    spec = rayjob["spec"]
    is_selected, shuts_down = "clusterSelector" in spec, spec.get("shutdownAfterJobFinishes")
    is_interactive = spec.get("submissionMode") == "InteractiveMode"
    cluster = spec.get("rayClusterSpec", {})
    faults = {
        "RayJob name should be a valid DNS1035 label of no more than 47 characters": (
            not re.fullmatch(r"[a-z]([-a-z0-9]{0,45}[a-z0-9])?", rayjob["metadata"]["name"])
        ),
        "a RayJob with shutdownAfterJobFinishes set to false is not allowed to be suspended": (
            spec.get("suspend") and not shuts_down
        ),
        "the ClusterSelector mode doesn't support the suspend operation": (
            spec.get("suspend") and is_selected
        ),
        "one of RayClusterSpec or ClusterSelector must be set": not (cluster or is_selected),
        "a RayJob with shutdownAfterJobFinishes set to false cannot have TTLSecondsAfterFinished": (
            spec.get("ttlSecondsAfterFinished") and not shuts_down
        ),
        "BackoffLimit is incompatible with InteractiveMode or a ClusterSelector": (
            spec.get("backoffLimit") and (is_interactive or is_selected)
        ),
        "activeDeadlineSeconds must be a positive integer": spec.get("activeDeadlineSeconds", 1)
        < 1,
        "authOptions.mode is 'token' but minimum Ray version is 2.52.0": (
            cluster.get("authOptions", {}).get("mode") == "token"
            and Version(cluster.get("rayVersion", "0")) < Version("2.52.0")
        ),
        "K8s token auth is not supported for RayJob": (
            cluster.get("authOptions", {}).get("enableK8sTokenAuth")
        ),
    }
    return next((message for message, applies in faults.items() if applies), None)
