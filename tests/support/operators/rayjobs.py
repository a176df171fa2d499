"""KubeRay's RayJob controller. It acts as 1.6 does."""

import secrets
from copy import deepcopy
from datetime import UTC, datetime

from tests.support.control_plane import now
from tests.support.operators.clusters import token_secret
from tests.support.operators.validation import objection

_ENDED = {"SUCCEEDED", "FAILED", "STOPPED"}
_CLEARED = dict.fromkeys(
    ["jobId", "rayClusterName", "dashboardURL", "jobStatus", "message", "reason", "rayJobInfo"]
)
_TOKEN_FOLDER = "/var/run/secrets/ray.io/serviceaccount"


class RayJobs:
    def __init__(self, objects, clusters, submitters):
        self._objects, self._heads, self._submitters = objects, clusters.heads, submitters
        self._known = {}
        # While it is set, the time between two of KubeRay's questions to Ray does not end.
        self.is_behind = False

    def reconcile(self, listed):
        rayjobs = {rayjob["metadata"]["uid"]: rayjob for rayjob in listed}
        for uid in self._known.keys() - rayjobs.keys():
            self._finalize(self._known[uid])
        self._known = rayjobs
        for rayjob in listed:
            status = rayjob.setdefault("status", {})
            if (changes := self._advance(rayjob)) and status | changes != status:
                self._objects.set_status("RayJob", rayjob["metadata"]["name"], **changes)
                status |= changes

    def _advance(self, rayjob):
        spec, status = rayjob["spec"], rayjob["status"]
        if message := objection(rayjob):
            failed = dict.fromkeys(["jobDeploymentStatus", "reason"], "ValidationFailed")
            return {**failed, "message": f"The RayJob spec is invalid: {message}"}
        state = status.get("jobDeploymentStatus")
        if state in {"Initializing", "Running"}:
            if spec.get("suspend"):
                return {"jobDeploymentStatus": "Suspending"}
            if _seconds_since(status["startTime"]) > spec.get("activeDeadlineSeconds", 1e9):
                return _failure(rayjob, "DeadlineExceeded", message="The deadline has passed.")
        match state:
            case None | "":
                return _first_status(rayjob)
            case "Initializing":
                return self._start(rayjob)
            case "Waiting" if spec.get("jobId"):
                return {"jobDeploymentStatus": "Running", "jobId": spec["jobId"]}
            case "Running":
                return self._follow(rayjob)
            case "Suspending" | "Retrying":
                self._tear_down(rayjob)
                self._warn_of_a_second_deletion(rayjob)
                return _CLEARED | {
                    "jobDeploymentStatus": "" if state == "Retrying" else "Suspended"
                }
            case "Suspended" if not spec.get("suspend"):
                return {"jobDeploymentStatus": ""}
            case "Complete" | "Failed" if spec.get("shutdownAfterJobFinishes"):
                if _seconds_since(status["endTime"]) >= spec.get("ttlSecondsAfterFinished", 0):
                    self._remove_cluster(rayjob)
        return None

    def _cluster(self, rayjob):
        """A job's own cluster is made again whenever it is missing."""
        name, spec = rayjob["status"]["rayClusterName"], rayjob["spec"].get("rayClusterSpec")
        cluster = self._objects.get("RayCluster", name)
        return cluster or (
            spec
            and self._objects.create(
                "RayCluster", name, spec=spec, owner=rayjob, labels=rayjob["metadata"].get("labels")
            )
        )

    def _start(self, rayjob):
        spec, status, cluster = rayjob["spec"], rayjob["status"], self._cluster(rayjob)
        if not (cluster and (head := self._heads.get(status["rayClusterName"]))):
            return None
        if spec.get("submissionMode") == "InteractiveMode":
            return {"jobDeploymentStatus": "Waiting"}
        if spec.get("submissionMode") == "HTTPMode":
            return {"jobDeploymentStatus": "Running"}
        template = _submitter(spec["submitterPodTemplate"], cluster, head, status["jobId"])
        retries = spec.get("submitterConfig", {}).get("backoffLimit", 2)
        self._submitters.create(rayjob["metadata"]["name"], template, retries)
        return {"jobDeploymentStatus": "Running"}

    def _follow(self, rayjob):
        """If the cluster is gone or has forgotten the job, the status stays as it was."""
        status, outcome = rayjob["status"], self._submitters.outcome(rayjob["metadata"]["name"])
        if not self._cluster(rayjob):
            return None
        if outcome == "Failed":
            return _failure(rayjob, "SubmissionFailed", message="Job submission has failed.")
        head = self._heads.get(status["rayClusterName"])
        mode = rayjob["spec"].get("submissionMode", "K8sJobMode")
        if head and mode == "HTTPMode" and not head.job_info(status["jobId"]):
            head.submit_for_kuberay(status["jobId"], rayjob["spec"])
        if not (info := head and not self.is_behind and head.job_info(status["jobId"])):
            return None
        times = {
            f"{end}Time": _moment(info[f"{end}_time"])
            for end in ("start", "end")
            if info[f"{end}_time"]
        }
        changes = {"jobStatus": info["status"], "message": info["message"], "rayJobInfo": times}
        if info["status"] not in _ENDED or (mode == "K8sJobMode" and not outcome):
            return changes
        if info["status"] == "FAILED":
            return _failure(rayjob, "AppFailed", **changes)
        return {
            **changes,
            "jobDeploymentStatus": "Complete",
            "endTime": now(),
            "succeeded": int(info["status"] == "SUCCEEDED"),
        }

    def _finalize(self, rayjob):
        """Only a deletion asks Ray to stop the job."""
        status = rayjob["status"]
        if (head := self._heads.get(status.get("rayClusterName"))) and status.get("jobId"):
            head.stop_job(status["jobId"])
        self._tear_down(rayjob)

    def _tear_down(self, rayjob):
        self._submitters.remove(rayjob["metadata"]["name"])
        self._remove_cluster(rayjob)

    def _warn_of_a_second_deletion(self, rayjob):
        """Its cache still shows the Job that it has just deleted."""
        name = rayjob["metadata"]["name"]
        message = f'Failed to delete submitter K8s Job {name}: jobs.batch "{name}" not found'
        self._objects.warn(rayjob, "FailedToDeleteRayJobSubmitter", message)

    def _remove_cluster(self, rayjob):
        if "rayClusterSpec" in rayjob["spec"] and (name := rayjob["status"].get("rayClusterName")):
            self._objects.delete("RayCluster", name)


