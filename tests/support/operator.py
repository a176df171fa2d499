"""A stand-in for the KubeRay and Kueue operators, which cannot run here.

It follows their documented state machines. Each RayCluster is a proxy before one real Ray,
and the submitter's command really runs.
"""

import secrets
import threading
from datetime import UTC, datetime

import requests

from tests.support.proxy import Proxy

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
NO_QUOTA = "couldn't assign flavors to pod set head: insufficient unused quota for cpu"
_ENDED = {"SUCCEEDED", "FAILED", "STOPPED"}
_CLEARED = dict.fromkeys(["jobId", "rayClusterName", "dashboardURL", "jobStatus", "message"])


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _seconds_since(moment):
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


class Operator:
    def __init__(self, objects, kubelet, ray):
        self.objects = objects
        self.dashboards = {}
        self.has_quota = True
        self.makes_routes = True
        self._kubelet, self._ray = kubelet, ray
        self._submitters = {}
        self._known = {}
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"Bearer {ray.token}"
        self._ending = threading.Event()
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        for rayjob in self._known.values():
            self._tear_down(rayjob)
        for dashboard in self.dashboards.values():
            dashboard.__exit__()
        if self._error:
            raise self._error

    def add_cluster(self, name, spec=None, owner=None):
        container = {"name": "head", "image": "registry.example.com/ray:2"}
        head = {"rayStartParams": {}, "template": {"spec": {"containers": [container]}}}
        headers = {"Authorization": f"Bearer {self._ray.token}"}
        dashboard = self.dashboards[name] = Proxy(self._ray.address, upstream_headers=headers)
        if self.makes_routes:
            host = f"127.0.0.1:{dashboard.port}"
            self.objects.create("Route", f"{name}-head-route", spec={"host": host})
        self.objects.create("RayCluster", name, spec=spec or {"headGroupSpec": head}, owner=owner)
        return dashboard

    def _run(self):
        try:
            while not self._ending.wait(0.15):
                rayjobs = {each["metadata"]["uid"]: each for each in self.objects.list("RayJob")}
                for uid in self._known.keys() - rayjobs.keys():
                    self._tear_down(self._known[uid])
                self._known = rayjobs
                for rayjob in rayjobs.values():
                    self._queue(rayjob)
                    if changes := self._advance(rayjob):
                        self.objects.set_status("RayJob", rayjob["metadata"]["name"], **changes)
                        rayjob.setdefault("status", {}).update(changes)
        except Exception as error:
            self._error = error

    def _queue(self, rayjob):
        name, uid = rayjob["metadata"]["name"], rayjob["metadata"]["uid"]
        if QUEUE_LABEL not in rayjob["metadata"].get("labels", {}):
            return
        workload = self.objects.get("Workload", f"rayjob-{uid}") or self.objects.create(
            "Workload", f"rayjob-{uid}", labels={"kueue.x-k8s.io/job-uid": uid}, spec={}
        )
        is_admitted = self.has_quota and workload["spec"].get("active", True)
        if rayjob["spec"].get("suspend") != (not is_admitted):
            reserved = {"type": "QuotaReserved", "status": str(is_admitted), "message": NO_QUOTA}
            self.objects.set_status("Workload", f"rayjob-{uid}", conditions=[reserved])
            self.objects.patch("RayJob", name, spec={"suspend": not is_admitted})
            rayjob["spec"]["suspend"] = not is_admitted

    def _advance(self, rayjob):
        name, spec, status = rayjob["metadata"]["name"], rayjob["spec"], rayjob.get("status", {})
        state = status.get("jobDeploymentStatus")
        if state in {"Initializing", "Running"}:
            if spec.get("suspend"):
                return {"jobDeploymentStatus": "Suspending"}
            if _seconds_since(status["startTime"]) > spec.get("activeDeadlineSeconds", 1e9):
                return self._failure(rayjob, "DeadlineExceeded", message="The deadline passed.")
        match state:
            case None | "":
                cluster = spec.get("clusterSelector", {}).get("ray.io/cluster")
                return {
                    "jobDeploymentStatus": "Initializing",
                    "rayClusterName": cluster or f"{name}-{secrets.token_hex(3)[:5]}",
                    "jobId": spec.get("jobId") or f"{name}-{secrets.token_hex(3)[:5]}",
                    "startTime": _now(),
                }
            case "Initializing":
                return self._start(rayjob)
            case "Running":
                return self._follow(rayjob)
            case "Suspending" | "Retrying":
                self._tear_down(rayjob)
                return {
                    **_CLEARED,
                    "jobDeploymentStatus": "" if state == "Retrying" else "Suspended",
                }
            case "Suspended" if not spec.get("suspend"):
                return {"jobDeploymentStatus": ""}
            case "Complete" | "Failed" if spec.get("shutdownAfterJobFinishes"):
                if _seconds_since(status["endTime"]) >= spec.get("ttlSecondsAfterFinished", 0):
                    self._remove_cluster(rayjob)
        return None

    def _start(self, rayjob):
        name, spec, status = rayjob["metadata"]["name"], rayjob["spec"], rayjob["status"]
        cluster = status["rayClusterName"]
        if cluster not in self.dashboards:
            self.add_cluster(cluster, spec["rayClusterSpec"], owner=rayjob)
        if spec.get("submissionMode") != "InteractiveMode":
            env = {
                "RAY_DASHBOARD_ADDRESS": f"127.0.0.1:{self.dashboards[cluster].port}",
                "RAY_JOB_SUBMISSION_ID": status["jobId"],
            }
            labels = {"batch.kubernetes.io/job-name": name}
            pod = spec["submitterPodTemplate"]["spec"]
            if not (process := self._kubelet.run(self.objects, status["jobId"], pod, labels, env)):
                return None
            self._submitters[status["jobId"]] = process
        return {"jobDeploymentStatus": "Running"}

    def _follow(self, rayjob):
        job_id = rayjob["status"]["jobId"]
        submitter = self._submitters.get(job_id)
        if submitter and submitter.poll():
            words = self._kubelet.log_path(self.objects.name, job_id).with_name("last-words")
            end = {"exitCode": submitter.returncode, "message": words.read_text()}
            container = {"name": "ray-job-submitter", "state": {"terminated": end}}
            self.objects.set_status("Pod", job_id, phase="Failed", containerStatuses=[container])
            return self._failure(rayjob, "SubmissionFailed")
        answer = self._http.get(f"{self._ray.address}/api/jobs/{job_id}")
        if answer.status_code == 404:
            return None
        info = answer.json()
        changes = {"jobStatus": info["status"], "message": info["message"]}
        if info["status"] not in _ENDED or (submitter and submitter.poll() is None):
            return changes if info["status"] != rayjob["status"].get("jobStatus") else None
        if info["status"] == "FAILED":
            return self._failure(rayjob, "AppFailed", **changes)
        return {**changes, "jobDeploymentStatus": "Complete", "endTime": _now()}

    def _failure(self, rayjob, reason, **changes):
        failed = rayjob["status"].get("failed", 0) + 1
        if reason != "DeadlineExceeded" and failed <= rayjob["spec"].get("backoffLimit", 0):
            return {**changes, "failed": failed, "jobDeploymentStatus": "Retrying"}
        end = {"jobDeploymentStatus": "Failed", "reason": reason, "endTime": _now()}
        return {**changes, "failed": failed, **end}

    def _tear_down(self, rayjob):
        job_id = rayjob.get("status", {}).get("jobId")
        if submitter := self._submitters.pop(job_id, None):
            submitter.kill()
            submitter.wait()
            self.objects.delete("Pod", job_id)
        if job_id:
            self._http.post(f"{self._ray.address}/api/jobs/{job_id}/stop")
            self._remove_cluster(rayjob)

    def _remove_cluster(self, rayjob):
        name = rayjob["status"]["rayClusterName"]
        if "rayClusterSpec" in rayjob["spec"] and name in self.dashboards:
            self.objects.delete("RayCluster", name)
            self.objects.delete("Route", f"{name}-head-route")
            self.dashboards[name].__exit__()
            del self.dashboards[name]
            self._http.post(f"{self._ray.address}/api/jobs/{rayjob['status']['jobId']}/stop")
