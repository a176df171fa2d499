"""Ray's ways to read a driver's log, and the files of its runner.

``/api/v0/logs/stream`` is never used: each finished job would hold one of the server's
slots for good, until the state API failed for everyone.
"""

import glob
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    asynccontextmanager,
)
from urllib.parse import urlencode

from rayjob_widgets.backends.base import FallbackLog
from rayjob_widgets.backends.http.failures import RefusedRequestError
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.dashboard import TRANSFER_TIME_LIMIT, Dashboard
from rayjob_widgets.backends.ray.jobs_api import job_route
from rayjob_widgets.backends.ray.known_jobs import KnownJobs
from rayjob_widgets.logs.storage.merging import peek
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    LogBlockedError,
    LogGoneError,
    NoSuchFileError,
    UnauthorizedError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.remote.rayjob_runner.protocol import (
    CHECKPOINT_FOLDER,
    HEAD,
    LOG_COPY,
    PARTIAL,
    PIECES,
    path_in_logs,
    run_folder,
)
from rayjob_widgets.tracing import ignoring

# The answer for a whole log as text is one JSON string, which must fit in memory.
_MAX_TEXT_BYTES = 64 * 1024**2
_BLOCKED = {0, 200, 400, 404, 405, 501}
# Ray 2.47 fails with this where later versions send an empty answer.
_EMPTY_IN_OLDER_RAY = "Server got itself in trouble"

_logger = logging.getLogger(__name__)


class _NodeGoneError(LogGoneError):
    """Ray has no such node, or takes it for dead."""


