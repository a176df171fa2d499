"""A stand-in for a kubelet: it runs a pod's command as a process, and serves its log."""

import asyncio
import base64
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from rayjob_widgets.remote import prestop
from tests.support.pip_index import server_tls
from tests.support.proxy import Proxy

NODE = "loopback"
_PATH = str(Path(sys.executable).parent) + os.pathsep + os.defpath
# A container's first process gets no signal for which it has no handler.
_AS_PROCESS_1 = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]


class Kubelet(Proxy):
    def __init__(self, plane, folder):
        super().__init__(tls=server_tls(plane.authority))
        self.fault = self._serve_log
        self._folder = Path(folder)
        self._processes = {}
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        }
        plane.namespace(None).create("Node", NODE, status=status)

    def log_path(self, namespace, pod):
        (self._folder / namespace / pod).mkdir(parents=True, exist_ok=True)
        return self._folder / namespace / pod / "output"

    def last_words(self, namespace, pod):
        path = self.log_path(namespace, pod).with_name("last-words")
        return path.read_text() if path.exists() else ""

    def run(self, objects, name, pod_spec):
        """Start the pod, or give None while a Secret that it needs is missing."""
        log = self.log_path(objects.name, name)
        [container] = pod_spec["containers"]
        paths = {"/dev/termination-log": log.with_name("last-words")}
        volumes = {volume["name"]: volume for volume in pod_spec.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            if (files := _files_of(objects, volumes[mount["name"]])) is None:
                return None
            folder = paths[mount["mountPath"]] = log.with_name(mount["name"])
            folder.mkdir(exist_ok=True)
            for key, content in files.items():
                (folder / key).write_bytes(content)
        env = {"PATH": _PATH}
        for variable in container.get("env", []):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                if (entries := _entries(objects, source["name"])) is None:
                    return None
                env[variable["name"]] = entries[source["key"]].decode()
            else:
                value = _expanded(variable["value"], env)
                env[variable["name"]] = str(paths.get(value, value))
        with log.open("wb") as output:
            command = [_expanded(word, env) for word in container["command"]]
            process = subprocess.Popen(
                [*_AS_PROCESS_1, *command], env=env, cwd=log.parent, stdout=output, stderr=output
            )
        self._processes[log] = process
        return process

    async def _serve_log(self, request):
        _, _, namespace, pod, _ = request.path.split("/")
        path = self.log_path(namespace, pod)
        if limit := request.query.get("limitBytes"):
            return web.Response(body=path.read_bytes()[: int(limit)])
        response = web.StreamResponse()
        await response.prepare(request)
        process = self._processes.get(path) if request.query.get("follow") else None
        with path.open("rb") as log:
            while process and process.poll() is None:
                await response.write(log.read())
                await asyncio.sleep(0.05)
            await response.write(log.read().replace(b"\r\n", b"\n"))  # As containerd does.
        return response


def run_prestop_hook(pod_spec, session, runs):
    """Returns when the pod's hook has ended, or its grace period has. Then its processes may go.

    The stand-in clusters share one Ray, so the hook is shown only the `runs` of its own.
    """
    [container] = pod_spec["containers"]
    if not (command := container.get("lifecycle", {}).get("preStop", {}).get("exec", {})):
        return
    # Another's hook would run on this machine, and codeflare's ends every Ray on it.
    if Path(prestop.__file__).read_text("utf-8") not in command["command"]:
        return
    with tempfile.TemporaryDirectory() as folder, suppress(subprocess.TimeoutExpired):
        (view := Path(folder, "ray/session_latest")).joinpath("rayjob_widgets").mkdir(parents=True)
        (view / "logs").symlink_to(session / "logs")
        for run in runs:
            (view / run).symlink_to(session / run)
        env = {"PATH": _PATH, "RAY_TMPDIR": folder}
        grace = pod_spec.get("terminationGracePeriodSeconds", 30)
        subprocess.run(command["command"], env=env, timeout=grace, check=True)


def _files_of(objects, volume):
    if "projected" in volume:
        return {"token": objects.plane.tokens["workbench"].encode()}
    return _entries(objects, volume["secret"]["secretName"])


def _entries(objects, name):
    secret = objects.get("Secret", name)
    return secret and {key: base64.b64decode(value) for key, value in secret["data"].items()}


def _expanded(text, env):
    """As Kubernetes reads a command or a value."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)
