"""Stars out secrets in a log as it arrives. Lengths are kept, so offsets stay true."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator

from rayjob_widgets.secrets.masking import Span, merged, written_forms


async def redacted(
    chunks: AsyncIterator[bytes], secrets: Iterable[str], *, has_ended: bool
) -> AsyncIterator[bytes]:
    """Unless the log ``has_ended``, a last few bytes that may begin a secret are withheld."""
    # Only what lies within a line, since a read may begin at any line.
    forms = [form for form in written_forms(secrets) if "\n" not in form]
    needles = sorted((form.encode(errors="replace") for form in forms), key=len, reverse=True)
    pattern = re.compile(b"|".join(map(re.escape, needles)))
    held = b""
    async for chunk in chunks:
        if not needles:
            yield chunk
            continue
        data = held + chunk
        spans, cut = merged(_matches(pattern, data)), _first_undecided(data, needles)
        cut = next((start for start, end in spans if start < cut < end), cut)
        held = data[cut:]
        yield _starred(data, spans)[:cut]
    if held and has_ended:
        yield _starred(held, _matches(pattern, held))


def _matches(pattern: re.Pattern[bytes], data: bytes) -> Iterator[Span]:
    """Also those that overlap, since one secret may end within another."""
    start = 0
    while match := pattern.search(data, start):
        yield match.span()
        start = match.start() + 1


def _first_undecided(data: bytes, needles: list[bytes]) -> int:
    start = max(len(data) - len(needles[0]) + 1, data.rfind(b"\n") + 1)
    for at in range(start, len(data)):
        if any(needle.startswith(rest := data[at:]) and needle != rest for needle in needles):
            return at
    return len(data)


def _starred(data: bytes, spans: Iterable[Span]) -> bytes:
    starred = bytearray(data)
    for start, end in spans:
        starred[start:end] = b"*" * (end - start)
    return bytes(starred)
