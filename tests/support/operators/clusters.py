"""KubeRay's RayCluster controller, with a scheduler and the kubelet's probes."""

import base64
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

from tests.support.control_plane import RefusedError, now
from tests.support.kubelet import NODE
from tests.support.operators.head import Head

_NO_BASH = 'exec: "/bin/bash": stat /bin/bash: no such file or directory: unknown'
_NO_WGET = "Readiness probe failed: bash: line 1: wget: command not found"


class Clusters:
    """An image whose name holds `no-bash` or `no-wget` lacks that program.

    As in Ray 2.61, a head of that tag or a later one crashes unless it has a token or a mode.
    """

    def __init__(self, objects, ray):
        self.heads = {}
        self.makes_routes = True
        # Every node has it, as (key, value).
        self.taint = None
        # From Kubernetes 1.34 the scheduler does not.
        self.names_taints = True
        # New pods stay at this step of their start: ContainerCreating or ContainersNotReady.
        self.stage = None
        self._objects, self._ray = objects, ray
        self._uids, self._pods, self._head_pods = {}, {}, {}
        # A cluster's pods go in the background, so its next attempt can start meanwhile.
        self._pool, self._evictions = ThreadPoolExecutor(), []

    def reconcile(self):
        clusters = {
            cluster["metadata"]["name"]: cluster for cluster in self._objects.list("RayCluster")
        }
        awake = {
            n: c["metadata"]["uid"] for n, c in clusters.items() if not c["spec"].get("suspend")
        }
        for name, _ in self._uids.items() - awake.items():
            self._remove(name)
        for name in awake.keys() - self._uids.keys():
            self._uids[name] = awake[name]
            self._start(clusters[name])

    def finish_starting(self, name):
        self.stage = None
        self._remove_pods(name)
        self._start(self._objects.get("RayCluster", name))

    def restart_head(self, name):
        """`status.state` stays `ready` throughout."""
        self.heads[name].forget_jobs()
        self._remove_pods(name)
        self._start_pods(self._objects.get("RayCluster", name))

    def close(self):
        for name in list(self._uids):
            self._remove(name)
        for eviction in self._evictions:
            eviction.result()
        self._pool.shutdown()

    def _start(self, cluster):
        name, auth = cluster["metadata"]["name"], cluster["spec"].get("authOptions", {})
        if not self._start_pods(cluster):
            return
        head = Head(self._ray)
        if auth.get("enableK8sTokenAuth"):
            head.tokens = set(self._objects.plane.tokens.values())
        elif auth.get("mode") == "token":
            head.tokens = {token := secrets.token_hex(8)}
            data = {"auth_token": base64.b64encode(token.encode()).decode()}
            self._objects.create("Secret", token_secret(name), data=data)
        if self.makes_routes:
            route = {"host": f"127.0.0.1:{head.port}"}
            self._objects.create("Route", f"{name}-head-route", spec=route)
        self.heads[name] = head
        self._head_pods[name] = cluster["spec"]["headGroupSpec"]["template"]["spec"]

    def _start_pods(self, cluster):
        name, spec = cluster["metadata"]["name"], cluster["spec"]
        groups = [("head", spec["headGroupSpec"])]
        groups += [("worker", group) for group in spec.get("workerGroupSpecs", [])]
        try:
            ready = [self._start_pod(cluster, kind, group["template"]) for kind, group in groups]
            conditions = [_head_condition(ready[0], self.stage)]
        except RefusedError as error:
            ready = [False]
            conditions = [_condition("ReplicaFailure", True, "FailedCreateHeadPod", str(error))]
        state = {"state": "ready"} if all(ready) else {}
        sizes = {"desiredCPU": "3", "desiredMemory": "12Gi"}
        self._objects.set_status("RayCluster", name, conditions=conditions, **state, **sizes)
        return all(ready)

    def _start_pod(self, raycluster, kind, template):
        cluster = raycluster["metadata"]["name"]
        name, spec = f"{cluster}-{kind}-{secrets.token_hex(3)}", template["spec"]
        labels = {"ray.io/cluster": cluster, "ray.io/node-type": kind}
        tolerated = [toleration.get("key") for toleration in spec.get("tolerations", [])]
        has_node = not self.taint or self.taint[0] in tolerated
        placed = {**spec, "nodeName": NODE} if has_node else spec
        pod = self._objects.create("Pod", name, labels=labels, spec=placed)
        self._pods.setdefault(cluster, []).append(name)
        container = {key: spec["containers"][0][key] for key in ("name", "image")}
        crashes = kind == "head" and _lacks_a_token(raycluster["spec"], spec["containers"][0])
        is_ready = has_node and "no-" not in container["image"] and not (crashes or self.stage)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(is_ready)}]}
        if not has_node:
            taint = " {{{}: {}}}" if self.names_taints else "(s)"
            words = f"0/3 nodes are available: 3 node(s) had untolerated taint{taint}."
            unplaced = {"type": "PodScheduled", "status": "False"}
            status = {"conditions": [{**unplaced, "message": words.format(*self.taint)}]}
        elif "no-bash" in container["image"]:
            end = {"terminated": {"exitCode": 128, "reason": "StartError", "message": _NO_BASH}}
            state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": end}
            status["containerStatuses"] = [container | state]
        elif "no-wget" in container["image"]:
            self._objects.warn(pod, "FailedScheduling", "0/3 nodes are available")
            self._objects.warn(pod, "Unhealthy", _NO_WGET)
        elif crashes:
            end = {"terminated": {"exitCode": 1, "reason": "Error"}}
            state = {"state": end, "lastState": end, "restartCount": 2}
            status["containerStatuses"] = [container | state]
        elif self.stage == "ContainerCreating":
            state = {"state": {"waiting": {"reason": self.stage}}}
            status |= {"phase": "Pending", "containerStatuses": [container | state]}
        else:
            status["containerStatuses"] = [container | {"state": {"running": {"startedAt": now()}}}]
            self._objects.warn(pod, "Unhealthy", "Readiness probe failed: ")
        self._objects.set_status("Pod", name, **status)
        return is_ready

    def _remove_pods(self, name):
        for pod in self._pods.pop(name, []):
            self._objects.delete("Pod", pod)

    def _remove(self, name):
        del self._uids[name]
        self._remove_pods(name)
        self._objects.delete("Route", f"{name}-head-route")
        self._objects.delete("Secret", token_secret(name))
        if head := self.heads.get(name):
            head.__exit__()
            self._evictions.append(self._pool.submit(head.evict, self._head_pods.pop(name)))
            del self.heads[name]


def token_secret(cluster):
    return re.sub(r"^[^a-z]", "r", cluster[-50:])


def _lacks_a_token(cluster_spec, container):
    tag = re.search(r":(?:2\.(\d+)\.\d+|latest)", container["image"])
    needs_one = tag and int(tag[1] or 61) >= 61
    variables = {variable["name"]: variable.get("value") for variable in container.get("env", [])}
    has_one = cluster_spec.get("authOptions", {}).get("mode") == "token"
    is_turned_off = variables.get("RAY_AUTH_MODE") == "disabled"
    return needs_one and not (has_one or is_turned_off or "RAY_AUTH_TOKEN" in variables)


def _head_condition(is_ready, stage):
    if is_ready:
        return _condition("HeadPodReady", True, "HeadPodRunningAndReady")
    message = "containers with unready status: [ray-head]"
    if stage == "ContainerCreating":
        return _condition("HeadPodReady", False, stage, f"{message}; ray-head: ")
    return _condition("HeadPodReady", False, "ContainersNotReady", message)


def _condition(kind, holds, reason, message=""):
    facts = {"reason": reason, "message": message, "lastTransitionTime": now()}
    return {"type": kind, "status": str(holds), **facts}
