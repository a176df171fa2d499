"""Takes a token that the user has pasted to all that needs it."""

import asyncio

from rayjob_widgets.backends.base import Backend, Endpoint
from rayjob_widgets.client.connection import connection_to, connections_to
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.tracing import ignoring

_PROBE_SECONDS = 5

# Those of the consoles that have shown their code. A client that is made for one of these
# addresses without credentials uses them, so that the code runs as pasted.
lent_endpoints: dict[str, Endpoint[Backend]] = {}


async def sign_in(endpoint: Endpoint[Backend], token: str) -> None:
    """Renew the credentials in place. Raises if the cluster does not accept the token."""
    connection = connection_to(endpoint)
    await connection.sign_in(token)
    await check(connection.backend)
    await spread(endpoint, token)


async def spread(endpoint: Endpoint[Backend], token: str) -> None:
    """Give a token that works to each other client of its cluster that is being refused."""
    for other in connections_to(endpoint.address):
        if other is not connection_to(endpoint):
            with ignoring(RayJobError, TimeoutError):
                try:
                    async with asyncio.timeout(_PROBE_SECONDS):
                        await other.backend.check()
                except UnauthorizedError:
                    await other.sign_in(token)


async def check(backend: Backend) -> None:
    """Raises unless the cluster answers and knows who we are, whatever our rights."""
    try:
        await backend.check()
    except UnauthorizedError as error:
        if not (backend.kuberay and backend.kuberay.is_lack_of_a_right(error)):
            raise
