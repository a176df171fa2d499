"""Starts and stops a private Ray on this machine."""

import asyncio
import os
import re
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.credentials import Credentials
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.spec.masking import mask_text

_START_SECONDS = 180
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
# Each has a fixed default, on which another Ray may be listening.
_PORT_OPTIONS = ("dashboard-port", "port", "ray-client-server-port", "dashboard-agent-listen-port")
_POINTERS_TO_OTHER_RAYS = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_REDIS_ADDRESS",
    "RAY_AUTH_TOKEN_PATH",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
)

# The clusters of this process by address, so that a client given the address gets in.
running: dict[str, RayBackend] = {}


class _DiedError(RayJobError):
    """Ray ended while it was starting."""


class LocalRay:
    """A ``Target`` that starts Ray when first asked, and again if it has died."""

    label = "this machine"

    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        self.token = secrets.token_hex(32)
        self._options = dict(options or {})
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._backend: RayBackend | None = None
        self._turn = asyncio.Lock()

    @property
    def backend(self) -> RayBackend | None:
        """The last back end, even if stopped: its jobs' saved logs still open."""
        return self._backend

    @property
    def is_running(self) -> bool:
        return self._supervisor is not None and self._supervisor.poll() is None

    async def connect(self, progress: Progress) -> RayBackend:
        if self._turn.locked():
            progress("Starting Ray on this machine…")
        async with self._turn:
            if self._backend is None or not self.is_running:
                try:
                    self._backend = await self._start_afresh(progress)
                except _DiedError:
                    # With cold caches, an older Ray's dashboard can miss its own time limit.
                    self._backend = await self._start_afresh(progress)
                running[self._backend.address] = self._backend
            return self._backend

    async def stop(self) -> None:
        async with self._turn:
            await self._stop()

    async def _start_afresh(self, progress: Progress) -> RayBackend:
        await self._stop()
        try:
            return await self._start(progress)
        except BaseException:
            await self._stop()
            raise

    async def _start(self, progress: Progress) -> RayBackend:
        if sys.platform == "win32":
            raise RayJobError("A local cluster needs Linux or macOS. Use WSL, or a remote cluster.")
        ports = dict(zip(_PORT_OPTIONS, _free_ports(len(_PORT_OPTIONS)), strict=True))
        options = [f"--{name}={value}" for name, value in (ports | self._options).items()]
        address = f"http://127.0.0.1:{ports['dashboard-port']}"
        dashboard = Dashboard(address, Credentials(token=self.token), use_proxy=False)
        # Ray itself runs with a private HOME; jobs get the real one back.
        backend = RayBackend(dashboard, default_env={"HOME": str(Path.home())}, is_ephemeral=True)
        with tempfile.TemporaryFile() as output:
            self._supervisor = _spawn(options, self.token, output)
            began = time.monotonic()
            while self.is_running and (elapsed := time.monotonic() - began) < _START_SECONDS:
                progress(f"Starting Ray on this machine… {elapsed:.0f}s")
                with suppress(RayJobError):
                    if await backend.has_live_node():
                        return backend
                await asyncio.sleep(0.25)
            output.seek(0)
            lines = plain(output.read().decode(errors="replace")).strip().splitlines()
        if self.is_running:
            raise RayJobError(
                f"Ray did not start in {_START_SECONDS} s. Is this machine overloaded?"
            )
        errors = [line for line in lines if re.match(r"[\w.]*(?:Error|Exception): \S", line)]
        cause = shorten(
            mask_text((errors or lines or ["it gave no reason"])[-1], [self.token]), 400
        )
        raise _DiedError(
            f"Ray did not start on this machine: {cause.rstrip('.')}. "
            "Check that ray[default] is installed, and that there is free memory and disk."
        )

    async def _stop(self) -> None:
        if self._backend:
            running.pop(self._backend.address, None)
        if supervisor := self._supervisor:
            self._supervisor = None
            assert supervisor.stdin is not None
            supervisor.stdin.close()
            supervisor.terminate()  # A forked child of ours may hold the pipe open.
            await asyncio.to_thread(supervisor.wait)


def _spawn(options: list[str], token: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _POINTERS_TO_OTHER_RAYS}
    no_proxy = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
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


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]


shared = LocalRay()
