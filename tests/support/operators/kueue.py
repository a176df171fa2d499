"""Kueue: its admission webhook, which the API server really calls, and its controller."""

import asyncio
import base64
import json
from copy import deepcopy

from aiohttp import web

from tests.support.pip_index import server_tls
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
NO_QUOTA = (
    "couldn't assign flavors to pod set head: "
    + "flavor spot-in-another-zone doesn't match node affinity, " * 8
    + "insufficient unused quota for cpu in flavor default, 2 more needed"
)
PREEMPTED = "Preempted to accommodate a workload due to prioritization in the ClusterQueue"
FLAVOR_TOLERATION = {"key": "flavor", "operator": "Exists", "effect": "NoSchedule"}


class Webhook(Proxy):
    """In `old_namespaces` it refuses existing clusters, as Kueue did before 0.13.7."""

    def __init__(self, plane):
        super().__init__(tls=server_tls(plane.authority))
        self.fault, self._plane, self.old_namespaces = self._review, plane, set()
        rule = {"apiGroups": ["ray.io"], "apiVersions": ["v1"], "resources": ["rayjobs"]}
        authority = base64.b64encode(plane.ca.read_bytes()).decode()
        hook = {
            "name": "mrayjob.kb.io",
            "clientConfig": {"url": self.address, "caBundle": authority},
            "rules": [{**rule, "operations": ["CREATE"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        plane.namespace(None).create("MutatingWebhookConfiguration", "kueue", webhooks=[hook])
        probe = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "probe"}}
        route = "/apis/ray.io/v1/namespaces/default/rayjobs?dryRun=All"
        wait_until(lambda: plane.request("POST", route, probe) and self.seen)

    async def _review(self, request):
        review = await request.json()
        asked = review.pop("request")
        answer = await asyncio.to_thread(self._answer, asked["object"], asked["namespace"])
        return web.json_response({**review, "response": {"uid": asked["uid"], **answer}})

    def _answer(self, rayjob, namespace):
        labels = rayjob["metadata"].get("labels", {})
        if self._plane.namespace(namespace).get("LocalQueue", "default"):
            labels.setdefault(QUEUE_LABEL, "default")
        if QUEUE_LABEL not in labels:
            return {"allowed": True}
        if objection := _objection(rayjob["spec"], is_old=namespace in self.old_namespaces):
            return {"allowed": False, "status": {"code": 403, "message": objection}}
        changes = {"/metadata/labels": labels, "/spec/suspend": True}
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


def _objection(spec, *, is_old):
    if "clusterSelector" in spec:
        return is_old and "a kueue managed job should not use an existing cluster"
    if not spec.get("shutdownAfterJobFinishes"):
        return "a kueue managed job should delete the cluster after finishing"
    if spec["rayClusterSpec"].get("enableInTreeAutoscaling"):
        return "a kueue managed job should not use autoscaling"
    return None


class Kueue:
    def __init__(self, objects, submitters):
        self.has_quota = True
        # What Kueue says of a job that has to wait.
        self.message = NO_QUOTA
        # From 0.15.4, Kueue suspends the submitter's Job of a RayJob that has ended.
        self.suspends_leftovers = True
        self._objects, self._submitters = objects, submitters

    def reconcile(self, rayjobs):
        return [self._reconciled(rayjob) or rayjob for rayjob in rayjobs]

    def _reconciled(self, rayjob):
        metadata, spec = rayjob["metadata"], rayjob["spec"]
        has_ended = rayjob.get("status", {}).get("jobDeploymentStatus") in {"Complete", "Failed"}
        if QUEUE_LABEL not in metadata.get("labels", {}) or "clusterSelector" in spec:
            return None
        name = f"rayjob-{metadata['uid']}"
        workload = self._objects.get("Workload", name) or self._new_workload(name, rayjob)
        if has_ended:
            if self.suspends_leftovers:
                self._submitters.suspend(metadata["name"])
            return self._finish(workload)
        is_admitted = self.has_quota and workload["spec"].get("active", True)
        if is_admitted != spec.get("suspend", False):
            return None
        conditions = [_condition("QuotaReserved", is_admitted, self.message)]
        conditions.append(
            _condition("Evicted", not is_admitted, PREEMPTED) | {"reason": "Preempted"}
        )
        self._objects.set_status("Workload", name, conditions=conditions)
        changed = {**deepcopy(spec), "suspend": not is_admitted}
        for pod_set in workload["spec"]["podSets"]:
            template = _templates(changed)[pod_set["name"]]
            template |= _marked(pod_set, name) if is_admitted else pod_set["template"]
        return self._objects.replace_spec("RayJob", rayjob, changed)

    def _finish(self, workload):
        """Its quota is free from now on, and it can no longer be preempted."""
        conditions, end = workload["status"]["conditions"], _condition("Finished", True, "")
        if end not in conditions:
            name = workload["metadata"]["name"]
            self._objects.set_status("Workload", name, conditions=[*conditions, end])

    def _new_workload(self, name, rayjob):
        groups = rayjob["spec"]["rayClusterSpec"].get("workerGroupSpecs", [])
        counts = {group["groupName"]: group["replicas"] for group in groups}
        pod_sets = [
            {"name": key, "count": counts.get(key, 1), "template": {"metadata": {}, **template}}
            for key, template in _templates(rayjob["spec"]).items()
        ]
        return self._objects.create(
            "Workload",
            name,
            labels={"kueue.x-k8s.io/job-uid": rayjob["metadata"]["uid"]},
            spec={"podSets": pod_sets},
            status={"conditions": [_condition("QuotaReserved", False, self.message)]},
        )


def _condition(kind, holds, message):
    return {"type": kind, "status": str(holds), "message": message}


def _templates(spec):
    cluster = spec["rayClusterSpec"]
    found = {group["groupName"]: group["template"] for group in cluster.get("workerGroupSpecs", [])}
    found["head"] = cluster["headGroupSpec"]["template"]
    return found | (
        {"submitter": spec["submitterPodTemplate"]} if "submitterPodTemplate" in spec else {}
    )


def _marked(pod_set, workload):
    template = deepcopy(pod_set["template"])
    metadata, pod = template["metadata"], template["spec"]
    metadata.setdefault("annotations", {})["kueue.x-k8s.io/workload"] = workload
    metadata.setdefault("labels", {})["kueue.x-k8s.io/podset"] = pod_set["name"]
    pod.setdefault("nodeSelector", {})["flavor"] = "default"
    pod.setdefault("tolerations", []).append(FLAVOR_TOLERATION)
    return template
