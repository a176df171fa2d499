"""What a client and the job that takes in its inputs agree on. See docs/internals/formats.md."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..protocol import PART_BYTES

# Below each node's log folder.
STORE = "rayjob_inputs"
PACKAGE_PREFIX = "rayjob-input-"
# The first package of a transfer. Numbered ones follow it.
ORDER = "order"
# The job gives up on a client that has sent nothing for this long.
PATIENCE_SECONDS = 900


def package_name(ticket: str, step: object) -> str:
    return f"{PACKAGE_PREFIX}{ticket}-{step}.zip"  # Ray takes no other kind of name.


def state_file(ticket: str) -> str:
    return f"{STORE}/tickets/{ticket}.json"


def lacking_file(ticket: str) -> str:
    return f"{STORE}/tickets/{ticket}-lacking.json"


def whole_file(digest: str) -> str:
    """It exists while the node has all parts of that input."""
    return f"{STORE}/manifests/{digest}.whole"


def bundles(parts: Iterable[tuple[str, int]]) -> Iterator[list[tuple[str, int]]]:
    """Groups the parts, as pairs of a hash and a size, into the packages that carry them."""
    bundle: list[tuple[str, int]] = []
    room = PART_BYTES
    for digest, size in parts:
        if size > room and bundle:
            yield bundle
            bundle, room = [], PART_BYTES
        bundle.append((digest, size))
        room -= size
    if bundle:
        yield bundle
