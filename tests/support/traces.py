"""Plays back what the real KubeRay and Kueue did, on a scripted API server.

Each file of OPERATOR_TRACES has one JSON line for each change of an object, with its time in `t`.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from rayjob_widgets.backends.kuberay.api.objects import dig
from tests.support.programs import missing


def trace_folder():
    folder = os.environ.get("OPERATOR_TRACES")
    if not (folder and Path(folder).is_dir()):
        missing("A folder of the operators' traces", "Name it in OPERATOR_TRACES.")
    return Path(folder)


class Trace:
    """What the client writes into a RayJob's annotations stays, as on a real API server."""

    def __init__(self, name, kube):
        lines = (trace_folder() / f"{name}.jsonl").read_text().splitlines()
        self._changes, self._kube = list(map(json.loads, lines)), kube
        first = next(change for change in self._changes if change["kind"] == "RayJob")
        self.job_id = first["metadata"]["name"]
        created_at = datetime.fromisoformat(first["metadata"]["creationTimestamp"])
        self.began_at = created_at.timestamp() - first["t"]

    def steps(self):
        """Makes each change in turn, and yields its time as seconds since the epoch."""
        firsts = {dig(change, "metadata", "uid"): change for change in reversed(self._changes)}
        for change in firsts.values():
            if change["kind"] == "RayCluster" and change["watch"] != "ADDED":  # It is older.
                self._apply(change, self.began_at)
        for change in self._changes:
            self._apply(change, now := self.began_at + change["t"])
            yield now

    def _apply(self, change, now):
        stored = self._kube.objects[change["kind"].lower() + "s"]
        if change["kind"] == "Event":
            seen_at = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            change |= {"metadata": {"name": str(len(stored))}, "lastTimestamp": seen_at}
        name = change["metadata"]["name"]
        if change["watch"] == "DELETED":
            stored.pop(name, None)
            return
        if change["kind"] == "RayJob" and name in stored:
            written = stored[name]["metadata"].get("annotations", {})
            change["metadata"]["annotations"] = written | change["metadata"].get("annotations", {})
        stored[name] = change
