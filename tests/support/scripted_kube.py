"""An API server that only stores objects, and proxies every dashboard to one ScriptedRay."""

import asyncio
import json
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web

from rayjob_widgets.backends.kuberay.api.objects import dig
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in


class ScriptedKube:
    def __init__(self, ray):
        self.ray = ray
        self.objects = defaultdict(dict)
        # For each token, the (verb, kind) pairs that it may not use.
        self.forbidden = defaultdict(set)
        # What Kueue's visibility API lists.
        self.line = []
        self._watches = []
        self._created = 0

    def set_status(self, name, **status):
        rayjob = self.objects["rayjobs"][name]
        rayjob.setdefault("status", {}).update(status)
        self._announce("MODIFIED", rayjob)

    def start(self, name):
        """Do what KubeRay would until the job runs, and return the job on Ray."""
        cluster = f"{name}-{len(self.ray.jobs)}"
        self.objects["rayclusters"][cluster] = {"metadata": {"name": cluster}}
        running = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
        self.set_status(name, **running, jobId=cluster, rayClusterName=cluster)
        secret = next(iter(self.objects["secrets"].values()), None)
        return self.ray.add(cluster, **request_in(self.objects["rayjobs"][name], secret))

    def remove_cluster(self, name, **status):
        state = self.objects["rayjobs"][name]["status"]
        del self.objects["rayclusters"][state["rayClusterName"]]
        self.set_status(name, jobStatus="", jobId="", rayClusterName="", **status)

    async def handle(self, request):
        if "/proxy/" in request.path:
            return await self.ray.handle(request)
        if request.path.endswith("/selfsubjectaccessreviews"):
            return web.json_response({"status": {"allowed": True}})
        if request.path.startswith("/apis/visibility."):
            return web.json_response({"items": self.line}) if self.line else _failure(503)
        kind, _, name = request.path.partition("/namespaces/")[2].partition("/")[2].partition("/")
        verb = request.method.lower() if name or request.method != "GET" else "list"
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if (verb, kind) in self.forbidden[token]:
            return _failure(403, message=f"forbidden: User cannot {verb} resource {kind}")
        stored = self.objects[kind]
        if verb == "list" and "watch" in request.query:
            return await self._watch(request)
        if verb == "list":
            items = [item for item in stored.values() if _is_selected(item, request.query)]
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})
        if verb == "post":
            return self._create(stored, await request.json(), "dryRun" in request.query)
        if name not in stored:
            return _failure(404, message="not found", details={"name": name})
        if verb == "patch":
            _merge(stored[name], await request.json())
        if verb == "delete" and kind == "rayjobs":
            self._announce("DELETED", stored[name])
        return web.json_response(stored.pop(name) if verb == "delete" else stored[name])

    def _announce(self, change, rayjob):
        for watch in self._watches:
            metadata = {**rayjob["metadata"], "resourceVersion": "1"}
            watch.put_nowait(
                json.dumps({"type": change, "object": rayjob | {"metadata": metadata}})
            )

    def _create(self, stored, body, is_trial):
        if body["metadata"]["name"] in stored:
            return _failure(409, message="already exists")
        self._created += 1
        now = datetime.fromtimestamp(self.ray.milliseconds() // 1000, UTC).isoformat()
        body["metadata"] |= {
            "uid": f"uid-{self._created}",
            "creationTimestamp": now,
            "namespace": "team",
        }
        if not is_trial:
            stored[body["metadata"]["name"]] = body
        return web.json_response(body)

    async def _watch(self, request):
        self._watches.append(changes := asyncio.Queue())
        await (response := web.StreamResponse()).prepare(request)
        try:
            while True:
                await response.write(f"{await changes.get()}\n".encode())
        finally:
            self._watches.remove(changes)


def _is_selected(kube_object, query):
    labels = kube_object["metadata"].get("labels") or {}
    found = {
        "labelSelector": labels.get,
        "fieldSelector": lambda path: dig(kube_object, *path.split(".")),
    }
    return all(
        value_of(key) == value
        for selector, value_of in found.items()
        for key, _, value in (term.partition("=") for term in query.get(selector, "").split(","))
        if key
    )


def _failure(status, **body):
    return web.json_response(body, status=status)


def _merge(target, changes):
    for key, value in changes.items():
        if isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value
