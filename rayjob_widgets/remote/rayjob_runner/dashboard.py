"""The dashboard of the cluster that this runs on."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from .faults import ignoring

Json = dict[str, Any]

_TIMEOUT_SECONDS, _TRANSFER_SECONDS = 60, 1800
# How long a dashboard may fail, or deny a job, before that is believed.
PATIENCE_SECONDS = 30
_REFUSALS = {401, 403}
# Ray's client knows how to find the address and the token. It is too large to keep loaded.
_FIND = (
    "import json, os, sys; os.nice(int(sys.argv[1])); "
    "from ray.job_submission import JobSubmissionClient as Client; "
    "client = Client(); print(json.dumps([client._address, client._headers or {}]))"
)

_T = TypeVar("_T")


class BadRequestError(OSError):
    """Ray has found fault with the request itself."""


class _NoSuchJobError(OSError):
    pass


def retrying(request: Callable[[], _T], seconds: float) -> _T:
    """Makes it again after an ``OSError``, with pauses that add up to about ``seconds``."""
    for share in (1 / 30, 4 / 30, 10 / 30, 15 / 30):
        with ignoring(OSError):
            return request()
        time.sleep(seconds * share)
    return request()


class Dashboard:
    """Each method raises ``OSError`` if its request fails."""

    def __init__(self, env: Mapping[str, str] = os.environ, *, niceness: int = 0) -> None:
        self._env, self._niceness = {**env, "no_proxy": "*"}, niceness
        self._find()

    def get(self, route: str, **query: object) -> Any:
        return self._call("GET", f"{route}?{urlencode(query, doseq=True)}" if query else route)

    def job(self, job_id: str) -> Json | None:
        try:
            return dict(self.get(_route(job_id)))
        except _NoSuchJobError:
            return None

    def own_job(self, job_id: str) -> Json:
        """The job that asks, which Ray must have."""
        return dict(retrying(lambda: self.get(_route(job_id)), PATIENCE_SECONDS))

    def submit(self, request: Json) -> None:
        self._call("POST", "/api/jobs/", json.dumps(request).encode())

    def stop(self, job_id: str) -> None:
        self._call("POST", f"{_route(job_id)}/stop")

    def delete(self, job_id: str) -> None:
        self._call("DELETE", _route(job_id))

    def listed(self, kind: str, limit: int = 10_000, **filters: str) -> list[Json]:
        """The records that Ray's state API has of nodes, actors or tasks."""
        answer = self.get(
            f"/api/v0/{kind}",
            limit=limit,
            filter_keys=[*filters],
            filter_predicates=["="] * len(filters),
            filter_values=[*filters.values()],
        )
        return list(answer["data"]["result"]["result"])

    def file(self, node_id: str, filename: str) -> Iterator[bytes]:
        query = {"node_id": node_id, "filename": filename, "lines": -1, "format": "text"}
        route = "/api/v0/logs/file?" + urlencode({**query, "timeout": _TRANSFER_SECONDS})
        with self._open("GET", route) as answer:
            while chunk := answer.read(1024**2):
                yield chunk

    def _find(self) -> None:
        command = [sys.executable, "-c", _FIND, str(self._niceness)]
        try:
            found = subprocess.check_output(
                command, env=self._env, cwd="/", stderr=subprocess.PIPE, timeout=120
            )
        except subprocess.SubprocessError:  # Its output may quote the token.
            raise OSError("Ray's dashboard is out of reach, or refuses the token.") from None
        self._address, self._headers = json.loads(found.splitlines()[-1])

    def _call(self, method: str, route: str, body: bytes | None = None) -> Any:
        with self._open(method, route, body) as answer:
            try:
                return json.load(answer)
            except ValueError:
                raise OSError("Ray's dashboard did not answer in JSON.") from None

    @contextmanager
    def _open(self, method: str, route: str, body: bytes | None = None) -> Iterator[Any]:
        from http.client import HTTPException  # This is slow to import.

        try:
            answer = self._send(method, route, body)
            if answer.status in _REFUSALS:  # Kubernetes renews a pod's token after an hour.
                answer.close()
                self._find()
                answer = self._send(method, route, body)
            with answer:
                if answer.status != 200:
                    raise _failure(answer.status, answer.read().decode(errors="replace"))
                yield answer
        except HTTPException as error:
            raise OSError(f"Ray's dashboard broke off ({type(error).__name__}).") from None

    def _send(self, method: str, route: str, body: bytes | None) -> Any:
        from urllib.error import HTTPError
        from urllib.request import ProxyHandler, Request, build_opener

        headers = {**self._headers, "Content-Type": "application/json"}
        request = Request(self._address + route, body, headers, method=method)
        try:
            return build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_SECONDS)
        except HTTPError as answer:
            return answer


def _route(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"


def _failure(status: int, text: str) -> OSError:
    cause = text.strip().rpartition("\n")[2][:300]
    if status == 404 and "does not exist" in text:
        return _NoSuchJobError(cause)
    kind = BadRequestError if status == 400 else OSError
    return kind(f"Ray's dashboard answered {status}: {cause}")
