"""Pickles a function with its arguments, and records the variables and modules it uses."""

import dis
import io
import linecache
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rayjob_widgets.formatting import format_size, shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.remote.rayjob_call.pickling import PortablePickler
from rayjob_widgets.secrets.detection import Marks, holds_secret
from rayjob_widgets.spec.problem import Problem

PYTHON = "{}.{}".format(*sys.version_info)
_LARGE_BYTES = 10 * 1000**2
_MAX_BYTES = 400 * 1000**2
_MOST_SEARCHED_ITEMS, _LONGEST_SEARCHED_TEXT = 500, 10_000
_READ_IT_THERE = "Have the job load it from storage"


class _TooLargeError(Exception):
    pass


class _BoundedBuffer(io.BytesIO):
    def write(self, content: Any, /) -> int:
        if self.tell() + memoryview(content).nbytes > _MAX_BYTES:
            raise _TooLargeError
        return super().write(content)


@dataclass(repr=False)
class Capture:
    pickled: bytes = b""
    # The arguments, and the globals and outer variables that the pickled code reads.
    variables: list[tuple[str, Any]] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    # Only the pickled code's own lines, since the rest of its cell may hold a secret.
    sources: dict[str, dict[int, str]] = field(default_factory=dict)

    @property
    def python(self) -> str | None:
        """The only Python version that can load the pickle, if it holds bytecode."""
        return PYTHON if self.sources else None


class _RecordingPickler(PortablePickler):
    def __init__(self, file: io.BytesIO, found: Capture) -> None:
        super().__init__(file)
        self._found = found
        # The job puts these into its own __main__, where `pickle` and `torch.save` look for them.
        self.main_members: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        name = getattr(value, "__qualname__", None) if callable(value) else None
        if isinstance(name, str) and vars(sys.modules["__main__"]).get(name) is value:
            self.main_members[name] = value
        if isinstance(value, ModuleType):
            self._found.modules.add(value.__name__)
        elif isinstance(value, FunctionType) and reduced is not NotImplemented:
            self._note_function(value)
        elif reduced is NotImplemented:
            named = value if isinstance(value, type | FunctionType) else type(value)
            self._found.modules.add(named.__module__ or "")
        return reduced

    def _note_function(self, function: FunctionType) -> None:
        found, code = self._found, function.__code__
        lines = found.sources.setdefault(code.co_filename, {})
        for nested in _code_within(code):
            last = max((end or 0 for _, end, _, _ in nested.co_positions()), default=0)
            for number in range(nested.co_firstlineno, last + 1):
                lines[number] = linecache.getline(code.co_filename, number) or "\n"
            for step in dis.get_instructions(nested):
                if step.opname == "IMPORT_NAME":
                    found.modules.add(step.argval)
                elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    found.variables.append((step.argval, function.__globals__[step.argval]))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                found.variables.append((name, cell.cell_contents))
            except ValueError:  # It has no value yet.
                continue
        positional = code.co_varnames[: code.co_argcount]
        found.variables += zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        found.variables += (function.__kwdefaults__ or {}).items()


def capture(function: object, params: Mapping[str, Any]) -> Capture:
    """Pickles the call, or raises an error that names the variable that cannot be pickled."""
    found, file = Capture(variables=list(params.items())), _BoundedBuffer()
    try:
        pickler = _RecordingPickler(file, found)
        pickler.dump((function, dict(params)))
        pickler.dump(dict(pickler.main_members))
    except Exception as error:
        name, cause = next(_unpicklable(found), ("The function", error))
        field = "params" if name in params else "entrypoint"
        if isinstance(cause, _TooLargeError):
            raise InvalidInputError(
                f"{name} is over the limit of {format_size(_MAX_BYTES)}. {_READ_IT_THERE}.", field
            ) from None
        raise InvalidInputError(
            f"{name} cannot be pickled ({shorten(str(cause), 100)}). Create it inside the job.",
            field,
        ) from None
    found.pickled = file.getvalue()
    return found


def variable_problems(found: Capture, marks: Marks) -> Iterator[Problem]:
    data = {name: value for name, value in found.variables if not _is_code(value)}
    for name, value in data.items():
        if _holds_secret(name, value, marks):
            yield Problem(
                f"{name} seems to hold a secret, which would be uploaded with the code, and may "
                "show in the log. Pass it in env, and read os.environ inside the job.",
                "entrypoint",
            )
        if len(found.pickled) > _LARGE_BYTES and (size := _pickled_size(value)) > _LARGE_BYTES:
            yield Problem(
                f"{name} takes {format_size(size)}, which each submit uploads. {_READ_IT_THERE}, "
                "or pass only the part that it needs.",
                "entrypoint",
            )


def _unpicklable(found: Capture) -> Iterator[tuple[str, Exception]]:
    for name, value in found.variables:
        try:
            if not _is_code(value):
                _pickled_size(value)
        except Exception as error:
            yield name, error


def _is_code(value: object) -> bool:
    return isinstance(value, FunctionType | ModuleType | type)


def _pickled_size(value: object) -> int:
    PortablePickler(file := _BoundedBuffer()).dump(value)
    return file.tell()


def _holds_secret(name: str, value: object, marks: Marks, depth: int = 3) -> bool:
    if isinstance(value, str):
        return 0 < len(value) < _LONGEST_SEARCHED_TEXT and holds_secret(name, value, marks)
    if not depth or marks.get(name) is False or _is_code(value):
        return False
    if isinstance(value, list | tuple):
        items = ((name, item) for item in value)
    else:
        inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        items = ((str(key), item) for key, item in inner.items())
    return any(
        _holds_secret(*item, marks, depth - 1) for item in islice(items, _MOST_SEARCHED_ITEMS)
    )


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)
