"""One input, as the parts that a cluster takes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

from rayjob_widgets.remote.rayjob_runner.protocol import INPUT_SCHEME
from rayjob_widgets.remote.rayjob_runner.staging.manifests import Entry, digest_of

MAX_BYTES, MAX_FILES = 50 * 1000**3, 200_000


@dataclass(frozen=True, repr=False)
class Input:
    entries: list[Entry]
    # Opens the file of an entry's name. It is called only for a file that the cluster lacks.
    open: Callable[[str], Awaitable[IO[bytes]]]
    # For an earlier run's files: where its head has each part, below Ray's log folder.
    nearby: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.entries)

    @property
    def uri(self) -> str:
        return INPUT_SCHEME + self.digest
