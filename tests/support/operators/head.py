"""One cluster's dashboard: the shared real Ray, as if it had only this cluster's jobs."""

import re
from pathlib import Path

import requests
import yaml
from aiohttp import web

from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from tests.support.kubelet import run_prestop_hook
from tests.support.proxy import Proxy


class Head(Proxy):
    """If `tokens` has any, a request needs one of them."""

    def __init__(self, ray):
        headers = {"Authorization": f"Bearer {ray.token}"}
        super().__init__(ray.address, upstream_headers=headers)
        self.tokens = set()
        # The id of each job that anyone tried to start here, repeats included.
        self.submissions = []
        self._jobs = set()
        self._ray = requests.Session()
        self._ray.trust_env = False
        self._ray.headers.update(headers)

    def job_info(self, job_id):
        answer = job_id in self._jobs and self._ray.get(f"{self.upstream}/api/jobs/{job_id}")
        return answer.json() if answer else None

    def submit_for_kuberay(self, job_id, spec):
        """As in HTTPMode. The job sees this dashboard, and not that of the shared Ray."""
        request = {
            "submission_id": job_id,
            "entrypoint": f"RAY_API_SERVER_ADDRESS={self.address} {spec['entrypoint']}",
            "runtime_env": yaml.safe_load(spec.get("runtimeEnvYAML", "{}")),
            "metadata": spec.get("metadata"),
        }
        self._jobs.add(job_id)
        if not self._ray.post(f"{self.upstream}/api/jobs/", json=request).ok:
            self._ray.delete(f"{self.upstream}/api/jobs/{job_id}")  # A restarted head has none.

    def stop_job(self, job_id):
        self._ray.post(f"{self.upstream}/api/jobs/{job_id}/stop")

    def evict(self, pod_spec):
        """As when its pod is deleted: the preStop hook runs, and then all jobs end."""
        if self._jobs:
            infos = self._ray.get(f"{self.upstream}/api/jobs/").json()
            ids = [info["submission_id"] or "" for info in infos if not info["end_time"]]
            runs = [run_folder(job_id, "") for job_id in ids if job_id.startswith((*self._jobs,))]
            run_prestop_hook(pod_spec, self._session_folder(), runs)
        self.forget_jobs()

    def _session_folder(self):
        """Ray's session folder holds the socket of each raylet."""
        [node] = self._ray.get(f"{self.upstream}/nodes?view=summary").json()["data"]["summary"]
        return Path(node["raylet"]["rayletSocketName"]).parents[1]

    def forget_jobs(self):
        forgotten, self._jobs = self._jobs, set()
        for job_id in forgotten:
            self.stop_job(job_id)

    async def forward(self, request, **options):
        given = request.headers.get("Authorization") or request.headers.get("X-Ray-Authorization")
        is_inside = given == self.upstream_headers["Authorization"]
        if (
            self.tokens
            and not is_inside
            and (given or "").removeprefix("Bearer ") not in self.tokens
        ):
            return web.Response(status=401, text="Unauthorized: Missing authentication token")
        path = request.path.removeprefix(self.prefix)
        if path == "/api/jobs/" and request.method == "GET":
            async with self._session.get(
                self.upstream + path, headers=self.upstream_headers
            ) as all_:
                jobs = await all_.json()
            return web.json_response([job for job in jobs if job["submission_id"] in self._jobs])
        if path == "/api/jobs/":
            self.submissions.append(job_id := (await request.json())["submission_id"])
            self._jobs.add(job_id)
        elif (route := re.match("/api/jobs/([^/]+)", path)) and route[1] not in self._jobs:
            return web.Response(status=404, text=f"Job {route[1]} does not exist")
        return await super().forward(request, **options)
