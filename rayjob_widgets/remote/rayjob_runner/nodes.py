"""Asks the cluster's dashboard for the figures of the nodes and GPUs that the job uses."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .usage import Reading, node_readings, nodes_of_job

_TIMEOUT_SECONDS = 30
# Ray's client knows how to find the address and the token. It is too large to keep loaded.
_FIND_DASHBOARD = (
    "import json, os; os.nice(10); from ray.job_submission import JobSubmissionClient as Client; "
    "client = Client(); print(json.dumps([client._address, client._headers or {}]))"
)


class Nodes:
    def __init__(self, submission_id: str, env: Mapping[str, str]) -> None:
        self._route = f"/api/jobs/{quote(submission_id, safe='')}"
        self._info: dict[str, Any] = {}
        answer = subprocess.run(
            [sys.executable, "-c", _FIND_DASHBOARD],
            env={**env, "no_proxy": "*"},
            cwd="/",
            capture_output=True,
            check=True,
            timeout=4 * _TIMEOUT_SECONDS,
        )
        self._address, self._headers = json.loads(answer.stdout.splitlines()[-1])

    def read(self) -> list[Reading]:
        if not self._info.get("job_id"):
            self._info = self._get(self._route)
        job, here = self._info.get("job_id"), self._info.get("driver_node_id")
        return [
            reading
            for node in nodes_of_job(self._get("/nodes?view=summary"), job, here)
            for reading in node_readings(
                node, job, os.getppid() if node["raylet"]["nodeId"] == here else None
            )
        ]

    def _get(self, route: str) -> Any:
        from urllib.request import ProxyHandler, Request, build_opener  # Slow to import.

        request = Request(self._address + route, headers=self._headers)
        with build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_SECONDS) as answer:
            return json.load(answer)
