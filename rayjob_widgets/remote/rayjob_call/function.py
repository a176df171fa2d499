"""Calls a pickled function, or runs a cell, and leaves its value or its exception."""

from __future__ import annotations

import ast
import linecache
import numbers
import pickle
import signal
import sys
import traceback
import types
from collections.abc import Coroutine, Mapping
from typing import Any

from ..rayjob_runner.faults import ignoring, log_error
from ..rayjob_runner.protocol import VALUE
from . import CELL, FOLDER, PICKLE, POINTS
from .outcome import output_path, write_envelope
from .pickling import PortablePickler

_LONGEST_REPR = 2000
_LONGEST_TRACEBACK = 50_000
# One more than the client compares, so that it can tell when some are left out.
_MOST_NUMBERS, _LONGEST_NAME = 1001, 200


def run_call(description: dict[str, Any], trial: int | None) -> int:
    _restore_sources(description["sources"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        with (FOLDER / PICKLE).open("rb") as file:
            unpickler = pickle.Unpickler(file)
            function, params = unpickler.load()
            vars(main).update(unpickler.load())
        if trial is not None:
            params.update(params.pop(POINTS)[trial])
        if description["kind"] == "cell":
            value = _run_cell(main, params)
        else:
            # So that a stop runs the function's `finally` blocks.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            value = function(**params)
        if isinstance(value, Coroutine):
            import asyncio

            value = asyncio.run(value)
    except Exception as error:
        text = _traceback_of(error)
        print(text, end="", file=sys.stderr, flush=True)
        # Ray's wrapper is a class that exists only in this process.
        is_wrapped = type(error).__name__.startswith("RayTaskError")
        _write_outcome(
            getattr(error, "cause", error) if is_wrapped else error, text[-_LONGEST_TRACEBACK:]
        )
        return 1
    _write_outcome(value, None)
    return 0


def _run_cell(module: types.ModuleType, variables: dict[str, Any]) -> Any:
    """Runs the cell as a script, and returns the value of its last line."""
    path = FOLDER / CELL
    tree = ast.parse(path.read_bytes())
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    vars(module).update(variables, __file__=str(path))
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    if not isinstance(last, ast.Expr):
        return None
    return eval(compile(ast.Expression(last.value), path, "eval", dont_inherit=True), vars(module))


def _restore_sources(sources: dict[str, dict[str, str]]) -> None:
    """Lets tracebacks show the lines of a notebook's cells, which are no files here."""
    for filename, numbered in sources.items():
        last = max(map(int, numbered), default=0)
        lines = [numbered.get(str(number), "\n") for number in range(1, last + 1)]
        linecache.cache[filename] = 0, None, lines, filename


def _traceback_of(error: Exception) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _write_outcome(value: object, remote_traceback: str | None) -> None:
    path, problem = output_path(VALUE), None
    try:
        with path.open("wb") as file:
            PortablePickler(file).dump(value)
    except Exception as error:
        problem = _described(error)
        if path.is_file():
            path.unlink()
    write_envelope(
        type=type(value).__qualname__,
        repr=_described(value),
        traceback=remote_traceback,
        pickling_error=problem,
        numbers=_numbers_in(value),
    )


def _numbers_in(value: object) -> dict[str, float]:
    """So that runs can be compared by what they return, with nothing unpickled."""
    found: dict[str, float] = {}
    with ignoring(Exception):
        named: Mapping[Any, Any] = value if isinstance(value, Mapping) else {"result": value}
        for name, item in named.items():
            with ignoring(Exception):  # One odd value must not hide those after it.
                number = item.item() if getattr(item, "ndim", None) == 0 else item
                if isinstance(number, numbers.Real) and not isinstance(number, bool):
                    found[str(name)[:_LONGEST_NAME]] = float(number)
            if len(found) == _MOST_NUMBERS:
                break
    return found


def _described(value: object) -> str:
    try:
        text = repr(value)
    except Exception as error:
        log_error(error)
        text = object.__repr__(value)
    return text if len(text) <= _LONGEST_REPR else f"{text[:_LONGEST_REPR]}…"
