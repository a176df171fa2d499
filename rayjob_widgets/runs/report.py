"""What a job's runner says of it. All of this comes from a cluster, so none of it is trusted."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import UnreadableReportError
from rayjob_widgets.model.vitals import Vitals
from rayjob_widgets.remote.rayjob_runner.protocol import is_own_file
from rayjob_widgets.tracing import ignoring

MAX_REPORT_BYTES = 16 * 1024**2
_MAX_NOTES = 200
_ODD_CHARACTER = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]")
_T = TypeVar("_T")
_Size = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Part:
    name: Annotated[str, Field(pattern=r"^(?:files/\d[\d.-]*|checkpoint/files/[0-9a-f]{64})$")]
    size: _Size
    # None if a stop left no time for it.
    sha256: str | None = None


@dataclass(frozen=True)
class OutputFile:
    name: str
    size: _Size
    parts: tuple[Part, ...]
    # Whether it is of the job's checkpoint, and not an output.
    is_checkpoint: bool = field(default=False, repr=False)

    @property
    def is_users(self) -> bool:
        """False for a function's value, and its envelope."""
        return not is_own_file(self.name)

    @property
    def is_hashed(self) -> bool:
        return all(part.sha256 for part in self.parts)


@dataclass(frozen=True, kw_only=True)
class Report:
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    # False if the runner was killed before it had looked for outputs.
    is_collected: bool = True
    files: tuple[OutputFile, ...] = ()
    # A sentence for each thing that is missing.
    notes: tuple[str, ...] = ()
    # The folder on a volume that has a copy of all files.
    volume: str | None = None
    vitals: Vitals | None = None

    def find(self, name: str) -> OutputFile | None:
        return next((file for file in self.files if file.name == name), None)


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """Describes a function's value or exception, so that it can be shown without unpickling."""

    type: str
    repr: str
    traceback: str | None = None
    pickling_error: str | None = None
    # The value if it is a number, or the numbers in it if it is a dict.
    numbers: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class _Versioned:
    version: Literal[1]


_VERSION, _REPORT, _ENVELOPE = TypeAdapter(_Versioned), TypeAdapter(Report), TypeAdapter(Envelope)
_VITALS: TypeAdapter[Vitals | None] = TypeAdapter(Vitals | None)


def parse_report(content: bytes) -> Report:
    fields = _fields_in(content)
    report = _validated(_REPORT, {**fields, "vitals": None})
    files = {file.name: file for file in report.files if is_sound(file)}
    notes = [shorten(note, 500) for note in report.notes[:_MAX_NOTES]]
    if len(report.notes) > _MAX_NOTES:
        notes.append(f"{len(report.notes) - _MAX_NOTES:,} more such notes are not shown.")
    try:
        report = replace(report, vitals=_VITALS.validate_python(fields.get("vitals")))
    except ValueError:
        notes.append("The runner's measurements of the job are damaged, and left out.")
    if refused := [file.name for file in report.files if files.get(file.name) is not file]:
        examples = shorten(", ".join(map(ascii, refused[:3])))
        more = f" and {len(refused) - 3:,} more" if len(refused) > 3 else ""
        notes.append(f"Left out, since their names are not safe to write here: {examples}{more}.")
    if not report.is_collected:
        notes.append("The job was killed before its outputs could be collected.")
    if not all(file.is_hashed for file in files.values()):
        notes.append("The outputs were not collected to the end, so some may be cut short.")
    return replace(report, files=tuple(files.values()), notes=tuple(notes))


def parse_envelope(content: bytes) -> Envelope:
    return _validated(_ENVELOPE, _fields_in(content))


def _fields_in(content: bytes) -> dict[str, Any]:
    with ignoring(ValueError, RecursionError):
        # pydantic's own parser would refuse it all for one name that is not UTF-8.
        if isinstance(fields := json.loads(content), dict) and "version" in fields:
            return fields
    raise UnreadableReportError(
        "What arrived is not the job's report. A proxy may have answered in its place: try again."
    )


def _validated(adapter: TypeAdapter[_T], fields: dict[str, Any]) -> _T:
    try:
        _VERSION.validate_python(fields)
        return adapter.validate_python(fields)
    except (ValueError, RecursionError):
        raise UnreadableReportError(
            "The job's report is damaged, or from a later release. Upgrade rayjob-widgets."
        ) from None


def is_sound(file: OutputFile) -> bool:
    steps = file.name.split("/")
    leaves_folder = {"", ".", ".."} & {*steps} or any(PureWindowsPath(s).drive for s in steps)
    is_whole = sum(part.size for part in file.parts) == file.size
    return is_whole and not (leaves_folder or _ODD_CHARACTER.search(file.name))