def _first_status(rayjob):
    name, spec = rayjob["metadata"]["name"], rayjob["spec"]
    cluster = spec.get("clusterSelector", {}).get("ray.io/cluster")
    status = {"rayClusterName": cluster or f"{name}-{secrets.token_hex(3)[:5]}"}
    if spec.get("submissionMode") != "InteractiveMode":
        status["jobId"] = spec.get("jobId") or f"{name}-{secrets.token_hex(3)[:5]}"
    counts = {key: rayjob["status"].get(key, 0) for key in ("failed", "succeeded")}
    return {**status, **counts, "jobDeploymentStatus": "Initializing", "startTime": now()}


def _submitter(template, cluster, head, job_id):
    template, auth = deepcopy(template), cluster["spec"].get("authOptions", {})
    pod = template["spec"]
    container = pod["containers"][0]
    container["env"] += [
        {"name": "RAY_DASHBOARD_ADDRESS", "value": f"127.0.0.1:{head.port}"},
        {"name": "RAY_JOB_SUBMISSION_ID", "value": job_id},
    ]
    if auth.get("enableK8sTokenAuth"):
        token = {"sources": [{"serviceAccountToken": {"path": "token"}}]}
        pod.setdefault("volumes", []).append({"name": "ray-token", "projected": token})
        mount = {"name": "ray-token", "mountPath": _TOKEN_FOLDER}
        container.setdefault("volumeMounts", []).append(mount)
    elif auth.get("mode") == "token":
        secret = token_secret(cluster["metadata"]["name"])
        source = {"secretKeyRef": {"name": secret, "key": "auth_token"}}
        container["env"].append({"name": "RAY_AUTH_TOKEN", "valueFrom": source})
    return template


def _failure(rayjob, reason, **changes):
    failed = rayjob["status"].get("failed", 0) + 1
    if reason != "DeadlineExceeded" and failed <= rayjob["spec"].get("backoffLimit", 0):
        return {**changes, "failed": failed, "jobDeploymentStatus": "Retrying", "reason": reason}
    end = {"jobDeploymentStatus": "Failed", "reason": reason, "endTime": now()}
    return {**changes, "failed": failed, **end}


def _moment(milliseconds):
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _seconds_since(moment):
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
