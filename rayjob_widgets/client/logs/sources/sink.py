"""The one way by which a job's bytes reach its saved log, whichever source they come from."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace

from rayjob_widgets.backends.base import LogRoutes
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.tasks.signals import Pacer
from rayjob_widgets.logs.storage.saved_log import SavedLog
from rayjob_widgets.model.state import JobState
from rayjob_widgets.secrets.redaction import redacted


@dataclass(repr=False)
class LogSink:
    watcher: Watcher
    saved: SavedLog
    # A source takes a turn for each request after the first of a read.
    pacer: Pacer
    on_data: Callable[[], None]
    # Is called with the offset from which the log's bytes were replaced.
    on_rewind: Callable[[int], None]
    # Is called with the size of the run's spool of metrics, which the log's head gives.
    on_metrics: Callable[[int], None] = lambda _size: None
    _secrets: list[str] = field(default_factory=list)

    @property
    def status(self) -> JobState:
        return self.watcher.status

    @property
    def routes(self) -> LogRoutes:
        return self.watcher.backend.logs

    async def learn_secrets(self) -> bool:
        """Fetches the secrets, and returns whether the log was rewound to mask them.

        Output that cannot be masked is not saved.
        """
        secrets = await self.routes.secrets(self.status)
        self._secrets = secrets or []
        if secrets is None:
            self.saved.hold_back()
        elif self.saved.is_held_back:
            self.saved.discard_held_back()
            self.on_rewind(self.saved.file.size)
            return True
        return False

    async def masked(
        self, chunks: AsyncIterator[bytes], *, has_ended: bool
    ) -> AsyncIterator[bytes]:
        async for chunk in redacted(chunks, self._secrets, has_ended=has_ended):
            size = self.saved.file.size
            yield chunk
            if self.saved.file.size != size:
                self.on_data()

    def give_up_exactness(self) -> None:
        self.saved.save(replace(self.saved.record, is_exact=False))
