"""Chooses ports for a server that binds them only some seconds later."""

import secrets
import socket
from itertools import islice

from rayjob_widgets.tracing import ignoring

# Linux and macOS hand out ports above these, and Ray's own processes ask for many as they start.
_CANDIDATES = range(20_000, 30_000)


def free_ports(count: int) -> list[int]:
    # A notebook's random.seed() must not give every kernel the same ports.
    shuffled = secrets.SystemRandom().sample(_CANDIDATES, len(_CANDIDATES))
    return list(islice(filter(_is_free, shuffled), count))


def _is_free(port: int) -> bool:
    with ignoring(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
