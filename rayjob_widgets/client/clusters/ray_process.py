"""Starts and stops a private Ray on this machine."""

import asyncio
import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import psutil
import tenacity

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.http.credentials import Credentials
from rayjob_widgets.backends.ray.backend import RayEndpoint
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.client.clusters.ports import free_ports
from rayjob_widgets.client.clusters.start_failure import (
    StartError,
    cause_of_end,
    start_failure,
    too_slow,
)
from rayjob_widgets.client.connection import connection_to
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.errors import LocalRayEndedError, RayJobError
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

_START_SECONDS = 180
_START_ATTEMPTS = 3
_SAVE_SECONDS = 10
# Ray looks at its processes once a second, and its supervisor then has the rest to end.
_END_SECONDS = 15
_KEPT_BYTES = 256 * 1024
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
# The agent takes the jobs. On a busy machine it listens long after its node is alive.
_AGENT_PORT = "dashboard-agent-listen-port"
# Each has a fixed default, on which another Ray may be listening.
_PORT_OPTIONS = ("dashboard-port", "port", "ray-client-server-port", _AGENT_PORT)
_POINTERS_TO_OTHER_RAYS = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_REDIS_ADDRESS",
    "RAY_AUTH_TOKEN_PATH",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
)

# The clusters of this process by address, so that a client given the address gets in.
running: dict[str, "LocalRay"] = {}

_logger = logging.getLogger(__name__)


class _Process:
    """One start of Ray: its supervisor, and what they print."""

    def __init__(self, options: list[str], token: str) -> None:
        self._token, self._owner = token, os.getpid()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - It lasts as long as Ray.
        self.supervisor = _spawn(options, token, self._output)
        # Set once it is known to have ended: a sentence that says why.
        self._end: str | None = None

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return self._owner == os.getpid()

    @property
    def is_running(self) -> bool:
        if not self.is_ours:  # Only its parent can poll a process.
            return psutil.pid_exists(self.supervisor.pid)
        return self._end is None and self.supervisor.poll() is None

    def last_output(self) -> str:
        # Seeking would move the place at which Ray writes.
        file = self._output.fileno()
        start = max(0, os.fstat(file).st_size - _KEPT_BYTES)
        output = os.pread(file, _KEPT_BYTES, start).decode(errors="replace")
        return mask_text(plain(output), [self._token])

    async def explain_end(self) -> LocalRayEndedError:
        """Its dashboard may stop listening some seconds before Ray says why."""
        deadline = loop_time() + _END_SECONDS
        while self.is_running and loop_time() < deadline:  # noqa: ASYNC110 - No event tells.
            await asyncio.sleep(0.1)
        return LocalRayEndedError(self.note_end())

    def note_end(self) -> str:
        if self._end is None:
            output, code = self.last_output(), self.supervisor.poll()
            cause = "its dashboard has stopped" if code is None else cause_of_end(output, code)
            sentences = [f"Ray has ended on this machine: {cause}."]
            with ignoring(OSError):
                path = data_folder() / "local-ray.log"
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.write_text(output, "utf-8")
                sentences.append(f"Its last output is in {path}.")
            self._end = " ".join([*sentences, "A submit starts a new one."])
        return self._end

    async def stop(self) -> None:
        self._end = self._end or "The local cluster was shut down."
        assert self.supervisor.stdin is not None
        self.supervisor.stdin.close()
        self.supervisor.terminate()  # A forked child of ours may hold the pipe open.
        self._output.close()
        await asyncio.to_thread(self.supervisor.wait)


class LocalRay:
    """A ``Target`` that starts Ray when first asked, and again if it has died."""

    label = "this machine"
    is_local = True

    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        self.token = secrets.token_hex(32)
        self.endpoint: RayEndpoint | None = None
        self._options = dict(options or {})
        self._process: _Process | None = None
        self._turn = asyncio.Lock()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.is_running

    async def connect(self, progress: Progress) -> RayEndpoint:
        if self._turn.locked():
            progress("Starting Ray on this machine…")
        async with self._turn:
            if self.endpoint is None or not self.is_running:
                # Ray's own time limits are fixed, and a second start finds warmer caches.
                endpoint: RayEndpoint = await tenacity.AsyncRetrying(
                    retry=tenacity.retry_if_exception(_may_pass),
                    stop=tenacity.stop_after_attempt(_START_ATTEMPTS),
                    reraise=True,
                )(self._start_afresh, progress)
                self.endpoint, running[endpoint.address] = endpoint, self
                connection_to(endpoint).owns_cluster = True
            return self.endpoint

    async def stop(self) -> None:
        async with self._turn:
            await self._stop()

    async def _start_afresh(self, progress: Progress) -> RayEndpoint:
        await self._stop()
        try:
            return await self._start(progress)
        except BaseException:
            await self._stop()
            raise

    async def _start(self, progress: Progress) -> RayEndpoint:
        if sys.platform == "win32":
            raise RayJobError("A local cluster needs Linux or macOS. Use WSL, or a remote cluster.")
        ports = dict(zip(_PORT_OPTIONS, free_ports(len(_PORT_OPTIONS)), strict=True))
        options = [f"--{name}={value}" for name, value in (ports | self._options).items()]
        address = f"http://127.0.0.1:{ports['dashboard-port']}"
        dashboard = Dashboard(address, Credentials(token=self.token), use_proxy=False)
        process = self._process = _Process(options, self.token)
        began = loop_time()
        while process.is_running and (elapsed := loop_time() - began) < _START_SECONDS:
            progress(f"Starting Ray on this machine… {elapsed:.0f}s")
            with ignoring(RayJobError, LookupError, TypeError, OSError):
                if await JobsApi(dashboard).has_live_node():
                    await _knock(ports[_AGENT_PORT])
                    dashboard.explain_end = process.explain_end
                    # Ray itself runs with a private HOME; jobs get the real one back.
                    home = {"HOME": str(Path.home())}
                    return RayEndpoint(dashboard, is_ephemeral=True, default_env=home)
            await asyncio.sleep(0.25)
        if process.is_running:
            raise too_slow(_START_SECONDS)
        raise start_failure(process.last_output())

    async def _stop(self) -> None:
        if self._process and not self._process.is_ours:
            self.endpoint = self._process = None  # A forked child only lets go of it.
        if self.endpoint and running.pop(self.endpoint.address, None):
            death = None
            if self._process and not self._process.is_running:
                _logger.warning("%s", death := self._process.note_end())
            await connection_to(self.endpoint).wind_up(_SAVE_SECONDS, death)
        if process := self._process:
            self._process = None
            await process.stop()


async def _knock(port: int) -> None:
    """Raises ``OSError`` if nothing listens there."""
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.close()


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, StartError) and error.may_pass


def _spawn(options: list[str], token: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _POINTERS_TO_OTHER_RAYS}
    no_proxy = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
    env = {
        "RAY_agent_register_timeout_ms": "120000",
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "120",
        **env,
    }
    env |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray reports even that statistics are off, unless it has no URL to report to.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        # Despite its name, this is what keeps every port on loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A job's `python` is the notebook's, even if its environment is not activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)]),
        # Keeps `pip install --user` packages importable under the private HOME.
        "PYTHONUSERBASE": site.getuserbase(),
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }
    return subprocess.Popen(
        [sys.executable, "-P", str(_SUPERVISOR), *options],
        env=env,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Interrupting the kernel must not reach Ray.
    )


shared = LocalRay()
