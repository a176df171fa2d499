"""Runs in a RayJob's submitter pod: submits the job, and prints its log and its small results.

KubeRay's own command would hand the entrypoint to this pod's shell. This needs only the
standard library. It travels as one script, with the protocol's text in place of its import.
"""

from __future__ import annotations

import base64
import http.client
import io
import json
import os
import signal
import socket
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from .rayjob_runner.protocol import (
    LINEAGE_KEY,
    LOG_COPY,
    REPORT,
    RESUME_KEY,
    run_folder,
    takes_pip_options,
    urgency,
    with_pip_cache,
)

BANNER = b"rayjob_widgets: the job's output follows.\n"
RESULTS_START = b"\x1erayjob_widgets: the job's results follow.\n"
RESULTS_END = b"\x1erayjob_widgets: that is all.\n"
# A kubelet keeps only the last 10 MiB of a pod's log.
CARRIED_BYTES, CARRIED_FILES = 1000**2, 200
# Among the results: how and when Ray ended the job, and when this pod was told to go.
OUTCOME = "outcome.json"
# Also among them, if there were any: the errors that this went on after.
ERROR_LOG = "submitter.log"
# An attempt gets this id, with Ray's state after it, if an earlier one had ended the job.
ENDED_ID_PREFIX = "rayjob-widgets-already-"
TIMEOUT_SECONDS = 300
# How often the files of an ended job are asked for.
LAST_READS = 5
# A deleted pod's log goes with it, so it stays this long for a kernel to read the last lines.
LAST_LINES_SECONDS = 6
ENDS = {"SUCCEEDED", "FAILED", "STOPPED"}
NODE_FAILURES = (OSError, http.client.HTTPException)
# How often each has occurred.
ERRORS: Counter[str] = Counter()


class GiveUpError(Exception):
    """Nothing more can be done for the job."""


def log_error(step: str, error: Exception) -> None:
    """Not printed, since the output must be the job's alone. An error's text may quote a secret."""
    reason = getattr(error, "code", None) or getattr(
        getattr(error, "reason", error), "strerror", ""
    )
    ERRORS[f"{step}: {type(error).__name__} {reason or ''}".strip()] += 1


def ray_token() -> str | None:
    if folder := os.environ.get("RAYJOB_TOKEN_FOLDER"):
        return Path(folder, "token").read_text().strip()  # Kubernetes renews it in place.
    return os.environ.get("RAY_AUTH_TOKEN")


class DashboardAddress:
    """When KubeRay removes a cluster, the head's name goes at once, and the head only later."""

    def __init__(self) -> None:
        self.last_ip = ""
        # Only in this pod's last seconds, since the address will go to another pod.
        self.may_use_last_ip = False

    def url(self) -> str:
        address = os.environ["RAY_DASHBOARD_ADDRESS"]
        url = urllib.parse.urlsplit(address if "://" in address else "http://" + address)
        if self.may_use_last_ip or not self.last_ip:
            try:
                ip = str(socket.getaddrinfo(url.hostname, None)[0][4][0])
                self.last_ip = f"[{ip}]" if ":" in ip else ip
            except socket.gaierror as error:
                if not self.last_ip:
                    raise
                log_error("Looking up the head", error)
                url = url._replace(netloc=f"{self.last_ip}:{url.port or 80}")
        return url.geturl()


DASHBOARD = DashboardAddress()


def call(method: str, route: str, body: bytes | None = None) -> Any:
    url = DASHBOARD.url() + route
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
    metadata, lineage = request.get("metadata", {}), os.environ.get("RAYJOB_LINEAGE")
    if lineage and metadata.get(LINEAGE_KEY, lineage) != lineage:  # This RayJob is a copy.
        metadata.update({LINEAGE_KEY: lineage, RESUME_KEY: ""})
    if (cached := with_pip_cache(request)) != request:
        with call("GET", "/api/version") as answer:
            if takes_pip_options(json.load(answer).get("ray_version", "")):
                request = cached
    call("POST", "/api/jobs/", json.dumps(request).encode()).close()


