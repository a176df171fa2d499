"""The submitter's script, as a process, against a scripted dashboard."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest
from aiohttp import web

from rayjob_widgets.backends.kuberay.logs import pod_results
from rayjob_widgets.backends.kuberay.manifest import submitter_pod
from rayjob_widgets.remote import submitter
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from tests.support.proxy import LOG_ROUTE, always
from tests.support.waiting import wait_until

REPORT = {"files": [{"name": "model", "size": 7, "parts": [{"name": "files/0"}]}]}
NODES = [
    {"node_id": "earlier head", "is_head_node": True, "state": "DEAD"},
    {"node_id": "head", "is_head_node": True, "state": "ALIVE"},
]


# The head has a name for as long as the file `service` exists.
WITH_CLUSTER_DNS = """
import os, socket, sys
look_up = socket.getaddrinfo
def in_cluster(host, *rest):
    if host == "head-svc" and not os.path.exists("service"):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return look_up("127.0.0.1", *rest)
socket.getaddrinfo = in_cluster
exec(sys.argv[1], {"__name__": "__main__"})
"""


@pytest.fixture
def pod(scripted, tmp_path):
    """A function that starts the submitter."""
    order = {"request": {}, "packages": [], "inline": {"runner.zip": ""}, "deadline": None}
    env = {
        "RAY_DASHBOARD_ADDRESS": f"head-svc:{scripted.port}",
        "RAY_JOB_SUBMISSION_ID": "job",
        "RAYJOB_ORDER": json.dumps(order)[:20],
        "RAYJOB_ORDER_REST": json.dumps(order)[20:],
        "RAYJOB_LAST_WORDS": "last-words",
    }
    (tmp_path / "service").touch()
    command = [sys.executable, "-c", WITH_CLUSTER_DNS, submitter_pod.script()]
    with ExitStack() as stack:

        def start():
            process = subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def end_of(process):
    """Its exit code, the job's output, and the files that it carries."""
    printed, _ = process.communicate(timeout=120)
    output = printed.removeprefix(submitter.BANNER).partition(submitter.RESULTS_START)[0]
    return process.returncode, output, pod_results.files_in(printed)


@pytest.mark.parametrize("answers_before_going", [0, 2])
def test_the_head_stands_in_for_a_worker_that_went(scripted, pod, tmp_path, answers_before_going):
    (folder := tmp_path / run_folder("job", "") / "files").mkdir(parents=True)
    (folder / "0").write_text("weights")
    folder.with_name("report.json").write_text(json.dumps(REPORT))
    for log in (folder.with_name("driver.log"), tmp_path / "job-driver-job.log"):
        log.write_text("all of it\n")
    scripted.ray.logs, left = tmp_path, iter(range(answers_before_going))
    scripted.ray.add("job", driver_node_id="worker").end()

    async def answer(request):
        node = request.query.get("node_id")
        if request.path == "/api/v0/nodes":
            return web.json_response({"data": {"result": {"result": NODES}}})
        if node == "head" and request.query["filename"].startswith("job-driver"):
            return web.Response(status=500, text="A file is not found at: ...")
        if node not in {None, "head"} and next(left, None) is None:
            return web.Response(status=500)
        return await scripted.ray.handle(request)

    scripted.fault = answer
    code, output, files = end_of(pod())
    assert (code, output, files["files/0"]) == (0, b"all of it\n", b"weights")
    assert json.loads(files[submitter.OUTCOME])["status"] == "SUCCEEDED"
    assert b"Reading from the driver's node: HTTPError 500" in files[submitter.ERROR_LOG]


def test_a_head_that_has_lost_its_name_gives_the_last_lines(scripted, pod, tmp_path):
    scripted.ray.logs = tmp_path
    (log := tmp_path / "job-driver-job.log").write_text("first\n")
    job, process = scripted.ray.add("job", driver_node_id="node"), pod()
    wait_until(lambda: scripted.requests(LOG_ROUTE))
    (tmp_path / "service").unlink()
    log.write_text("first\nlast\n")
    process.terminate()
    job.end()
    code, output, files = end_of(process)
    assert (code, output) == (0, b"first\nlast\n")
    assert json.loads(files[submitter.OUTCOME])["sigterm_time"] > job.info["start_time"]


def test_a_cluster_with_a_new_token_is_not_waited_for(scripted, pod, tmp_path):
    scripted.ray.add("job", driver_node_id="node")
    process = pod()
    wait_until(lambda: scripted.requests(LOG_ROUTE))
    scripted.fault = always(403)
    assert process.wait(120) == 1
    assert "no longer takes its token" in (tmp_path / "last-words").read_text()


def test_the_script_has_nothing_for_kubernetes_to_expand():
    assert "$" not in submitter_pod.script()
