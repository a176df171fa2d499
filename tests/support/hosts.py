"""A real Ray of several hosts on this machine, as KubeRay would run it.

Each host has its own address, name, processes and disk, and none has a route out. What lies outside
that disk, such as a test's `tmp_path`, is seen by all, like a ReadWriteMany volume.
"""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import requests

import rayjob_widgets as rw
from rayjob_widgets.remote import prestop
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from tests.support.environments import borrowing_environment
from tests.support.programs import missing
from tests.support.waiting import wait_until

WORKER_CPUS = 2
# What the tests' head keeps of runs on other nodes.
KEPT_GB = 0.2
_NETWORK, _HEAD_NUMBER, _DASHBOARD_PORT = "10.88.0", 10, 8265
_NEW_HOST = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
# It is told when its cable is in. The host's first process reaps orphans while it waits, and takes
# all others with it once the tests have closed that pipe.
_BOOT = """
    echo booted && read cabled
    hostname "$1" && mount --bind "$2" "$3" && mount --bind "$4" /etc/hosts
    mount -t proc proc /proc && mount -t tmpfs tmpfs /dev/shm
    cd "$HOME" && shift 4
    "$@" >"$HOME/../boot.log" 2>&1 </dev/null &
    cat >/dev/null
"""
_PATIENCE = {
    "RAY_agent_register_timeout_ms": "200000",
    "RAY_worker_register_timeout_seconds": "200",
    "RAY_worker_niceness": "0",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "120",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "120",
}
_START_ATTEMPTS = 3
_PRINT_IDLE_SECONDS = """
import os, sys
from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state
nodes = get_cluster_resource_state(GcsClient(os.environ["RAY_ADDRESS"])).node_states
print(*(node.idle_duration_ms / 1000 for node in nodes if node.node_id.hex() == sys.argv[1]))
"""


