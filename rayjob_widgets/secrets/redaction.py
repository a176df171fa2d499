"""Stars out secrets in a log as it arrives. Lengths are kept, so offsets stay true."""

import re
from collections.abc import AsyncIterator, Iterable

# A shorter value would be found in much that is no secret.
_SHORTEST = 6


async def redacted(
    chunks: AsyncIterator[bytes], secrets: Iterable[str], *, has_ended: bool
) -> AsyncIterator[bytes]:
    """Unless the log ``has_ended``, a last few bytes that may begin a secret are withheld."""
    # By lines, since a read may begin at any line.
    lines = {
        line.strip().encode(errors="replace") for each in secrets for line in each.splitlines()
    }
    needles = sorted((line for line in lines if len(line) >= _SHORTEST), key=len, reverse=True)
    pattern = re.compile(b"|".join(map(re.escape, needles)))
    held = b""
    async for chunk in chunks:
        if not needles:
            yield chunk
            continue
        data = held + chunk
        cut = _first_undecided(data, needles)
        for match in pattern.finditer(data, data.rfind(b"\n", 0, cut) + 1):
            if match.start() < cut < match.end():
                cut = match.start()
        held = data[cut:]
        yield pattern.sub(_stars, data[:cut])
    if held and has_ended:
        yield pattern.sub(_stars, held)


def _first_undecided(data: bytes, needles: list[bytes]) -> int:
    start = max(len(data) - len(needles[0]) + 1, data.rfind(b"\n") + 1)
    for at in range(start, len(data)):
        if any(needle.startswith(rest := data[at:]) and needle != rest for needle in needles):
            return at
    return len(data)


def _stars(match: re.Match[bytes]) -> bytes:
    return b"*" * len(match[0])
