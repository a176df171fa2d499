"""The dashboard of the cluster that this runs on."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import quote

from ray.exceptions import RayError
from ray.job_submission import JobSubmissionClient

from ..rayjob_runner.faults import ignoring

Json = dict[str, Any]

_TIMEOUT_SECONDS, _TRANSFER_SECONDS = 60, 1800
# How long a dashboard may fail, or deny a job, before that is believed.
PATIENCE_SECONDS = 30

_T = TypeVar("_T")


class BadRequestError(OSError):
    """Ray has found fault with the request itself."""


def retrying(request: Callable[[], _T], seconds: float) -> _T:
    """Makes it again after an ``OSError``, with pauses that add up to about ``seconds``."""
    for share in (1 / 30, 4 / 30, 10 / 30, 15 / 30):
        with ignoring(OSError):
            return request()
        time.sleep(seconds * share)
    return request()


class Dashboard:
    """Each method raises ``OSError`` if its request fails."""

    def __init__(self) -> None:
        os.environ["no_proxy"] = "*"
        # Ray's client finds the address and the token, but has no method for nodes or files.
        self._send = JobSubmissionClient()._do_request  # noqa: SLF001

    def job(self, job_id: str) -> Json | None:
        response = self._request("GET", _route(job_id), timeout=_TIMEOUT_SECONDS)
        if response.status_code == 404 and "does not exist" in response.text:
            return None
        return dict(_checked(response).json())

    def own_job(self, job_id: str) -> Json:
        """The job that asks, which Ray must have."""
        if (info := self.job(job_id)) is None:
            raise OSError(f"Ray's dashboard does not know the sweep's own job, {job_id}.")
        return info

    def submit(self, request: Json) -> None:
        _checked(self._request("POST", "/api/jobs/", json_data=request, timeout=_TIMEOUT_SECONDS))

    def stop(self, job_id: str) -> None:
        _checked(self._request("POST", f"{_route(job_id)}/stop", timeout=_TIMEOUT_SECONDS))

    def delete(self, job_id: str) -> None:
        _checked(self._request("DELETE", _route(job_id), timeout=_TIMEOUT_SECONDS))

    def nodes(self) -> list[Json]:
        query = {"limit": 10_000, "filter_keys": "state", "filter_predicates": "="}
        response = self._request(
            "GET",
            "/api/v0/nodes",
            params={**query, "filter_values": "ALIVE"},
            timeout=_TIMEOUT_SECONDS,
        )
        return list(_checked(response).json()["data"]["result"]["result"])

    def file(self, node_id: str, filename: str) -> Iterator[bytes]:
        query = {"node_id": node_id, "filename": filename, "lines": -1, "format": "text"}
        with self._request(
            "GET",
            "/api/v0/logs/file",
            params={**query, "timeout": _TRANSFER_SECONDS},
            timeout=_TIMEOUT_SECONDS,
            stream=True,
        ) as response:
            yield from _checked(response).iter_content(1024**2)

    def _request(self, method: str, route: str, **options: Any) -> Any:
        """Ray's client keeps its first token, and Kubernetes renews that after an hour."""
        with ignoring(RayError):  # Ray's client raises this only for a refused token.
            return self._send(method, route, **options)
        try:
            _forget_token()
            self._send = JobSubmissionClient()._do_request  # noqa: SLF001
            return self._send(method, route, **options)
        except (RayError, RuntimeError) as error:
            cause = type(error).__name__  # Its text may quote the token.
            raise OSError(f"Ray's dashboard refuses this node's token ({cause}).") from None


def _forget_token() -> None:
    """Empties Ray's cache of its token, which only a Ray with tokens has."""
    import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


def _route(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"


def _checked(response: Any) -> Any:
    if not response.ok:
        cause = response.text.strip().rpartition("\n")[2]
        kind = BadRequestError if response.status_code == 400 else OSError
        raise kind(f"Ray's dashboard answered {response.status_code}: {cause[:300]}")
    return response
