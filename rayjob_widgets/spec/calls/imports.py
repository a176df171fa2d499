"""Sorts the modules that code imports into the user's own files, and installed packages."""

import ast
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rayjob_widgets.tracing import ignoring

# Every job has these modules.
_PROVIDED = {"", "__main__", "cloudpickle", "ray", "rayjob_widgets", *sys.stdlib_module_names}
_MOST_FILES = 2000


@dataclass
class Imports:
    # Top-level modules and packages, each for ``py_modules``.
    local: list[Path] = field(default_factory=list)
    installed: list[str] = field(default_factory=list)

    def requirements(self) -> dict[str, str]:
        """Returns the local version of each package that provides an installed module."""
        providers = _providers(tuple(self.installed)) if self.installed else {}
        versions = {}
        for module in self.installed:
            # Packages that share a namespace cannot be told apart by its name.
            if len(names := set(providers.get(module, ()))) == 1:
                with ignoring(importlib.metadata.PackageNotFoundError):
                    [name] = names
                    versions[name] = importlib.metadata.version(name)
        return versions


def follow_imports(modules: Iterable[str]) -> Imports:
    """Local modules are searched for further imports. None of them is run."""
    found, seen, waiting = Imports(), set(_PROVIDED), sorted(modules)
    while waiting:
        if (name := waiting.pop(0).partition(".")[0]) in seen:
            continue
        seen.add(name)
        if (path := _location(name)) is None:
            continue
        if {"site-packages", "dist-packages"} & {*path.parts}:
            found.installed.append(name)
        elif files := [path] if path.suffix == ".py" else sorted(path.rglob("*.py")):
            found.local.append(path)
            for file in files[:_MOST_FILES]:
                with ignoring(OSError, SyntaxError, ValueError):
                    waiting += imports_in(ast.parse(file.read_bytes()))
    return found


def imports_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _location(name: str) -> Path | None:
    with ignoring(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            folder = next(iter(spec.submodule_search_locations or ()), None)
            place = folder or (spec.origin if spec.has_location else None)
            return Path(place).absolute() if place else None
    return None


@cache
def _providers(_wanted: tuple[str, ...]) -> dict[str, list[str]]:
    """Maps modules to packages. This is slow, so it is repeated only for new modules."""
    return dict(importlib.metadata.packages_distributions())
