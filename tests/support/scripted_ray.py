"""A dashboard whose jobs do only what a test tells them to. It answers as Ray 2.61 does."""

import fnmatch
import platform
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate

from aiohttp import web

HEAD = "node:__internal_head__"


@dataclass
class ScriptedJob:
    ray: "ScriptedRay"
    info: dict
    log: bytearray = field(default_factory=bytearray)

    def say(self, output):
        self.log += output.encode() if isinstance(output, str) else output

    def end(self, status="SUCCEEDED", code=0):
        self.info.update(status=status, driver_exit_code=code, end_time=self.ray.milliseconds())


def last_lines(log, count):
    start = len(log) - 1
    for _ in range(count):
        if (start := log.rfind(b"\n", 0, max(start, 0))) < 0:
            break
    return bytes(log[start + 1 if count > 0 else 0 :])


def state_answer(request, rows):
    """As the state API gives rows: filtered, sorted by id, and then cut."""
    parts = (
        request.query.getall(f"filter_{part}", ()) for part in ("keys", "predicates", "values")
    )
    for key, predicate, value in zip(*parts, strict=True):
        rows = [row for row in rows if (row.get(key) == value) == (predicate == "=")]
    id_key = f"{request.path.rpartition('/')[2][:-1]}_id"
    listed = sorted(rows, key=lambda row: row.get(id_key, ""))[: int(request.query["limit"])]
    result = {"result": listed, "num_filtered": len(rows), "num_after_truncation": len(rows)}
    return web.json_response({"data": {"result": result}})


