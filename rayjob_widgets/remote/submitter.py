"""Runs in a RayJob's submitter pod: submits the job, and prints its log until it ends.

KubeRay's own command would hand the entrypoint to this pod's shell. This needs only the
standard library, and holds no dollar sign, which Kubernetes would expand.
"""

from __future__ import annotations

import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

BANNER = b"rayjob_widgets: the job's output follows.\n"
TIMEOUT_SECONDS = 300


def call(method: str, route: str, body: bytes | None = None) -> Any:
    address = os.environ["RAY_DASHBOARD_ADDRESS"]
    url = (address if "://" in address else "http://" + address) + route
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"}, method=method)
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        request.add_header("Authorization", "Bearer " + token)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)


def exists(route: str) -> bool:
    try:
        call("GET", route).close()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return False
    return True


def submit(job_id: str, payload: Any, files: Path) -> None:
    for number, name in enumerate(payload["packages"]):
        route = "/api/packages/gcs/" + urllib.parse.quote(name)
        if not exists(route):
            call("PUT", route, (files / f"package-{number}").read_bytes()).close()
    request = {**payload["request"], "submission_id": job_id}
    call("POST", "/api/jobs/", json.dumps(request).encode()).close()


class Log:
    def __init__(self, job_id: str) -> None:
        self.filename, self.printed, self.due = f"job-driver-{job_id}.log", 0, 0.0

    def print_more(self, node_id: str) -> None:
        # The route has no offset, so a longer log is read less often.
        self.due = time.monotonic() + self.printed / 1e6
        query = {"node_id": node_id, "filename": self.filename, "lines": -1, "timeout": 1800}
        offset = 0
        with call("GET", "/api/v0/logs/file?" + urllib.parse.urlencode(query)) as answer:
            while chunk := answer.read(1 << 20):
                self.printed += sys.stdout.buffer.write(chunk[max(0, self.printed - offset) :])
                offset += len(chunk)
        sys.stdout.flush()


def main() -> None:
    sys.stdout.buffer.write(BANNER)
    sys.stdout.flush()
    job_id = os.environ["RAY_JOB_SUBMISSION_ID"]
    route, log = "/api/jobs/" + urllib.parse.quote(job_id), Log(job_id)
    files = Path(os.environ.get("RAYJOB_FILES", ""))
    payload = json.loads(os.environ.get("RAYJOB_ORDER") or (files / "order.json").read_bytes())
    # A little late, so that KubeRay reports the deadline and not a stop.
    stop_at = time.monotonic() + (payload["deadline"] or float("inf")) + 5
    answered_at, is_submitted, last_reads = time.monotonic(), False, 0
    while last_reads < 5:
        try:
            if not (is_submitted or exists(route)):
                submit(job_id, payload, files)
            with call("GET", route) as answer:
                info = json.load(answer)
            answered_at, is_submitted = time.monotonic(), True
            has_ended = info["status"] in {"SUCCEEDED", "FAILED", "STOPPED"}
            last_reads += has_ended
            if info.get("driver_node_id") and (has_ended or time.monotonic() >= log.due):
                log.print_more(info["driver_node_id"])
            if has_ended:
                return
            if time.monotonic() > stop_at:
                call("POST", route + "/stop").close()
        except Exception as error:
            is_refusal = getattr(error, "code", None) in {400, 401, 403, 413}
            if (
                is_refusal and not is_submitted
            ) or time.monotonic() > answered_at + TIMEOUT_SECONDS:
                with suppress(OSError):  # Not printed: the output must be the job's alone.
                    Path(os.environ["RAYJOB_LAST_WORDS"]).write_text(f"Ray's dashboard: {error}")
                sys.exit(1)
        time.sleep(1)


if __name__ == "__main__":
    main()