def open_file(node_id: str, filename: str) -> Any:
    query = {"node_id": node_id, "filename": filename, "lines": -1, "timeout": 1800}
    return call("GET", "/api/v0/logs/file?" + urllib.parse.urlencode(query))


def head_node() -> str:
    query = "filter_keys=is_head_node&filter_predicates=%3D&filter_values=true"
    with call("GET", "/api/v0/nodes?" + query) as answer:
        nodes = json.load(answer)["data"]["result"]["result"]
    return str(next(n["node_id"] for n in nodes if n["is_head_node"] and n["state"] == "ALIVE"))


def is_missing(error: urllib.error.HTTPError) -> bool:
    return b"file is not found" in error.read()


class RunnerFiles:
    """The runner's files: on the driver's node, and at the end on the head too."""

    def __init__(self, job_id: str, driver_node: str) -> None:
        self.path = run_folder(job_id, "")
        self.node = driver_node

    def read(self, name: str) -> bytes:
        try:
            with open_file(self.node, f"{self.path}/{name}") as answer:
                return bytes(answer.read())
        except NODE_FAILURES as error:
            if (head := head_node()) == self.node:
                raise
            log_error("Reading from the driver's node", error)
        with open_file(head, f"{self.path}/{name}") as answer:
            self.node = head  # A node that has gone can be slow to fail.
            return bytes(answer.read())

    def small_results(self) -> dict[str, bytes]:
        """The report and the smallest files, or nothing if the runner could not work."""
        results, size, count = {}, 0, 0
        try:
            results[REPORT] = self.read(REPORT)
            files = json.loads(results[REPORT])["files"]
            for file in sorted(files, key=lambda file: urgency(file["name"], file["size"])):
                if size + file["size"] <= CARRIED_BYTES and count < CARRIED_FILES:
                    size, count = size + file["size"], count + 1
                    results.update({p["name"]: self.read(p["name"]) for p in file["parts"]})
        except urllib.error.HTTPError as error:
            if not is_missing(error):
                raise
            log_error("Reading the results", error)
        return results


def print_results(outcome: Any, files: dict[str, bytes]) -> None:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(OUTCOME, json.dumps(outcome))
        if ERRORS:
            archive.writestr(ERROR_LOG, "; ".join(f"{text} ({n}x)" for text, n in ERRORS.items()))
        for name, content in files.items():
            archive.writestr(name, content)
    text = base64.b64encode(bundle.getvalue())
    lines = [text[start : start + 8000] + b"\n" for start in range(0, len(text), 8000)]
    sys.stdout.buffer.write(b"".join([RESULTS_START, *lines, RESULTS_END]))
    sys.stdout.flush()


class Log:
    def __init__(self, job_id: str) -> None:
        self.filename, self.printed, self.due = f"job-driver-{job_id}.log", 0, 0.0

    def print_more(self, node_id: str, filename: str = "") -> None:
        # The route has no offset, so a longer log is read less often.
        self.due = time.monotonic() + self.printed / 1e6
        offset = 0
        with open_file(node_id, filename or self.filename) as answer:
            while chunk := answer.read(1 << 20):
                self.printed += sys.stdout.buffer.write(chunk[max(0, self.printed - offset) :])
                offset += len(chunk)
        sys.stdout.flush()

    def print_rest(self, folder: RunnerFiles) -> None:
        try:
            self.print_more(folder.node)
        except NODE_FAILURES as error:
            if (head := head_node()) == folder.node:
                raise
            log_error("Reading from the driver's node", error)
            self.print_more(head, f"{folder.path}/{LOG_COPY}")
            folder.node = head


