"""Reads back the job that a RayJob describes."""

import base64
import json
import logging

import yaml

from rayjob_widgets.backends.kuberay.api.objects import NAME_ANNOTATION, Json, dig
from rayjob_widgets.backends.kuberay.manifest import submitter_pod
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)


def payload_in(rayjob: Json, secret: Json | None) -> Json | None:
    """What our submitter is given: the request, and the packages that travel with it."""
    variables = {
        variable["name"]: variable.get("value") for variable in submitter_pod.variables_in(rayjob)
    }
    public = "".join(variables.get(name) or "" for name in submitter_pod.REQUEST_VARIABLES)
    stored = dig(secret, "data", submitter_pod.REQUEST_KEY)
    with ignoring(ValueError, LookupError, TypeError):
        payload = json.loads(base64.b64decode(stored) if stored else public)
        return {
            "request": dict(payload["request"]),
            "packages": list(payload["packages"]),
            "inline": list(payload.get("inline", ())),
        }
    return None


def request_in(rayjob: Json, secret: Json | None) -> Json:
    """What is sent to Ray. Without its Secret, one of our RayJobs has its secrets masked."""
    if payload := payload_in(rayjob, secret):
        return dict(payload["request"])
    runtime_env = None
    try:
        runtime_env = yaml.safe_load(dig(rayjob, "spec", "runtimeEnvYAML") or "")
    except yaml.YAMLError:
        # The parser's message quotes the line, which may hold a secret.
        _logger.debug("A RayJob's runtimeEnvYAML is not valid YAML")
    name = dig(rayjob, "metadata", "annotations", NAME_ANNOTATION)
    return {
        "entrypoint": dig(rayjob, "spec", "entrypoint") or "",
        "runtime_env": runtime_env if isinstance(runtime_env, dict) else {},
        "metadata": {job_info.NAME_KEY: name} if name else {},
    }
