"""Remembers each RayJob's secrets, to mask them in what its job prints."""

import base64
from collections.abc import Mapping

from rayjob_widgets.backends.kuberay import manifest
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.backends.kuberay.stored_spec import request_in
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.errors import UnauthorizedError

# By uid, and for all clients: one that may not read Secrets has only this.
_known: dict[str, list[str]] = {}


def remember(rayjob: Json, request: Json, secret: Json | None) -> None:
    data: Mapping[str, str] = secret["data"] if secret else {}
    variables = [value for key, value in data.items() if key.startswith("env.")]
    in_cluster = [base64.b64decode(value).decode(errors="replace") for value in variables]
    _known[rayjob["metadata"]["uid"]] = job_info.secrets_of(request) + in_cluster


def recall(uid: str) -> list[str] | None:
    return _known.get(uid)


async def look_up(api: KubeApi, rayjob: Json) -> list[str]:
    uid = rayjob["metadata"]["uid"]
    if uid not in _known:
        try:
            secret = await owned_secret(api, rayjob)
        except (UnauthorizedError, NoSuchObjectError):
            secret = None
        remember(rayjob, request_in(rayjob, secret), secret)
    return _known[uid]


async def owned_secret(api: KubeApi, rayjob: Json) -> Json | None:
    if not manifest.has_secret(rayjob):
        return None
    return await api.get("secrets", manifest.secret_name_of(rayjob))
