"""Asks the cluster's dashboard for the figures of the nodes and GPUs that the job uses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dashboard import Dashboard
from .usage import Reading, node_readings, nodes_of_job, workers_use


class NodeSample(NamedTuple):
    readings: list[Reading]
    # What the job's workers use on other nodes than this.
    memory: float
    cpus: float


class NodeMeter:
    def __init__(self, submission_id: str, env: Mapping[str, str]) -> None:
        self._id, self._dashboard = submission_id, Dashboard(env, niceness=10)
        self._info: dict[str, Any] = {}

    def read(self) -> NodeSample:
        if not self._info.get("job_id"):
            self._info = self._dashboard.job(self._id) or {}
        job, here = self._info.get("job_id"), self._info.get("driver_node_id")
        readings: list[Reading] = []
        uses = []
        for node in nodes_of_job(self._dashboard.get("/nodes?view=summary"), job, here):
            node_id = node["raylet"]["nodeId"]
            readings += node_readings(node, job, os.getppid() if node_id == here else None)
            if node_id != here:
                uses.append(workers_use(node, job, self._dashboard.get(f"/nodes/{node_id}")))
        return NodeSample(readings, sum(use[0] for use in uses), sum(use[1] for use in uses))
