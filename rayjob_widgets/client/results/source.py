"""Reads the files that a job's runner has published, from its node or from its submitter pod."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.formatting import format_size
from rayjob_widgets.model.errors import (
    LogGoneError,
    NoListenerError,
    NoSuchFileError,
    RayJobError,
    UnreadableReportError,
)
from rayjob_widgets.tracing import ignoring


class ResultSource:
    """Raises ``LogGoneError`` for a file that will never be there."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._carried: Mapping[str, bytes] = {}

    @asynccontextmanager
    async def open(self, name: str) -> AsyncIterator[AsyncIterator[bytes]]:
        routes, status = self._watcher.backend.logs, self._watcher.status
        async with AsyncExitStack() as stack:
            try:
                if name not in self._carried:
                    chunks = await stack.enter_async_context(routes.runner_file(status, name))
            except NoSuchFileError:
                raise
            except RayJobError as error:
                with ignoring(LogGoneError):
                    if not self._carried and (kuberay := self._watcher.backend.kuberay):
                        self._carried = await kuberay.carried_files(status)
                if name not in self._carried:
                    is_gone = isinstance(error, LogGoneError) or (
                        self._watcher.is_ephemeral and isinstance(error, NoListenerError)
                    )
                    if is_gone:
                        raise LogGoneError("The job's cluster or node is gone.") from None
                    raise
            yield _once(self._carried[name]) if name in self._carried else chunks

    async def read(self, name: str, limit: int) -> bytes:
        content = bytearray()
        async with self.open(name) as chunks:
            async for chunk in chunks:
                content += chunk
                if len(content) > limit:
                    raise UnreadableReportError(
                        f"The job's {name} is over the limit of {format_size(limit)}."
                    )
        return bytes(content)


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content
