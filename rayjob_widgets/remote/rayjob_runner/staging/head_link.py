"""A stager's way to the head: the disk, if it runs there. ``remote_link`` extends it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from ..layout import Staging
from ..protocol import checkpoint_folder
from .depot import PARTS, Depot


class HeadLink:
    """Its methods raise ``OSError``."""

    is_away = False

    def __init__(self, logs: Path, staging: Staging) -> None:
        self._logs, self._checkpoint = logs, checkpoint_folder(staging.home)
        self.depot = Depot(logs, staging)

    def fetch(
        self, source: str, parts: Mapping[str, int], target: Path, on_bytes: Callable[[int], None]
    ) -> Path:
        """Returns a folder with the ``parts`` that the head has in ``source``, below its logs."""
        return self._logs / source

    def send(self, parts: Mapping[str, int], spool: Path, on_bytes: Callable[[int], None]) -> None:
        for digest in parts:
            (spool / digest).replace(self._logs / self._checkpoint / PARTS / digest)
