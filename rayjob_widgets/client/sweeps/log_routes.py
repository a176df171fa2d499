"""Reads a trial's log and files from its cluster, or else from what its sweep has gathered."""

import zipfile
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
)
from typing import IO

from rayjob_widgets.backends.base import FallbackLog, LogRoutes
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.model.errors import LogGoneError, RayJobError, UnreachableError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.remote.rayjob_runner.protocol import CHECKPOINT_FOLDER, HEAD
from rayjob_widgets.remote.rayjob_sweep import LOG, archive_name, large_file_name

_CHUNK_BYTES = 1024**2


class TrialLogRoutes:
    def __init__(self, board: Board) -> None:
        self._board = board

    def exists(self, status: JobState) -> bool:
        return status.driver_node_id is not None

    async def secrets(self, status: JobState) -> list[str] | None:
        """The sweep's job has those of all its trials."""
        return await self._routes.secrets(self._board.sweep.status)

    def read(
        self, status: JobState, lines: int | None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self._routes.read(status.on_ray(), lines)

    @asynccontextmanager
    async def runner_file(
        self, status: JobState, name: str, lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with AsyncExitStack() as stack:
            try:
                opening = self._routes.runner_file(status.on_ray(), name, lines)
                chunks = await stack.enter_async_context(opening)
            except RayJobError:
                if name.partition("/")[0] in {HEAD, CHECKPOINT_FOLDER} or not self._is_gathered:
                    raise
                chunks = await stack.enter_async_context(self._gathered(status, name))
            yield chunks

    def replay(self, status: JobState, *, follow: bool) -> AsyncGenerator[bytes, None]:
        return self._routes.replay(status.on_ray(), follow=follow)

    @asynccontextmanager
    async def fallback(self, status: JobState, *, follow: bool) -> AsyncIterator[FallbackLog]:
        async with AsyncExitStack() as stack:
            try:
                opening = self._routes.fallback(status.on_ray(), follow=follow)
                log = await stack.enter_async_context(opening)
            except RayJobError:
                if not self._is_gathered:
                    raise
                chunks = await stack.enter_async_context(self._gathered(status, LOG))
                log = FallbackLog("the sweep's copy", chunks, is_whole=True, is_exact=True)
            yield log

    async def check_dashboard(self, status: JobState) -> None:
        await self._routes.check_dashboard(status.on_ray())

    @property
    def _routes(self) -> LogRoutes:
        return self._board.sweep.backend.logs

    @property
    def _is_gathered(self) -> bool:
        return self._board.sweep.status.rayjob.has_own_cluster

    @asynccontextmanager
    async def _gathered(self, status: JobState, name: str) -> AsyncIterator[AsyncIterator[bytes]]:
        assert status.trial is not None
        results, number = self._board.results, status.trial.number
        if not self._board.sweep.status.phase.is_final:
            raise UnreachableError("The trial's node does not answer. Its sweep's copy comes last.")
        report = await results.report()
        large, small = report.find(large_file_name(number, name)), report.find(archive_name(number))
        with ExitStack() as stack:
            try:
                if large:
                    file = stack.enter_context(await results.open(large))
                elif small:
                    packed = stack.enter_context(await results.open(small))
                    archive = stack.enter_context(zipfile.ZipFile(packed))
                    file = stack.enter_context(archive.open(name))
                else:
                    raise KeyError(name)
                yield _chunks(file)
            except (KeyError, zipfile.BadZipFile, zlib.error):
                raise LogGoneError("The sweep's cluster went before this was copied.") from None


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