class Host:
    """`disk` is where the tests see what the host has at the cluster's common path."""

    def __init__(self, cluster, name, number, arguments):
        self.name, self.ip, self.disk = name, f"{_NETWORK}.{number}", cluster.folder / name
        self._cluster = cluster
        for folder in ("home", "tmp"):
            (self.disk / folder).mkdir(parents=True)
        # Without it, the dashboard calls cloud metadata addresses.
        (self.disk / "home/ray_bootstrap_config.yaml").write_text("{}")
        with (cluster.folder / "hosts").open("a") as names:
            names.write(f"{self.ip} {name}\n")
        mounts = [self.disk, cluster.folder / "disk", cluster.folder / "hosts"]
        start = ["start", "--block", f"--node-ip-address={self.ip}", *arguments]
        self._process = _start(
            [*_NEW_HOST, "sh", "-ec", _BOOT, "sh", name, *mounts, *cluster.ray, *start],
            env=cluster.env,
        )
        cable, pid = f"cable{number}", self._process.pid
        cluster.configure(f"link add {cable} type veth peer name eth0 netns {pid}")
        cluster.configure(f"link set {cable} master bridge0 up")
        _ip(pid, "link set lo up", f"addr add {self.ip}/24 dev eth0", "link set eth0 up")
        print(file=self._process.stdin, flush=True)

    @property
    def record(self):
        """What Ray knows of it, if anything."""
        return next((node for node in self._cluster.nodes() if node["node_ip"] == self.ip), {})

    @property
    def node_id(self):
        return self.record["node_id"]

    @property
    def idle_seconds(self):
        """As an autoscaler sees them."""
        return float(self._cluster.python_inside(_PRINT_IDLE_SECONDS, self.node_id))

    @property
    def logs(self):
        return next(self.disk.glob("ray/session_2*/logs"))

    @property
    def is_on(self):
        return self._process.poll() is None

    def processes_with(self, *words):
        """Those that have all of the words in their command line."""
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if all(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def has_joined(self):
        """Waits for that. On a busy machine a raylet may give up on its agent instead."""

        def has_failed():
            log = self.disk / "boot.log"
            text = log.read_text() if log.exists() else ""
            return "exited unexpectedly" in text or "Traceback" in text

        wait_until(lambda: has_failed() or self._serves_logs())
        return not has_failed()

    def kill(self):
        """As a power cut does. Ray notices some time later."""
        self._process.kill()
        self._process.communicate()

    def start_prestop_hook(self, seconds):
        """Runs the hook that our pods have, as a kubelet does first when it evicts one."""
        hook = [self._cluster.ray[0], "-I", prestop.__file__, str(seconds)]
        inside = ["nsenter", f"--mount=/proc/{self._process.pid}/ns/mnt"]
        return subprocess.Popen([*inside, *hook], env=self._cluster.env)

    def drain(self, reason, message):
        """Tells Ray that the host is about to go. Returns whether Ray has accepted that."""
        options = ["--node-id", self.node_id, "--reason", f"DRAIN_NODE_REASON_{reason}"]
        return not self._cluster.run_inside("drain-node", *options, "--reason-message", message)

    def remove(self):
        """As an autoscaler does, which takes only an idle node."""
        wait_until(lambda: self.drain("IDLE_TERMINATION", "idle for 60 seconds"))
        wait_until(lambda: self.record["state"] == "DEAD")
        self.kill()

    def _serves_logs(self):
        record = self.record
        return record and self._cluster.get("/api/v0/logs", node_id=record["node_id"], glob="x")


class Hosts:
    """A head with no CPU, and `workers`. `env` is added to that of each host."""

    def __init__(self, **env):
        self.token, self._more_env = secrets.token_hex(16), env
        self._numbers = itertools.count(_HEAD_NUMBER + 1)
        self._hosts, self._stack = [], ExitStack()

    def __enter__(self):
        with self._stack as stack:
            # Short, since Ray's sockets lie below it.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            (disk := self.folder / "disk").mkdir()
            (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
            python = borrowing_environment(self.folder / "python")
            self.ray = [python, "-m", "ray.scripts.scripts"]
            programs = [python.parent, Path(sys.executable).parent, os.defpath, "/usr/sbin"]
            self.env = {
                "HOME": f"{disk}/home",
                "TMPDIR": f"{disk}/tmp",
                "RAY_TMPDIR": str(disk),
                "PATH": os.pathsep.join(map(str, programs)),
                "LANG": "C.UTF-8",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": self.token,
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_USAGE_STATS_REPORT_URL": "nowhere",
                "RAY_enable_autoscaler_v2": "1",
                **_PATIENCE,
                **self._more_env,
            }
            self._start_switch()
            stack.callback(lambda: [host.kill() for host in self._hosts if host.is_on])
            self.head = self._start_head()
            self.replenish()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def workers(self):
        return [host for host in self._hosts if host.is_on and host is not self.head]

    def client(self):
        return rw.RayJobClient(self.address, token=self.token)

    def replenish(self, count=2):
        """Starts workers until there are that many, once Ray has noticed those that have gone."""
        for _ in range(_START_ATTEMPTS):
            for worker in [self._start_worker() for _ in range(count - len(self.workers))]:
                if not worker.has_joined():
                    worker.kill()
        assert len(self.workers) >= count, "The workers did not start."
        on = {host.ip for host in self._hosts if host.is_on}
        wait_until(lambda: on == {n["node_ip"] for n in self.nodes() if n["state"] == "ALIVE"})

    def host_of(self, job):
        """The one that runs or ran a job's command."""
        node_id = wait_until(lambda: self.get(f"/api/jobs/{job.id}")["driver_node_id"])
        return next(host for host in self._hosts if host.record.get("node_id") == node_id)

    def run_folder(self, job, host=None, *, is_private=False):
        """Where a host, by default the head, keeps the files of a job whose id was generated."""
        logs = (host or self.head).logs
        return (logs.parent if is_private else logs) / run_folder(job.id, "")

    def nodes(self):
        answer = self.get("/api/v0/nodes", detail=1, limit=1000)
        return answer["data"]["result"]["result"] if answer else []

    def get(self, route, **query):
        """The dashboard's answer, or None if that is an error."""
        headers = {"Authorization": f"Bearer {self.token}"}
        with suppress(requests.RequestException):
            answer = requests.get(self.address + route, query, headers=headers, timeout=30)
            return answer.json() if answer.ok else None
        return None

    def configure(self, *commands):
        _ip(self._switch.pid, *commands)

    def run_inside(self, *arguments):
        """Runs a command of Ray's that talks to the head's own port, and gives its exit code."""
        return self._run_inside(*self.ray, *arguments).returncode

    def python_inside(self, code, *arguments):
        """The same for Python code, of which it gives the last line."""
        return self._run_inside(self.ray[0], "-c", code, *arguments).stdout.splitlines()[-1]

    def _run_inside(self, *command):
        env = {**self.env, "RAY_ADDRESS": f"{self.head.ip}:6379"}
        inside = [*_in_network_of(self._switch.pid), *command]
        return subprocess.run(inside, env=env, capture_output=True)

    def _start_switch(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = "http://{}:{}".format(*listener.getsockname())
            target = [listener.fileno(), f"{_NETWORK}.{_HEAD_NUMBER}", _DASHBOARD_PORT]
            program = [sys.executable, Path(__file__).with_name("switch.py"), *target]
            self._switch = _start(["unshare", "--net", *program], pass_fds=[listener.fileno()])
        self._stack.callback(self._switch.communicate)
        self.configure(
            "link set lo up",
            "link add bridge0 type bridge",
            f"addr add {_NETWORK}.1/24 dev bridge0",
            "link set bridge0 up",
        )

    def _start_head(self):
        for _ in range(_START_ATTEMPTS):
            options = ["--head", "--num-cpus=0", "--dashboard-host=0.0.0.0"]
            if (head := self._start_host("head", _HEAD_NUMBER, options)).has_joined():
                return head
            self._hosts.pop().kill()
            failure = (head.disk / "boot.log").read_text()
            shutil.rmtree(head.disk)
            with suppress(subprocess.CalledProcessError):  # It may have gone with its other end.
                self.configure(f"link del cable{_HEAD_NUMBER}")
        raise RuntimeError(f"The head did not start:\n{failure}")

    def _start_worker(self):
        number = next(self._numbers)
        options = [f"--address={self.head.ip}:6379", f"--num-cpus={WORKER_CPUS}"]
        return self._start_host(f"worker-{number - _HEAD_NUMBER}", number, options)

    def _start_host(self, name, number, options):
        self._hosts.append(Host(self, name, number, [*options, "--object-store-memory=200000000"]))
        return self._hosts[-1]


def _start(command, **options):
    """Returns once the program has printed its first line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(list(map(str, command)), text=True, **pipes, **options)
    assert process.stdout.readline()
    return process


def _in_network_of(pid):
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def _ip(pid, *commands):
    batch = [*_in_network_of(pid), "ip", "-batch", "-"]
    subprocess.run(batch, input="\n".join(commands) + "\n", text=True, check=True)


def require_namespaces():
    has_programs = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not has_programs or subprocess.run([*_NEW_HOST, "true"], capture_output=True).returncode:
        missing("The right to make namespaces", "Run as root on Linux, with iproute2 installed.")
