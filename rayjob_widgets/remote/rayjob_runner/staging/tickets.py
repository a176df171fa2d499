"""What a client and the job that takes in its inputs agree on. See docs/internals/formats.md."""

from __future__ import annotations

# Below each node's log folder.
STORE = "rayjob_inputs"
PACKAGE_PREFIX = "rayjob-input-"
# The parts that the head lacks are sent end to end, in packages of this size. Each of Ray's
# processes on the way holds several copies of one.
PACKAGE_BYTES = 8 * 1024**2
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
