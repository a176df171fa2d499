"""Moves files through calls of Ray, in batches that are small enough to keep memory flat."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..protocol import PARTIAL

BATCH_BYTES, _BATCH_FILES = 8 * 1024**2, 500
CALL_SECONDS = 120

# Hears how many bytes have been moved, of how many.
OnProgress = Callable[[int, int], None]


class Span(NamedTuple):
    """A stretch of the file ``source``, which is to become that of ``name`` in another folder."""

    source: str
    name: str
    start: int
    end: int
    is_last: bool


def batches(files: Iterable[Span]) -> Iterator[list[Span]]:
    """Cuts long spans, and bundles short ones."""
    batch: list[Span] = []
    room = BATCH_BYTES
    for file in files:
        for start in range(file.start, file.end, BATCH_BYTES) or [file.start]:
            end = min(start + BATCH_BYTES, file.end)
            if end - start > room or len(batch) == _BATCH_FILES:
                yield batch
                batch, room = [], BATCH_BYTES
            batch.append(
                file._replace(start=start, end=end, is_last=file.is_last and end == file.end)
            )
            room -= end - start
    if batch:
        yield batch


def size_of(spans: Iterable[Span]) -> int:
    return sum(span.end - span.start for span in spans)


def read(batch: list[Span]) -> list[bytes]:
    contents = []
    for span in batch:
        with Path(span.source).open("rb") as file:
            contents.append(os.pread(file.fileno(), span.end - span.start, span.start))
        if len(contents[-1]) != span.end - span.start:
            raise OSError(f"{span.name} became shorter while it was copied")
    return contents


def write(folder: Path, batch: list[Span], contents: list[bytes]) -> None:
    """A file has its name only once it is whole. A batch may be written twice."""
    for span, content in zip(batch, contents):  # noqa: B905 - Python 3.9 has no strict.
        (draft := folder / f"{span.name}{PARTIAL}").parent.mkdir(parents=True, exist_ok=True)
        if span.start and not draft.exists() and (folder / span.name).exists():
            continue  # Only the answer to the first try was lost.
        with draft.open("ab") as file:
            if file.tell() < span.start:
                raise OSError(f"The start of {span.name} is missing")
            file.truncate(span.start)
            file.write(content)
        if span.is_last:
            draft.replace(folder / span.name)


def on_node(node_id: str) -> dict[str, Any]:
    """The options by which a task or an actor runs there, however busy it is."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, False)}


def result_of(call: Any) -> Any:
    return ray.get(call, timeout=CALL_SECONDS)


def cause_of(error: BaseException) -> str:
    """Ray wraps an exception from another process in its traceback."""
    inner = getattr(error, "cause", None) or error
    text = getattr(inner, "strerror", None) or str(inner).strip() or type(inner).__name__
    return text.partition("\n")[0][:300].rstrip(".")
