"""The format of a spool, which docs/internals/formats.md describes."""

from __future__ import annotations

import json
import zlib
from typing import Any

from ..protocol import VERSION

# What a frame holds: TensorBoard's events, a table's rows, Ray Tune's results, or a sentence.
EVENTS, ROWS, TUNE, NOTE = "events", "rows", "tune", "note"
LENGTH_BYTES = 4


def frame(kind: str, payload: bytes = b"", **fields: Any) -> bytes:
    header = json.dumps({"version": VERSION, "kind": kind, **fields}).encode()
    packed = zlib.compress(header + b"\n" + payload)
    return len(packed).to_bytes(LENGTH_BYTES, "little") + packed


def note(text: str) -> bytes:
    return frame(NOTE, text.encode(errors="replace"))


def split(content: bytes) -> tuple[list[bytes], int]:
    """Returns each whole frame, still packed, and where the last one ends."""
    frames, start = [], 0
    while (body := start + LENGTH_BYTES) <= len(content):
        if (end := body + int.from_bytes(content[start:body], "little")) > len(content):
            break
        frames.append(content[body:end])
        start = end
    return frames, start
