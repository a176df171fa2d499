"""Where a client's jobs go."""

from typing import Generic, Protocol

from rayjob_widgets.backends.base import Backend, Backend_co, Endpoint, Progress


class Target(Protocol[Backend_co]):
    @property
    def label(self) -> str: ...

    @property
    def is_local(self) -> bool:
        """Whether it is a Ray that we start, at a new address each time."""

    @property
    def is_running(self) -> bool: ...

    @property
    def endpoint(self) -> Endpoint[Backend_co] | None:
        """The last endpoint, if there is one without starting a cluster."""

    async def connect(self, progress: Progress) -> Endpoint[Backend_co]: ...


class FixedTarget(Generic[Backend_co]):
    is_local = False
    is_running = True

    def __init__(self, endpoint: Endpoint[Backend_co], label: str | None = None) -> None:
        self.endpoint = endpoint
        self.label = label or endpoint.address

    async def connect(self, progress: Progress) -> Endpoint[Backend_co]:
        return self.endpoint


def is_on_this_machine(target: Target[Backend]) -> bool:
    """Whether the cluster is local, even if the client was only given its address."""
    return target.is_local or bool(target.endpoint and target.endpoint.is_ephemeral)
