"""A stager's way to the head from another node, by calls of Ray."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from ray.exceptions import RayError

from ..courier import transport
from ..courier.home import connect
from ..layout import Staging
from .depot import PARTS, Depot
from .head_link import HeadLink


class RemoteLink(HeadLink):
    is_away = True

    def __init__(self, logs: Path, staging: Staging) -> None:
        super().__init__(logs, staging)
        self._home = connect(staging.package)
        self.depot = cast(Depot, _RemoteDepot(self._call, staging))

    def fetch(
        self, source: str, parts: Mapping[str, int], target: Path, on_bytes: Callable[[int], None]
    ) -> Path:
        spans = (transport.Span(f"{source}/{n}", n, 0, size, True) for n, size in parts.items())
        for batch in transport.batches(spans):
            transport.write(target, batch, self._call("read", batch))
            on_bytes(transport.size_of(batch))
        return target

    def send(self, parts: Mapping[str, int], spool: Path, on_bytes: Callable[[int], None]) -> None:
        spans = (
            transport.Span(str(spool / n), f"{PARTS}/{n}", 0, size, True)
            for n, size in parts.items()
        )
        for batch in transport.batches(spans):
            self._call("write", self._checkpoint, batch, transport.read(batch))
            on_bytes(transport.size_of(batch))

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._home.call(method, *arguments)
        except RayError as error:
            raise OSError(transport.cause_of(error)) from error


class _RemoteDepot:
    def __init__(self, call: Callable[..., Any], staging: Staging) -> None:
        self._call, self._staging = call, staging

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._call("run", _ask_depot, self._staging, method, *arguments)


def _ask_depot(logs: Path, staging: Staging, method: str, *arguments: object) -> Any:
    """Runs on the head."""
    return getattr(Depot(logs, staging), method)(*arguments)
