"""Helpers shared by the modules that append remote output to a local log."""

import itertools
import operator
from collections.abc import AsyncIterator
from dataclasses import dataclass

_STAR = ord("*")


@dataclass
class Read:
    """The result of one request for a log's bytes."""

    caught_up: bool = False
    added: int = 0
    added_lines: int = 0
    reread: int = 0
    # The remote file is a shorter prefix of ours.
    is_short: bool = False
    # The remote file is not the one that ours is a copy of.
    has_restarted: bool = False
    # The job has ended, and this was the last of its output.
    is_complete: bool = False


def first_difference(held: bytes, new: bytes) -> int | None:
    """Returns the first offset at which the two differ, up to the length of the shorter.

    A star matches any byte, since the two may have been masked differently.
    """
    if new.startswith(held):
        return None
    places = itertools.compress(itertools.count(), map(operator.ne, held, new))
    return next((at for at in places if _STAR not in (held[at], new[at])), None)


async def peek(chunks: AsyncIterator[bytes], size: int) -> tuple[bytes, AsyncIterator[bytes]]:
    """Up to ``size`` bytes from the start of ``chunks``, and all of them still to be read."""
    head = b""
    while len(head) < size and (chunk := await anext(chunks, None)) is not None:
        head += chunk

    async def again() -> AsyncIterator[bytes]:
        yield head
        async for chunk in chunks:
            yield chunk

    return head[:size], again()
