"""Checks the code of a ``%%rayjob`` cell."""

import ast
import builtins
import re
import symtable
from collections.abc import Iterator

from rayjob_widgets.model.errors import InvalidInputError

_GIVEN = {*dir(builtins), "__file__", "__builtins__", "__annotations__"}
# IPython adds these to the built-in names, and a job has no IPython.
_GIVEN -= {"display", "get_ipython", "__IPYTHON__"}
# Code that uses any of these may define or test a name in a way that we cannot see.
_DYNAMIC = {"exec", "globals", "vars", "locals", "NameError", "builtins"}


def parse_cell(code: str) -> ast.Module:
    try:
        symtable.symtable(code, "cell", "exec")
        return ast.parse(code)
    except SyntaxError as error:
        raise InvalidInputError(
            f"Line {error.lineno} is not plain Python: {error.msg}. A job cannot use % or ! lines."
        ) from None


def undefined_names(code: str) -> list[str]:
    """The global names that the code reads, before it has set them."""
    top = symtable.symtable(code, "cell", "exec")
    symbols = [
        symbol
        for table in _tables_within(top)
        for symbol in table.get_symbols()
        if table is top or symbol.is_global()
    ]
    read = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    bound = {
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    }
    declared = {symbol.get_name() for symbol in symbols if symbol.is_declared_global()}
    updated = set(_updated_first(tree := ast.parse(code))) - declared
    read, bound = read | updated, bound - updated
    has_star = any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(tree))
    return [] if has_star or read & _DYNAMIC else sorted(read - bound - _GIVEN)


def _updated_first(tree: ast.Module) -> Iterator[str]:
    """Yields the names whose first use is an update, as in ``n += 1`` or ``x = x.dropna()``."""
    mentioned: set[str] = set()
    for statement in tree.body:
        match statement:
            case ast.AugAssign(ast.Name(name)) if name not in mentioned:
                yield name
            case ast.Assign([ast.Name(name)], value) if name not in mentioned:
                nodes = list(ast.walk(value))
                has_scope = any(isinstance(n, ast.Lambda | ast.comprehension) for n in nodes)
                if not has_scope and any(isinstance(n, ast.Name) and n.id == name for n in nodes):
                    yield name
        mentioned.update(re.findall(r"\w+", ast.unparse(statement)))


def _tables_within(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables_within(child)
