"""Finds the statements of a notebook that use this package, directly or through its objects."""

import ast
import re
from collections.abc import Iterator

from rayjob_widgets.spec.calls.imports import imports_in

_PACKAGE = "rayjob_widgets"
_MAGIC_LINE = re.compile(r"^([ \t]*(?:[\w, ]+=[ \t]*)?)[%!](?=[%!\w./]).*", re.MULTILINE)
_OUR_MAGIC_LINE = re.compile(
    r"^[%!](?:(?:re)?load_ext|pip install).*rayjob[-_]widgets.*", re.MULTILINE
)
_OUR_CELL = re.compile(r"\s*%%rayjob\b(?:.*--var[ =](?P<job>\w+))?")
_MARK = "# Left out of the job: "


class OwnStatements:
    """Give it a notebook's code cells in their order."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def left_out_of(self, source: str) -> str:
        """The cell, with those statements made into comments."""
        lines = _OUR_MAGIC_LINE.sub(rf"{_MARK}\g<0>", source).split("\n")
        if magic := _OUR_CELL.match(source):
            self._names.add(magic["job"] or "")
            return "\n".join(_MARK + line for line in lines)
        left_out: set[int] = set()
        for statement in _statements(source):
            read = {node.id for node in _names(statement) if isinstance(node.ctx, ast.Load)}
            modules = {name.partition(".")[0] for name in imports_in(statement)}
            bound = set(_bound_by(statement))
            # A function's own variables may be named like the notebook's.
            is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
            if _PACKAGE in modules or (read - _locals_of(statement, is_definition)) & self._names:
                self._names |= bound
                first = min(
                    each.lineno for each in [statement, *getattr(statement, "decorator_list", ())]
                )
                left_out.update(range(first - 1, statement.end_lineno or first))
            else:
                self._names -= bound
        return "\n".join(_MARK * (number in left_out) + line for number, line in enumerate(lines))


def assigned_names(source: str) -> set[str]:
    return {name for statement in _statements(source) for name in _bound_by(statement)}


def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(_MAGIC_LINE.sub(r"\1None", source)).body
    except (SyntaxError, ValueError):
        return []


def _names(statement: ast.stmt) -> list[ast.Name]:
    return [node for node in ast.walk(statement) if isinstance(node, ast.Name)]


def _locals_of(statement: ast.stmt, is_definition: bool) -> set[str]:
    arguments = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    if is_definition or isinstance(statement, ast.For | ast.With):
        return arguments | {
            each.id for each in _names(statement) if isinstance(each.ctx, ast.Store)
        }
    return arguments


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
