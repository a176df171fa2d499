"""Asks the cluster's dashboard for the figures of the nodes and GPUs that the job uses."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from .usage import Reading, node_readings, nodes_of_job, workers_use

_TIMEOUT_SECONDS = 30
_REFUSALS = {401, 403}
# Ray's client knows how to find the address and the token. It is too large to keep loaded.
_FIND_DASHBOARD = (
    "import json, os; os.nice(10); from ray.job_submission import JobSubmissionClient as Client; "
    "client = Client(); print(json.dumps([client._address, client._headers or {}]))"
)


class NodeSample(NamedTuple):
    readings: list[Reading]
    # What the job's workers use on other nodes than this.
    memory: float
    cpus: float


class NodeMeter:
    def __init__(self, submission_id: str, env: Mapping[str, str]) -> None:
        self._route, self._env = f"/api/jobs/{quote(submission_id, safe='')}", env
        self._info: dict[str, Any] = {}
        self._find_dashboard()

    def read(self) -> NodeSample:
        if not self._info.get("job_id"):
            self._info = self._get(self._route)
        job, here = self._info.get("job_id"), self._info.get("driver_node_id")
        readings: list[Reading] = []
        uses = []
        for node in nodes_of_job(self._get("/nodes?view=summary"), job, here):
            node_id = node["raylet"]["nodeId"]
            readings += node_readings(node, job, os.getppid() if node_id == here else None)
            if node_id != here:
                uses.append(workers_use(node, job, self._get(f"/nodes/{node_id}")))
        return NodeSample(readings, sum(use[0] for use in uses), sum(use[1] for use in uses))

    def _find_dashboard(self) -> None:
        answer = subprocess.run(
            [sys.executable, "-c", _FIND_DASHBOARD],
            env={**self._env, "no_proxy": "*"},
            cwd="/",
            capture_output=True,
            check=True,
            timeout=4 * _TIMEOUT_SECONDS,
        )
        self._address, self._headers = json.loads(answer.stdout.splitlines()[-1])

    def _get(self, route: str) -> Any:
        from urllib.error import HTTPError  # These are slow to import.
        from urllib.request import ProxyHandler, Request, build_opener

        def get() -> Any:
            request = Request(self._address + route, headers=self._headers)
            with build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_SECONDS) as answer:
                return json.load(answer)

        try:
            return get()
        except HTTPError as error:
            if error.code not in _REFUSALS:
                raise
        self._find_dashboard()  # Kubernetes renews a pod's token after an hour.
        return get()
