"""What the head says of a run's checkpoint. It comes from a cluster, so it is not trusted."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import UnreadableReportError
from rayjob_widgets.remote.rayjob_runner.protocol import CHECKPOINT_FOLDER, CHECKPOINT_MANIFEST
from rayjob_widgets.remote.rayjob_runner.staging.manifests import Entry
from rayjob_widgets.runs.report import OutputFile, Part, is_sound

# Its name among a runner's files.
MANIFEST = f"{CHECKPOINT_FOLDER}/{CHECKPOINT_MANIFEST}"
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class CheckpointEntry:
    """A file, a link, or an empty folder, whose name ends in a slash."""

    name: str
    parts: tuple[tuple[_Digest, Annotated[int, Field(ge=0)]], ...] = ()
    mtime: int | None = None
    link: str | None = None

    @property
    def file(self) -> OutputFile:
        parts = (Part(f"{CHECKPOINT_FOLDER}/files/{sha}", size, sha) for sha, size in self.parts)
        size = sum(size for _, size in self.parts)
        return OutputFile(self.name.rstrip("/"), size, tuple(parts), is_checkpoint=True)

    def as_json(self) -> Entry:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    entries: tuple[CheckpointEntry, ...] = ()
    # When its newest file was written, by the cluster's clock.
    saved_at: Annotated[float, Field(ge=0, lt=1e11)] | None = None
    # Its folder, if that is on a volume.
    volume: str | None = None
    # Why a later save has not been kept, as a clause.
    problem: str | None = None

    @property
    def files(self) -> list[OutputFile]:
        return [e.file for e in self.entries if e.link is None and not e.name.endswith("/")]

    @property
    def links(self) -> list[str]:
        return [entry.name for entry in self.entries if entry.link is not None]

    @property
    def size(self) -> int:
        return sum(size for entry in self.entries for _, size in entry.parts)

    @property
    def time(self) -> datetime | None:
        return datetime.fromtimestamp(self.saved_at, UTC) if self.saved_at else None

    @property
    def warning(self) -> str:
        if not self.problem:
            return ""
        what = "may be missing or incomplete on its volume" if self.volume else "is not kept"
        return f"The job's latest save {what}, since {self.problem}."


@dataclass(frozen=True, kw_only=True)
class _Versioned(Checkpoint):
    version: Literal[1]


_ADAPTER = TypeAdapter(_Versioned)


def parse_checkpoint(content: bytes) -> Checkpoint:
    try:
        found = _ADAPTER.validate_python(json.loads(content))
    except (ValueError, RecursionError):
        raise UnreadableReportError(
            "The list of the job's checkpoint is damaged, or from a later release."
        ) from None
    checkpoint = Checkpoint(entries=found.entries, saved_at=found.saved_at, volume=found.volume)
    if unsafe := [entry.name for entry in found.entries if not is_sound(entry.file)]:
        name = shorten(ascii(unsafe[0]))
        raise UnreadableReportError(f"The job's checkpoint has a name that is not safe: {name}.")
    return replace(checkpoint, problem=found.problem and shorten(found.problem, 300))