class ScriptedRay:
    def __init__(self, clock=time.time):
        self.jobs = {}
        self.packages = {}
        # How far its clock is ahead of the client's.
        self.skew = 0
        # A folder to serve as the node's log folder, in place of the jobs' scripted logs.
        self.logs = None
        # Whether a missing file is served as an empty one, as a busy Ray often does.
        self.is_busy = False
        self.python = platform.python_version()
        # The text of `ray status`, which is all that autoscaler v2 reports.
        self.report = "Total Usage:\n 1.0/2.0 CPU\n"
        # Rows of the state API. A node also has its `hostname`, and whether it `answers`.
        self.nodes, self.actors, self.tasks = [], [], []
        self.add_node("node", {"CPU": 2, HEAD: 1})["is_head_node"] = True
        self._clock = clock

    def add_node(self, name, resources):
        """Its name is also its id."""
        address = f"10.0.0.{len(self.nodes) + 1}"
        node = {"node_id": name, "node_ip": address, "node_name": address, "hostname": name}
        node |= {"is_head_node": False, "state": "ALIVE", "answers": True, "end_time_ms": 0}
        self.nodes.append({**node, "resources_total": resources})
        return self.nodes[-1]

    def lose(self, node, message="Unexpected termination: health check failed"):
        node.update(state="DEAD", state_message=message, end_time_ms=self.milliseconds())
        node["answers"] = False

    def milliseconds(self):
        return round((self._clock() + self.skew) * 1000)

    def add(self, job_id, /, **info):
        """A job that runs."""
        usual = {"type": "SUBMISSION", "status": "RUNNING", "entrypoint": "python train.py"}
        usual |= {"submission_id": job_id, "driver_node_id": "node", "message": ""}
        self.jobs[job_id] = ScriptedJob(self, {**usual, "start_time": self.milliseconds(), **info})
        return self.jobs[job_id]

    async def handle(self, request):
        response = await self._answer(request, request.path.rpartition("/api/")[2].split("/"))
        response.headers["Date"] = formatdate(self.milliseconds() / 1000, usegmt=True)
        return response

    async def _answer(self, request, route):
        match request.method, route:
            case "GET", ["version"]:
                return web.json_response({"version": "4", "ray_version": "2.61.0"})
            case "GET", ["cluster_status"]:
                report = self.report if request.query.get("format") == "1" else None
                return web.json_response({"data": {"clusterStatus": report}})
            case "GET", ["jobs", ""]:
                return web.json_response([job.info for job in self.jobs.values()])
            case "POST", ["jobs", ""]:
                return self._create(await request.json())
            case method, ["jobs", job_id, *action]:
                return await self._answer_for_job(request, method, job_id, action)
            case "GET", ["packages", "gcs", name]:
                return web.Response(status=200 if name in self.packages else 404)
            case "PUT", ["packages", "gcs", name]:
                self.packages[name] = await request.content.read()
                return web.Response()
            case "GET", ["v0", "nodes" | "actors" | "tasks" as kind]:
                return state_answer(request, getattr(self, kind))
            case "GET", [*_, "nodes"]:
                raylets = [
                    {"nodeId": node["node_id"], "nodeManagerHostname": node["hostname"]}
                    for node in self.nodes
                ]
                return web.json_response({"data": {"summary": [{"raylet": r} for r in raylets]}})
            case "GET", ["v0", "logs"]:
                [node] = [
                    node for node in self.nodes if node["node_id"] == request.query["node_id"]
                ]
                listing = {"data": {"result": self._files_like(request.query["glob"])}}
                return web.json_response(listing, status=200 if node["answers"] else 500)
            case "GET", ["v0", "cluster_metadata"]:
                return web.json_response(
                    {"data": {"pythonVersion": self.python, "rayVersion": "2.61.0"}}
                )
            case "GET", ["v0", "logs", "file"] if self._is_dead(request.query["node_id"]):
                return web.Response(status=500, text="Agent for node id: ... doesn't exist.")
            case "GET", ["v0", "logs", "file"] if self.logs:
                with suppress(OSError):
                    content = (self.logs / request.query["filename"]).read_bytes()
                    return web.Response(body=last_lines(content, int(request.query["lines"])))
                return self._no_such_file()
            case "GET", ["v0", "logs", "file"]:
                job_id = request.query["filename"].removeprefix("job-driver-").removesuffix(".log")
                if job_id not in self.jobs:
                    return self._no_such_file()
                body = last_lines(self.jobs[job_id].log, int(request.query["lines"]))
                return web.Response(body=body)
        return web.Response(status=404, text="404: Not Found")

    def _is_dead(self, node_id):
        return any(node["node_id"] == node_id and node["state"] == "DEAD" for node in self.nodes)

    def _files_like(self, pattern):
        if self.logs:
            names = [str(path.relative_to(self.logs)) for path in self.logs.glob(pattern)]
        else:
            names = fnmatch.filter([f"job-driver-{job_id}.log" for job_id in self.jobs], pattern)
        return {"internal": names} if names else {}

    def _no_such_file(self):
        if self.is_busy:
            return web.Response()
        return web.Response(status=500, text="A file is not found at: ...")

    def _create(self, body):
        if (job_id := body["submission_id"]) in self.jobs:
            return web.Response(status=500, text=f"Job with submission_id {job_id} already exists.")
        body.setdefault("runtime_env", {})
        self.add(job_id, **{key: body[key] for key in ("entrypoint", "runtime_env", "metadata")})
        return web.json_response({"submission_id": job_id})

    async def _answer_for_job(self, request, method, job_id, action):
        if (job := self.jobs.get(job_id)) is None:
            return web.Response(status=404, text=f"Job {job_id} does not exist")
        is_active = job.info["status"] in {"PENDING", "RUNNING"}
        text = (
            job.log.decode().replace("\r\n", "\n").replace("\r", "\n") if "logs" in action else ""
        )
        match method, action:
            case "POST", ["stop"]:
                if is_active:
                    job.end("STOPPED", None)
                return web.json_response({"stopped": is_active})
            case "DELETE", _ if is_active:
                return web.Response(status=500, text="It is in a non-terminal state.")
            case "DELETE", _:
                del self.jobs[job_id]
                if self.milliseconds() < job.info["end_time"] + 1000:  # Ray is still watching it.
                    self.add(job_id, status="FAILED")
                return web.json_response({"deleted": True})
            case "GET", ["logs"] if self.logs:
                text = (self.logs / f"job-driver-{job_id}.log").read_text(errors="replace")
                return web.json_response({"logs": text})
            case "GET", ["logs"]:
                return web.json_response({"logs": text})
            case "GET", ["logs", "tail"]:
                await (socket := web.WebSocketResponse()).prepare(request)
                await socket.send_str(text)
                await socket.close()
                return socket
        return web.json_response(job.info)