class Job:
    def __init__(self) -> None:
        self.id = os.environ["RAY_JOB_SUBMISSION_ID"]
        self.route, self.log = "/api/jobs/" + urllib.parse.quote(self.id), Log(self.id)
        self.files = Path(os.environ.get("RAYJOB_FILES", ""))
        text = os.environ.get("RAYJOB_ORDER", "") + os.environ.get("RAYJOB_ORDER_REST", "")
        self.payload = json.loads(text or (self.files / "order.json").read_bytes())
        if self.id.startswith(ENDED_ID_PREFIX):
            # KubeRay ends a RayJob only when Ray has ended a job of this id.
            entrypoint = "true" if self.id.endswith("succeeded") else "false"
            self.payload.update(request={"entrypoint": entrypoint}, packages=[], inline={})
        began = float(os.environ.get("RAYJOB_CREATED_AT") or time.time())
        self.deadline = began + (self.payload["deadline"] or float("inf"))
        self.status, self.answered_at = "", time.monotonic()
        self.denials = self.last_reads = 0
        self.leaves_at = 0.0
        self.sigterm_time: float | None = None

    def leave_soon(self, *_: object) -> None:
        """As process 1, this would otherwise ignore SIGTERM until it is killed."""
        if not self.status:
            give_up()
        if not self.leaves_at:
            self.leaves_at, self.log.due = time.monotonic() + LAST_LINES_SECONDS, 0.0
            self.sigterm_time = time.time() * 1000  # In Ray's unit.
            DASHBOARD.may_use_last_ip = True
            signal.alarm(LAST_LINES_SECONDS)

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
        node_id = info.get("driver_node_id")
        if has_ended:
            self.finish(info, node_id)
        elif node_id and time.monotonic() >= self.log.due:
            self.log.print_more(node_id)
        return has_ended

    def finish(self, info: Any, node_id: str | None) -> None:
        files = {}
        if node_id and self.last_reads <= LAST_READS:
            self.log.print_rest(folder := RunnerFiles(self.id, node_id))
            files = folder.small_results() if self.payload["inline"] else {}
        outcome = {key: info[key] for key in ("status", "end_time")}
        print_results({**outcome, "sigterm_time": self.sigterm_time}, files)

    def raise_if_fatal(self, error: Exception) -> None:
        """Raises unless ``error`` may pass."""
        code = getattr(error, "code", None)
        # A proxy or a dashboard that is starting says 404 too, but not in these words.
        if isinstance(error, urllib.error.HTTPError) and code == 404 and self.status:
            try:
                self.denials += b"does not exist" in error.read()
            except OSError as cut:
                log_error("Reading a refusal", cut)
        # A cluster that is made again has a new token. Kubernetes' own are renewed instead.
        is_locked_out = code in {401, 403} and "RAYJOB_TOKEN_FOLDER" not in os.environ
        self.denials += bool(is_locked_out and self.status)
        if self.denials >= 3:
            raise GiveUpError(
                "Its cluster no longer takes its token, as after the cluster was made again."
                if is_locked_out
                else "Its cluster no longer knows the job, as after a restart of its head."
            )
        is_refused = code in {400, 401, 403, 413} and not self.status
        if is_refused or time.monotonic() > self.answered_at + TIMEOUT_SECONDS:
            raise GiveUpError(f"Ray's dashboard: {error}")


def give_up(*_: object) -> None:
    raise GiveUpError("It was deleted or evicted.")


def follow(job: Job) -> None:
    while True:
        try:
            if job.advance():
                return
        except GiveUpError:
            raise
        except Exception as error:
            job.raise_if_fatal(error)
            log_error("Following the job", error)
        for _ in range(10):
            time.sleep(0.1)
            if job.leaves_at:  # An idle head lasts only a second after its own SIGTERM.
                break


def main() -> None:
    job = Job()
    try:
        signal.signal(signal.SIGTERM, job.leave_soon)
        signal.signal(signal.SIGALRM, give_up)
        sys.stdout.buffer.write(BANNER)
        sys.stdout.flush()
        follow(job)
        signal.alarm(0)
        time.sleep(max(job.leaves_at - time.monotonic(), 0))
    except GiveUpError as error:
        code, words = 1, str(error)
    if job.status in ENDS:  # Or KubeRay would call it failed, and perhaps run it again.
        code, words = 0, f"Ray itself reported {job.status}."
    with suppress(OSError):  # There is nowhere left to say it: the output is the job's alone.
        Path(os.environ["RAYJOB_LAST_WORDS"]).write_text(words)
    sys.exit(code)


if __name__ == "__main__":
    main()
