"""The fast tier: the async API against scripted servers, over real HTTP, on a virtual clock."""

import asyncio
import inspect
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.backends.http import clock, network
from rayjob_widgets.client.connection import close_connections
from rayjob_widgets.client.job_client import async_client
from rayjob_widgets.client.submit.submitting import Feedback
from tests.support.proxy import LOG_ROUTE, Proxy
from tests.support.scripted_kube import ScriptedKube
from tests.support.scripted_ray import ScriptedRay
from tests.support.virtual_time import VirtualLoop

# No name is looked up: every connection goes to one Unix socket.
RAY, KUBE = "http://ray.example.com:8265", "http://kube.example.com"
_EPOCH = 1_800_000_000


@dataclass
class Seen:
    method: str
    path: str
    token: str
    at: float
    sent: int = 0


class World:
    """Set `fault` to an async function of the request. If it returns None, the request passes."""

    def __init__(self):
        self.loop, self.epoch = VirtualLoop(), _EPOCH
        self.ray = ScriptedRay(self.wall_time)
        self.kube = ScriptedKube(self.ray)
        self.fault = None
        self.seen = []

    def wall_time(self):
        return self.epoch + self.loop.time()

    def client(self, **options):
        return async_client(rw.RayJobClient(RAY, **options))

    def kube_client(self, token="owner"):
        return async_client(rw.KubeRayClient("team", server=KUBE, token=token))

    async def submit(self, spec="python train.py", client=None, placement=None):
        """A bare command goes without a runner, since a scripted job runs nothing."""
        spec = rw.JobSpec(spec, runner=False) if isinstance(spec, str) else spec
        return await (client or self.client()).submit(spec, Path.cwd(), Feedback(), placement)

    async def running(self, spec="python train.py"):
        """A new job's handle, and its other end on the cluster."""
        job = await self.submit(spec)
        return job, self.ray.jobs[job.status.job_id]

    def requests(self, path="", method=None):
        return [
            request
            for request in self.seen
            if path in request.path and method in {None, request.method}
        ]

    def log_bytes(self):
        return sum(request.sent for request in self.requests(LOG_ROUTE))

    @asynccontextmanager
    async def serving(self, patch):
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True))
        await runner.setup()
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
            await web.UnixSite(runner, socket := f"{folder}/socket").start()
            patch.setattr(network, "new_connector", lambda: aiohttp.UnixConnector(socket, limit=0))
            patch.setattr(clock, "time", SimpleNamespace(time=self.wall_time))
            try:
                yield
            finally:
                await close_connections()
                await runner.cleanup()

    async def _handle(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.seen.append(seen := Seen(request.method, request.path, token, self.loop.time()))
        response = await self.fault(request) if self.fault else None
        if response is None:
            response = await (self.kube if request.host in KUBE else self.ray).handle(request)
        seen.sent = len(getattr(response, "body", None) or b"")
        return response


@pytest.fixture
def world():
    return World()


@pytest.fixture
def scripted():
    """A ScriptedRay on a port, in real time: for the blocking API, widgets and other processes."""
    with Proxy() as server:
        server.ray = ScriptedRay()
        server.fault = server.ray.handle
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an async test in its world."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    world = arguments["world"]

    async def run(patch):
        async with world.serving(patch), asyncio.timeout(7 * 24 * 3600):
            await test(**arguments)

    with (
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner(loop_factory=lambda: world.loop) as runner,
    ):
        runner.run(run(patch))
    return True
