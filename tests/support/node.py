"""A scripted dashboard whose jobs really run, as Ray's supervisor runs them, but start at once."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.remote.rayjob_runner.protocol import STOP_VARIABLE, run_folder
from rayjob_widgets.remote.rayjob_runner.staging.tickets import PACKAGE_PREFIX
from tests.support.jobs import SCRIPTS
from tests.support.proxy import Proxy
from tests.support.scripted_ray import ScriptedRay

STOP_SECONDS = 3


class Node(ScriptedRay):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.logs = folder, folder / "logs"
        self.logs.mkdir()
        # The packages of inputs that are in the head's memory, and the size of each that came.
        self.memory, self.received = folder / "memory", []
        self.memory.mkdir()
        # What the node's own environment adds to each job's.
        self.env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        self._processes = {}
        self._stopped = set()

    def close(self):
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def evict(self, job_id):
        """Marks one job's run, as a pod's preStop hook marks all."""
        (self.folder / run_folder(job_id, "") / "evicted").touch()

    async def _answer(self, request, route):
        response = await super()._answer(request, route)
        if request.method == "PUT" and route[-1].startswith(PACKAGE_PREFIX):
            self.received.append(
                (draft := self.folder / "draft").write_bytes(self.packages.pop(route[-1]))
            )
            draft.replace(self.memory / route[-1])
        return response

    def _create(self, body):
        response = super()._create(body)
        if response.status == 200:
            self._start(body["submission_id"], body)
        return response

    def _start(self, job_id, body):
        runtime_env = body["runtime_env"]
        paths = [self._unpacked(uri, "py_modules") for uri in runtime_env.get("py_modules", [])]
        if uri := runtime_env.get("working_dir"):
            paths.append(self._unpacked(uri, "working_dir"))
        metadata = {"job_submission_id": job_id, **body["metadata"]}
        env = {**self.env, **runtime_env.get("env_vars", {}), "PYTHONUNBUFFERED": "1"}
        env["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(
            {"runtime_env": runtime_env, "metadata": metadata}
        )
        if "staging.intake" in body["entrypoint"]:
            env |= {"RAY_ADDRESS": str(self.memory), "PYTHONPATH": str(SCRIPTS / "stand_in_gcs")}
        if python_path := [*paths, *filter(None, [env.get("PYTHONPATH")])]:
            env["PYTHONPATH"] = os.pathsep.join(python_path)
        with (self.logs / f"job-driver-{job_id}.log").open("a") as log:
            self._processes[job_id] = subprocess.Popen(
                body["entrypoint"],
                shell=True,
                start_new_session=True,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=paths[-1] if uri else self.folder,
            )
        threading.Thread(target=self._await_end, args=(job_id,), daemon=True).start()

    def _unpacked(self, uri, kind):
        name = uri.removeprefix("gcs://")
        if not (folder := self.folder / f"{kind}_files" / Path(name).stem).exists():
            folder.mkdir(parents=True)
            zipfile.ZipFile(io.BytesIO(self.packages[name])).extractall(folder)
        return str(folder)

    def _await_end(self, job_id):
        code = self._processes[job_id].wait()
        if job_id not in self._stopped:
            self.jobs[job_id].end("FAILED" if code else "SUCCEEDED", code)

    async def _answer_for_job(self, request, method, job_id, action):
        if action != ["stop"] or (job_id in self.jobs and "end_time" in self.jobs[job_id].info):
            return await super()._answer_for_job(request, method, job_id, action)
        if job_id not in self._stopped:
            self._stopped.add(job_id)
            threading.Thread(target=self._stop, args=(job_id,), daemon=True).start()
        return web.json_response({"stopped": True})

    def _stop(self, job_id):
        variables = self.jobs[job_id].info["runtime_env"].get("env_vars", {})
        seconds = int(variables.get(STOP_VARIABLE, STOP_SECONDS))
        processes = []
        with suppress(psutil.NoSuchProcess):
            leader = psutil.Process(self._processes[job_id].pid)
            processes = [leader, *leader.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        for process in psutil.wait_procs(processes, seconds)[1]:
            with suppress(psutil.Error):
                process.kill()
        self.jobs[job_id].end("STOPPED", None)


@pytest.fixture
def node(tmp_path_factory, tmp_path, monkeypatch):
    """With its `client`, and its `server`, whose `fault` must end in `node.handle`."""
    monkeypatch.chdir(tmp_path)
    node = Node(tmp_path_factory.mktemp("node"))
    with Proxy() as node.server:
        node.server.fault = node.handle
        node.env |= {"RAY_API_SERVER_ADDRESS": node.server.address, "RAY_AUTH_MODE": "disabled"}
        node.client = rw.RayJobClient(node.server.address)
        yield node
        node.close()
