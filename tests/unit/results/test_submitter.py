"""The submitter's script, as a process, against a scripted dashboard."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from aiohttp import web

from rayjob_widgets.backends.kuberay import pod_results
from rayjob_widgets.remote import submitter
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder

REPORT = {"files": [{"name": "model", "size": 7, "parts": [{"name": "files/0"}]}]}
NODES = [
    {"node_id": "earlier head", "is_head_node": True, "state": "DEAD"},
    {"node_id": "head", "is_head_node": True, "state": "ALIVE"},
]


def run_submitter(scripted):
    """Its exit code, the job's output, and the files that it carries."""
    order = {"request": {}, "packages": [], "inline": {"runner.zip": ""}, "deadline": None}
    env = {
        "RAY_DASHBOARD_ADDRESS": scripted.address,
        "RAY_JOB_SUBMISSION_ID": "job",
        "RAYJOB_ORDER": json.dumps(order),
        "RAYJOB_LAST_WORDS": os.devnull,
    }
    done = subprocess.run([sys.executable, submitter.__file__], env=env, stdout=-1, timeout=120)

    async def chunks():
        yield done.stdout

    output = done.stdout.removeprefix(submitter.BANNER).partition(submitter.RESULTS_START)[0]
    return done.returncode, output, asyncio.run(pod_results.files_in(chunks()))


@pytest.mark.parametrize("answers_before_going", [0, 2])
def test_the_head_stands_in_for_a_worker_that_went(scripted, tmp_path, answers_before_going):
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
    code, output, files = run_submitter(scripted)
    assert (code, output, files["files/0"]) == (0, b"all of it\n", b"weights")
    assert json.loads(files[submitter.OUTCOME])["status"] == "SUCCEEDED"
