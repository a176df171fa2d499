"""Runs in a RayJob's submitter pod: submits the job, and prints its log and its small results.

KubeRay's own command would hand the entrypoint to this pod's shell. This needs only the
standard library, and holds no dollar sign, which Kubernetes would expand.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

BANNER = b"rayjob_widgets: the job's output follows.\n"
RESULTS_START = b"\x1erayjob_widgets: the job's results follow.\n"
RESULTS_END = b"\x1erayjob_widgets: that is all.\n"
# A kubelet keeps only the last 10 MiB of a pod's log.
CARRIED_BYTES, CARRIED_FILES = 1000**2, 200
TIMEOUT_SECONDS = 300
ENDS = {"SUCCEEDED", "FAILED", "STOPPED"}


class GiveUpError(Exception):
    """Nothing more can be done for the job."""


def ray_token() -> str | None:
    if folder := os.environ.get("RAYJOB_TOKEN_FOLDER"):
        return Path(folder, "token").read_text().strip()  # Kubernetes renews it in place.
    return os.environ.get("RAY_AUTH_TOKEN")


def call(method: str, route: str, body: bytes | None = None) -> Any:
    address = os.environ["RAY_DASHBOARD_ADDRESS"]
    url = (address if "://" in address else "http://" + address) + route
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"}, method=method)
    if token := ray_token():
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
    packages = {name: base64.b64decode(text) for name, text in payload["inline"].items()}
    for number, name in enumerate(payload["packages"]):
        packages[name] = (files / f"package-{number}").read_bytes()
    for name, content in packages.items():
        if not exists(route := "/api/packages/gcs/" + urllib.parse.quote(name)):
            call("PUT", route, content).close()
    request = {**payload["request"], "submission_id": job_id}
    call("POST", "/api/jobs/", json.dumps(request).encode()).close()


def open_file(node_id: str, filename: str) -> Any:
    query = {"node_id": node_id, "filename": filename, "lines": -1, "timeout": 1800}
    return call("GET", "/api/v0/logs/file?" + urllib.parse.urlencode(query))


def urgency(file: Any) -> tuple[bool, bool, int]:
    """A value or a sweep's state comes first, and then the smallest."""
    name = file["name"]
    return not name.startswith(".rayjob/"), name.startswith(".rayjob/trials/"), file["size"]


def print_results(job_id: str, node_id: str) -> bool:
    """Print the runner's report and smallest files. Returns whether any are only on the node."""
    folder = "rayjob_widgets/" + hashlib.sha256(f"{job_id}/".encode()).hexdigest()[:24]
    bundle, size, count = io.BytesIO(), 0, 0
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:

        def carry(name: str) -> Any:
            with open_file(node_id, f"{folder}/{name}") as answer:
                archive.writestr(name, content := answer.read())
            return content

        report = json.loads(carry("report.json"))
        files = report["files"]
        for file in sorted(files, key=urgency):
            if size + file["size"] <= CARRIED_BYTES and count < CARRIED_FILES:
                size, count = size + file["size"], count + 1
                for part in file["parts"]:
                    carry(part["name"])
    text = base64.b64encode(bundle.getvalue())
    lines = [text[start : start + 8000] + b"\n" for start in range(0, len(text), 8000)]
    sys.stdout.buffer.write(b"".join([RESULTS_START, *lines, RESULTS_END]))
    sys.stdout.flush()
    return count < len(files) and not report.get("volume")


class Log:
    def __init__(self, job_id: str) -> None:
        self.filename, self.printed, self.due = f"job-driver-{job_id}.log", 0, 0.0

    def print_more(self, node_id: str) -> None:
        # The route has no offset, so a longer log is read less often.
        self.due = time.monotonic() + self.printed / 1e6
        offset = 0
        with open_file(node_id, self.filename) as answer:
            while chunk := answer.read(1 << 20):
                self.printed += sys.stdout.buffer.write(chunk[max(0, self.printed - offset) :])
                offset += len(chunk)
        sys.stdout.flush()


class Job:
    def __init__(self) -> None:
        self.id = os.environ["RAY_JOB_SUBMISSION_ID"]
        self.route, self.log = "/api/jobs/" + urllib.parse.quote(self.id), Log(self.id)
        self.files = Path(os.environ.get("RAYJOB_FILES", ""))
        text = os.environ.get("RAYJOB_ORDER") or (self.files / "order.json").read_bytes()
        self.payload = json.loads(text)
        began = float(os.environ.get("RAYJOB_CREATED_AT") or time.time())
        self.deadline = began + (self.payload["deadline"] or float("inf"))
        self.status, self.answered_at = "", time.monotonic()
        self.denials = self.last_reads = 0

    def advance(self) -> bool:
        """Returns whether the job has ended, and all of its log is printed."""
        if not (self.status or exists(self.route)):
            if time.time() > self.deadline:
                raise GiveUpError("Its deadline had passed when the pod started.")
            submit(self.id, self.payload, self.files)
        with call("GET", self.route) as answer:
            info = json.load(answer)
        self.status, self.answered_at, self.denials = info["status"], time.monotonic(), 0
        has_ended = self.status in ENDS
        self.last_reads += has_ended
        # A little late, so that KubeRay reports the deadline and not a stop.
        if not has_ended and time.time() > self.deadline + 5:
            call("POST", self.route + "/stop").close()
        if info.get("driver_node_id") and (has_ended or time.monotonic() >= self.log.due):
            self.log.print_more(info["driver_node_id"])
            if has_ended and self.payload["inline"]:
                self.pass_on_results(info["driver_node_id"])
        return has_ended

    def pass_on_results(self, node_id: str) -> None:
        try:
            if print_results(self.id, node_id):
                time.sleep(self.payload["linger"])  # KubeRay keeps the cluster while this pod runs.
        except urllib.error.HTTPError as error:
            if b"file is not found" not in error.read():  # Or else the runner could not work.
                raise

    def weigh(self, error: Exception) -> None:
        """Raises unless ``error`` may pass."""
        code = getattr(error, "code", None)
        # A proxy or a dashboard that is starting says 404 too, but not in these words.
        if isinstance(error, urllib.error.HTTPError) and code == 404 and self.status:
            with suppress(OSError):
                self.denials += b"does not exist" in error.read()
        if self.denials >= 3:
            raise GiveUpError(
                "Its cluster no longer knows the job, as after a restart of its head."
            )
        is_refused = code in {400, 401, 403, 413} and not self.status
        if is_refused or time.monotonic() > self.answered_at + TIMEOUT_SECONDS:
            raise GiveUpError(f"Ray's dashboard: {error}")


def follow(job: Job) -> None:
    while job.last_reads < 5:
        try:
            if job.advance():
                return
        except GiveUpError:
            raise
        except Exception as error:
            job.weigh(error)
        time.sleep(1)


def main() -> None:
    sys.stdout.buffer.write(BANNER)
    sys.stdout.flush()
    job = Job()
    try:
        follow(job)
        code, words = 0, f"Ray itself reported {job.status}."
    except GiveUpError as error:
        code, words = 1, str(error)
    with suppress(OSError):  # Not printed: the output must be the job's alone.
        Path(os.environ["RAYJOB_LAST_WORDS"]).write_text(words)
    sys.exit(code)


if __name__ == "__main__":
    main()
