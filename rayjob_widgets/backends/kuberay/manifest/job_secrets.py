"""Finds each RayJob's secrets, to mask them in what its job prints."""

import base64
import json
import logging
from collections.abc import Mapping

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json
from rayjob_widgets.backends.kuberay.manifest import rayjob_manifest
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.model.errors import UnauthorizedError
from rayjob_widgets.secrets.detection import secrets_in
from rayjob_widgets.secrets.masking import MASK

_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 10


class JobSecrets:
    def __init__(self, api: KubeApi, known: dict[str, list[str]]) -> None:
        self._api = api
        self._known = known
        # With which token, and when, each job's Secret could not be read.
        self._refusals: dict[str, tuple[str | None, float]] = {}

    def remember(self, rayjob: Json, request: Json, secret: Json | None) -> None:
        data: Mapping[str, str] = secret["data"] if secret else {}
        variables = {
            key.removeprefix("env."): base64.b64decode(value).decode(errors="replace")
            for key, value in data.items()
            if key.startswith("env.")
        }
        in_cluster = secrets_in(variables, job_info.secret_marks_of(request))
        self._known[rayjob["metadata"]["uid"]] = job_info.secrets_of(request) + in_cluster

    def recall(self, uid: str) -> list[str] | None:
        return self._known.get(uid)

    def is_worth_asking(self, uid: str) -> bool:
        token, refused_at = self._refusals.get(uid, (None, -float("inf")))
        may_succeed = token != self._api.login.token or loop_time() > refused_at + _RETRY_SECONDS
        return uid not in self._known and may_succeed

    async def look_up(self, rayjob: Json) -> None:
        if not self.is_worth_asking(uid := rayjob["metadata"]["uid"]):
            return
        try:
            secret = await owned_secret(self._api, rayjob)
        except (UnauthorizedError, NoSuchObjectError) as error:
            _logger.debug("The job's Secret was not read: %s", error)
            if _hides_values(rayjob):
                self._refusals[uid] = self._api.login.token, loop_time()
                return
            secret = None
        self.remember(rayjob, request_in(rayjob, secret), secret)


async def owned_secret(api: KubeApi, rayjob: Json) -> Json | None:
    if not rayjob_manifest.has_secret(rayjob):
        return None
    return await api.get("secrets", rayjob_manifest.secret_name_of(rayjob))


def _hides_values(rayjob: Json) -> bool:
    """Whether the RayJob has values that only its Secret holds, which may have only files."""
    text = json.dumps(rayjob["spec"], ensure_ascii=False)
    return MASK in text or '"key": "env.' in text
