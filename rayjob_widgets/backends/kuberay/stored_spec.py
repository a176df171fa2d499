"""Reads back the job that a RayJob describes."""

import base64
import json

import yaml

from rayjob_widgets.backends.kuberay import manifest
from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.objects import NAME_NOTE, Json, dig
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.spec.job_spec import JobSpec


async def stored_spec(api: KubeApi, rayjob: Json) -> JobSpec:
    return job_info.spec_of(await stored_request(api, rayjob))


async def stored_request(api: KubeApi, rayjob: Json) -> Json:
    """What was or will be sent to Ray, secrets included."""
    pod = dig(rayjob, "spec", "submitterPodTemplate", "spec")
    if pod and manifest.is_ours(rayjob):
        variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
        order = variables.get(manifest.ORDER_VARIABLE)
        if order is None:
            secret = await api.get("secrets", manifest.secret_name_of(rayjob))
            order = base64.b64decode(secret["data"][manifest.ORDER_KEY])
        return dict(json.loads(order)["request"])
    try:
        runtime_env = yaml.safe_load(dig(rayjob, "spec", "runtimeEnvYAML") or "")
    except yaml.YAMLError:
        raise RayJobError("This RayJob's runtimeEnvYAML is not valid YAML.") from None
    name = dig(rayjob, "metadata", "annotations", NAME_NOTE)
    return {
        "entrypoint": dig(rayjob, "spec", "entrypoint") or "",
        "runtime_env": runtime_env if isinstance(runtime_env, dict) else {},
        "metadata": {job_info.NAME_KEY: name} if name else {},
    }
