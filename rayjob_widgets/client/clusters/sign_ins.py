"""The one place where credentials pass from one client of a cluster to another."""

import asyncio
import logging
from collections.abc import Awaitable

from rayjob_widgets.backends.base import Backend, Endpoint
from rayjob_widgets.client.connection import Connection, connection_to, connections_to, twins
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.errors import CertificateError, RayJobError, UnauthorizedError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.tracing import ignoring

_PROBE_SECONDS = 5

_logger = logging.getLogger(__name__)


class SignIns:
    """Who this process is to one cluster. Credentials that work are never replaced."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._latest: Endpoint[Backend] | None = None
        self._shared: Endpoint[Backend] | None = None

    @property
    def shared(self) -> Endpoint[Backend] | None:
        """The endpoint for a client that is made without credentials."""
        return self._shared

    def add(self, endpoint: Endpoint[Backend]) -> None:
        """Note a new client."""
        self._latest = endpoint

    def share(self, endpoint: Endpoint[Backend]) -> None:
        """Let the code that a console shows, which has no credentials, run as pasted."""
        self._shared = endpoint

    def submitter_of(self, status: JobState) -> Endpoint[Backend] | None:
        """Returns the endpoint through which this process submitted a run, if it did."""
        for _, watcher in twins(self._address, status):
            if watcher.was_submitted_here:
                return watcher.backend.endpoint
        return None

    def latest(self) -> Endpoint[Backend] | None:
        """Returns the endpoint for a run's record, which holds no credentials."""
        connections = connections_to(self._address)
        return self._latest or (connections[-1].backend.endpoint if connections else None)

    def use_latest(self, connection: Connection[Backend], watcher: Watcher) -> None:
        """Move a job that came from its record to a later client, until its cluster answers."""
        is_unproven = watcher.is_refused or watcher.status.is_saved_copy
        if self._latest and is_unproven and not watcher.was_submitted_here:
            connection.sweep_or_self(watcher).use_backend(connection_to(self._latest).backend)

    async def renew_job(self, working: Connection[Backend], opened: Watcher) -> None:
        """Move each refused handle of a job to the connection that has just opened it."""
        if opened.is_refused or opened.status.connection_error:
            return
        for _, twin in twins(self._address, working.sweep_or_self(opened).status):
            backend, known = twin.backend, twin.status
            is_other = backend is not working.backend
            if is_other and await _is_refused(backend.status(known.job_id, known)):
                twin.use_backend(working.backend)
                await twin.ask()

    async def renew_clients(self, working: Connection[Backend], token: str) -> None:
        """Give each refused client the token that the user has pasted, and that works."""
        for other in connections_to(self._address):
            if other is not working and await _is_refused(other.backend.check()):
                with ignoring(RayJobError):
                    await other.sign_in(token)


_sign_ins: dict[str, SignIns] = {}


def sign_ins_at(address: str) -> SignIns:
    return _sign_ins.setdefault(address, SignIns(address))


async def enter(connection: Connection[Backend], token: str | None) -> None:
    """Raises unless the cluster knows who we are, whatever our rights. Passes on ``token``."""
    backend = connection.backend
    try:
        await backend.check()
    except UnauthorizedError as error:
        if not (backend.kuberay and backend.kuberay.is_lack_of_a_right(error)):
            raise
    if token:
        await sign_ins_at(backend.endpoint.address).renew_clients(connection, token)


async def sign_in(connection: Connection[Backend], token: str) -> None:
    """Use a pasted token from now on. Raises if the cluster does not accept it."""
    await connection.sign_in(token)
    await enter(connection, token)


async def open_job(connection: Connection[Backend], job_id: str) -> Watcher:
    watcher = await connection.open(job_id)
    await sign_ins_at(connection.backend.endpoint.address).renew_job(connection, watcher)
    return watcher


async def _is_refused(request: Awaitable[object]) -> bool:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await request
    except (RayJobError, TimeoutError) as error:
        _logger.debug("Another client's credentials were not confirmed: %r", error)
        return isinstance(error, UnauthorizedError | CertificateError)
    return False