class RayLogRoutes:
    def __init__(self, dashboard: Dashboard, known_jobs: KnownJobs) -> None:
        self._dashboard = dashboard
        self._known_jobs = known_jobs
        self._head_id: str | None = None

    def exists(self, status: JobState) -> bool:
        return status.driver_node_id is not None

    async def secrets(self, status: JobState) -> list[str]:
        try:
            return job_info.secrets_of(await self._known_jobs.info(status))
        except JobNotFoundError:
            raise LogGoneError("The cluster no longer knows this job.") from None

    def read(
        self, status: JobState, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self._open(status.driver_node_id, f"job-driver-{status.job_id}.log", lines)

    @asynccontextmanager
    async def runner_file(
        self, status: JobState, name: str, lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Opens a runner's file. An ended job's files are on the head, or else on its own node."""
        if not self.exists(status):
            raise NoSuchFileError("The job has not started.")
        async with AsyncExitStack() as stack:
            chunks = None
            if name.startswith(f"{CHECKPOINT_FOLDER}/"):
                opening = self._open_head_file(_in_run(status, name))
                chunks = await stack.enter_async_context(opening)
            elif status.phase.is_final and name != HEAD and not name.startswith(f"{PIECES}/"):
                with ignoring(LogGoneError):
                    chunks = await stack.enter_async_context(
                        self._open_on_head(status, name, lines)
                    )
            if chunks is None:
                opening = self._open(status.driver_node_id, _in_run(status, name), lines)
                chunks = await stack.enter_async_context(opening)
            yield chunks

    @asynccontextmanager
    async def _open_on_head(
        self, status: JobState, name: str, lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Opens the copy that a runner on another node has sent to the head."""
        if await self._head() in {None, status.driver_node_id}:
            raise NoSuchFileError("The head has no copy.")
        async with self._open_head_file(_in_run(status, name), lines) as chunks:
            yield chunks

    async def head_file(self, filename: str) -> bytes:
        """A small file below the head's log folder. Raises ``NoSuchFileError`` without one."""

        async def read() -> bytes:
            async with self._open_head_file(filename) as chunks:
                return b"".join([chunk async for chunk in chunks])

        # A file that appears just after the dashboard has missed it reads as empty, or as an error.
        with ignoring(RefusedRequestError):
            if content := await read():
                return content
        return await read()

    async def _head(self) -> str | None:
        self._head_id = self._head_id or await _find_head(self._dashboard)
        return self._head_id

    @asynccontextmanager
    async def _open_head_file(
        self, filename: str, lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        if (head := await self._head()) is None:
            raise LogBlockedError("Ray's state API does not say which node is the head.")
        try:
            async with self._open(head, filename, lines) as chunks:
                yield chunks
        except _NodeGoneError:
            self._head_id = None
            raise

    @asynccontextmanager
    async def _open(
        self, node_id: str | None, filename: str, lines: int | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        query = {
            "node_id": node_id,
            "filename": filename,
            "lines": lines or -1,
            "timeout": TRANSFER_TIME_LIMIT,
            "format": "text",  # Before 2.45, Ray otherwise puts a digit before each chunk.
        }
        route = f"/api/v0/logs/file?{urlencode(query)}"
        async with AsyncExitStack() as stack:
            try:
                opening = self._dashboard.open("GET", route, is_transfer=True)
                response = await stack.enter_async_context(opening)
            except UnauthorizedError as error:
                # This raises in turn, unless it is the log's route alone that is closed to us.
                await self._dashboard.call("GET", "/api/version")
                raise LogBlockedError(str(error)) from None
            except RefusedRequestError as error:
                if "Agent for node" in error.text:
                    raise _NodeGoneError("The node that ran this job is gone.") from None
                if "file is not found" in error.text or (
                    _EMPTY_IN_OLDER_RAY in error.text and await self._is_missing(node_id, filename)
                ):
                    raise _missing(filename) from None
                raise (LogBlockedError(str(error)) if error.status in _BLOCKED else error) from None
            first_byte, chunks = await peek(response.content.iter_any(), 1)
            # A busy dashboard often loses the error for a missing file, and sends an empty one.
            if not first_byte and await self._is_missing(node_id, filename):
                raise _missing(filename)
            yield chunks

    async def _is_missing(self, node_id: str | None, filename: str) -> bool:
        query = urlencode({"node_id": node_id, "glob": glob.escape(filename)})
        try:
            answer = await self._dashboard.call("GET", f"/api/v0/logs?{query}")
            return not any(answer["data"]["result"].values())
        except (RefusedRequestError, UnauthorizedError, LookupError, TypeError) as error:
            _raise_if_transient(error)
            _logger.debug("%s is taken for empty, since it cannot be listed: %r", filename, error)
            return False

    async def replay(self, status: JobState, *, follow: bool) -> AsyncGenerator[bytes, None]:
        route = f"{job_route(status.job_id)}/logs"
        fault = None
        if not follow:
            # Preferred because it reports faults; the websocket just closes as if all were well.
            try:
                yield await _whole_text(self._dashboard, route)
                return
            except LogGoneError as error:
                if not status.phase.is_final:
                    raise
                fault = error
        async with aclosing(self._dashboard.messages(f"{route}/tail")) as messages:
            async for message in messages:
                yield message.encode()
        if fault:
            raise fault

    @asynccontextmanager
    async def fallback(self, status: JobState, *, follow: bool) -> AsyncIterator[FallbackLog]:
        if not (status.has_runner and status.phase.is_final):
            raise LogGoneError("Ray keeps no second copy of a log.")
        async with AsyncExitStack() as stack:
            try:
                chunks = await stack.enter_async_context(self._open_on_head(status, LOG_COPY))
            except NoSuchFileError:
                start = await stack.enter_async_context(
                    self._open_on_head(status, LOG_COPY + PARTIAL)
                )
                chunks = _with_gap(start)
            yield FallbackLog("the head's copy", chunks, is_whole=True, is_exact=True)

    async def check_dashboard(self, status: JobState) -> None:
        await self._dashboard.call("GET", job_route(status.job_id))


def _in_run(status: JobState, name: str) -> str:
    return path_in_logs(run_folder(status.job_id, status.nonce), name)


def _missing(filename: str) -> LogGoneError:
    if "/" in filename:
        return NoSuchFileError(
            "The cluster does not have it. An old run's files may have been removed to make room."
        )
    return LogGoneError("The node that ran this job no longer has its log.")


def _raise_if_transient(error: Exception) -> None:
    """Raises a server error, so that it is retried and no guess is kept as the truth."""
    if isinstance(error, RefusedRequestError) and error.status >= 500:
        raise error


async def _find_head(dashboard: Dashboard) -> str | None:
    """Returns the head's node id, or None if Ray's state API does not tell."""
    query = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE"}
    try:
        answer = await dashboard.call("GET", f"/api/v0/nodes?limit=10000&{urlencode(query)}")
        nodes = answer["data"]["result"]["result"]
        return next((str(node["node_id"]) for node in nodes if node.get("is_head_node")), None)
    except (RefusedRequestError, UnauthorizedError, LookupError, TypeError) as error:
        _raise_if_transient(error)
        _logger.debug("The head of %s was not found: %r", dashboard.address, error)
        return None


async def _with_gap(start: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in start:
        yield chunk
    raise LogGoneError("The log's end had not reached the head.")


async def _whole_text(dashboard: Dashboard, route: str) -> bytes:
    try:
        async with dashboard.open("GET", route, is_transfer=True) as response:
            if (response.content_length or 0) > _MAX_TEXT_BYTES:
                raise LogGoneError("Without Ray's state API, a log over 64 MiB cannot be checked.")
            return str((await response.json())["logs"]).encode()
    except RefusedRequestError as error:
        if "UnicodeDecodeError" in error.text:
            raise LogGoneError(
                "The log is not valid UTF-8, and only Ray's state API can send the rest of it."
            ) from None
        raise
