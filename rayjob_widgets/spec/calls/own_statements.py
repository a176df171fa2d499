"""Takes out of a notebook the statements that use this package, directly or through its objects."""

import ast
import logging
import re
from collections.abc import Iterable, Iterator

from rayjob_widgets.spec.calls.imports import imports_in

_logger = logging.getLogger(__name__)

_PACKAGE = "rayjob_widgets"
_TIMED_LINE = re.compile(r"^([ \t]*)%time +", re.MULTILINE)
_MAGIC_LINE = re.compile(r"^([ \t]*(?:[\w, ]+=[ \t]*)?)[%!](?=[%!\w./]).*", re.MULTILINE)
_OUR_MAGIC_LINE = re.compile(r"[%!](?:(?:re)?load_ext|pip install).*rayjob[-_]widgets")
_OUR_CELL = re.compile(r"\s*%%rayjob\b(?:.*--var[ =](?P<job>\w+))?")
_MARK = "# Left out of the job: "
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_COLLECTING = {"append", "add", "extend", "insert", "setdefault", "update"}


class OwnStatements:
    """Comments out the uses of this package. Give it a notebook's code cells in order."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        # The first line of each statement that was left out, except for imports.
        self.left_out: list[str] = []

    def left_out_of(self, source: str) -> str:
        """Returns the cell's source with the statements that use this package commented out."""
        lines = source.split("\n")
        if magic := _OUR_CELL.match(source):
            self._names.add(magic["job"] or "")
            self.left_out.append("%%rayjob")
            return "\n".join(_MARK + line for line in lines)
        found = list(self._ours_among(_statements(source)))
        self.left_out += [
            lines[statement.lineno - 1].strip()
            for statement in found
            if not isinstance(statement, ast.Import | ast.ImportFrom)
        ]
        for statement in reversed(found):
            _take_out(statement, lines)
        return "\n".join(_MARK + line if _OUR_MAGIC_LINE.match(line) else line for line in lines)

    def _ours_among(self, nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
        for node in nodes:
            parts = [] if isinstance(node, _DEFINITIONS) else list(ast.iter_child_nodes(node))
            blocks = [part for part in parts if isinstance(part, _BLOCKS)]
            # A whole loop or condition is left out only if its header uses this package.
            head = [part for part in parts if part not in blocks] if blocks else [node]
            if isinstance(node, ast.stmt) and any(map(self._is_ours, head)):
                self._names.update(_made_ours_by(node))
                yield node
            else:
                self._names -= {name for part in head for name in _bound_by(part)}
                yield from self._ours_among(blocks)

    def _is_ours(self, node: ast.AST) -> bool:
        return any(map(_is_our_module, imports_in(node))) or bool(_read_by(node) & self._names)


def assigned_names(source: str) -> set[str]:
    return {name for statement in _statements(source) for name in _bound_by(statement)}


def _take_out(statement: ast.stmt, lines: list[str]) -> None:
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())]) - 1
    end = statement.end_lineno or first + 1
    kept = "pass"
    if isinstance(statement, ast.Import):
        others = [alias for alias in statement.names if not _is_our_module(alias.name)]
        kept = ast.unparse(ast.Import(others)) if others else kept
    # Offsets count bytes.
    before = lines[first].encode()[: statement.col_offset].decode(errors="replace")
    after = lines[end - 1].encode()[statement.end_col_offset :].decode(errors="replace")
    if before.strip() or after.lstrip().startswith(";") or kept != "pass":
        lines[first:end] = [f"{before}{kept}{after}"]
    else:
        lines[first:end] = [_MARK + line for line in lines[first:end]]
        if before:
            lines[first] = f"{before}pass  {lines[first]}"


def imported_modules(source: str) -> set[str]:
    return {module for statement in _statements(source) for module in imports_in(statement)}


def syntax_error(source: str) -> str | None:
    try:
        _parsed(source)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except ValueError as error:
        return str(error)
    return None


def _parsed(source: str) -> ast.Module:
    return ast.parse(_MAGIC_LINE.sub(r"\1None", _TIMED_LINE.sub(r"\1", source)))


def _statements(source: str) -> list[ast.stmt]:
    try:
        return _parsed(source).body
    except (SyntaxError, ValueError):
        _logger.debug("A notebook's cell is not plain Python, and is kept as it is")
        return []


def _is_our_module(name: str) -> bool:
    return name.partition(".")[0] == _PACKAGE


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _read_by(node: ast.AST) -> set[str]:
    """Returns the notebook's names that ``node`` reads, ignoring its own local variables."""
    own = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
    for scope in ast.walk(node):
        if isinstance(scope, (*_DEFINITIONS, ast.comprehension)):
            own |= _names(scope, ast.Store)
    return _names(node, ast.Load) - own


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    aliases = [child for child in ast.walk(node) if isinstance(child, ast.alias)]
    inner = [
        _names(n.target, ast.Store) for n in ast.walk(node) if isinstance(n, ast.comprehension)
    ]
    return _names(node, ast.Store).difference(*inner) | set(map(_name_of, aliases))


def _made_ours_by(statement: ast.stmt) -> set[str]:
    """Returns the names that the statement binds, and the lists and dicts that it adds to."""
    if isinstance(statement, ast.Import):
        return {_name_of(alias) for alias in statement.names if _is_our_module(alias.name)}
    names = _bound_by(statement)
    for node in [] if isinstance(statement, _DEFINITIONS) else ast.walk(statement):
        match node:
            case ast.Attribute(ast.Name(name), method) if method in _COLLECTING:
                names.add(name)
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                names.add(name)
    return names


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
