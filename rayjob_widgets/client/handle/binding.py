"""Ties a job's handle to its run's watcher on the running loop."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from rayjob_widgets.backends.base import Backend, Endpoint
from rayjob_widgets.client.clusters.sign_ins import sign_ins_at
from rayjob_widgets.client.clusters.target import Target
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit.resubmitting import Resubmitter
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.request import Request


@dataclass(frozen=True, repr=False)
class Origin:
    """How a handle finds its cluster."""

    # Returns the endpoint. It is called on the loop, when first needed.
    endpoint: Callable[[], Endpoint[Backend]]
    # For a job of a local cluster: where it can run again.
    local: Target[Backend] | None = None
    # Known if the job was submitted through this handle.
    request: Request | None = None
    # Whether the job was opened, and not only listed.
    is_opened: bool = True
    # Whether the handle came from a record, and so has no client of its own.
    is_from_record: bool = False


class Binding:
    """Its properties only look things up. ``use`` and ``open`` are what start work."""

    def __init__(
        self,
        status: JobState,
        origin: Origin,
        bound: tuple[Connection[Backend], Watcher] | None = None,
    ) -> None:
        self.origin = origin
        self._first_status, self._bound = status, bound
        self._must_reopen = False

    @property
    def status(self) -> JobState:
        """The last known status. It may be read from any thread."""
        return self._bound[1].status if self._bound else self._first_status

    @property
    def connection(self) -> Connection[Backend]:
        return self._look_up()[0]

    @property
    def watcher(self) -> Watcher:
        return self._look_up()[1]

    def use(self) -> Watcher:
        """Call it before asking the cluster. A job that was opened earlier is tracked again."""
        connection, watcher = self._look_up()
        if self._must_reopen:
            self._must_reopen = False
            connection.tracker.keep(watcher)
        if self.origin.is_from_record:
            sign_ins_at(watcher.status.address).use_latest(connection, watcher)
        return watcher

    def open(self) -> Watcher:
        """As ``use``, and even a job that was only listed is recorded and tracked to its end."""
        self.connection.tracker.keep(watcher := self.use())
        return watcher

    def resubmitter(self) -> Resubmitter:
        return Resubmitter(self.use(), self.origin.request, self.origin.local)

    def _look_up(self) -> tuple[Connection[Backend], Watcher]:
        """A handle from the history is bound at its first use, and any is bound anew by a fork."""
        if self._bound is None or self._bound[0].loop is not asyncio.get_running_loop():
            endpoint = self._bound[1].backend.endpoint if self._bound else self.origin.endpoint()
            connection = connection_to(endpoint)
            self._bound = connection, connection.watcher_for(self.status)
            self._must_reopen = self.origin.is_opened
        return self._bound
