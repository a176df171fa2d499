"""What a job's runner says of it. All of this comes from a cluster, so none of it is trusted."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Annotated, Literal, TypeVar

from pydantic import Field, TypeAdapter

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import UnreadableReportError
from rayjob_widgets.model.vitals import Vitals
from rayjob_widgets.remote.rayjob_runner.protocol import OWN_FOLDER

MAX_REPORT_BYTES = 16 * 1024**2
_ODD_CHARACTER = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]")
_T = TypeVar("_T")
_Size = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Part:
    name: Annotated[str, Field(pattern=r"^files/\d[\d.-]*$")]
    size: _Size
    # None if a stop left no time for it.
    sha256: str | None = None


@dataclass(frozen=True)
class OutputFile:
    name: str
    size: _Size
    parts: tuple[Part, ...]

    @property
    def is_users(self) -> bool:
        """False for a function's value, and its envelope."""
        return not self.name.startswith(f"{OWN_FOLDER}/")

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
        return next((each for each in self.files if each.name == name), None)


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


def parse_report(content: bytes) -> Report:
    report = _parsed(_REPORT, content)
    files = {each.name: each for each in report.files if _is_sound(each)}
    notes = [shorten(note, 500) for note in report.notes[:200]]
    if refused := [each.name for each in report.files if files.get(each.name) is not each]:
        examples = shorten(", ".join(map(ascii, refused[:3])))
        notes.append(f"Left out, since their names are not safe to write here: {examples}.")
    if not report.is_collected:
        notes.append("The job was killed before its outputs could be collected.")
    if not all(each.is_hashed for each in files.values()):
        notes.append(
            "The job was ended while its outputs were collected, so some may be cut short."
        )
    return replace(report, files=tuple(files.values()), notes=tuple(notes))


def parse_envelope(content: bytes) -> Envelope:
    return _parsed(_ENVELOPE, content)


def _parsed(adapter: TypeAdapter[_T], content: bytes) -> _T:
    try:
        # pydantic's own parser would refuse it all for one name that is not UTF-8.
        fields = json.loads(content)
        _VERSION.validate_python(fields)
        return adapter.validate_python(fields)
    except (ValueError, RecursionError):
        raise UnreadableReportError(
            "The job's report is damaged, or from a later release. Upgrade rayjob-widgets."
        ) from None


def _is_sound(file: OutputFile) -> bool:
    steps = file.name.split("/")
    leaves_folder = {"", ".", ".."} & {*steps} or any(PureWindowsPath(s).drive for s in steps)
    is_whole = sum(part.size for part in file.parts) == file.size
    return is_whole and not (leaves_folder or _ODD_CHARACTER.search(file.name))
