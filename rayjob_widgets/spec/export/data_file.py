"""Reads a job file's YAML or JSON as plain data, within limits.

Values stay text as written, or 1.10 would become 1.1, and `no` False. Only ``params``,
and ``runtime_env``, which is Ray's, keep their types.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.local_files import read_text

_MAX_DEPTH = 20
_MAX_VALUES = 20_000


@dataclass(frozen=True)
class _Literal:
    """A number or a boolean, and how it was written."""

    text: str
    value: object


@dataclass(frozen=True)
class _Pairs:
    """A mapping, in which a key may still stand twice."""

    items: list[tuple[str, Any]]


def read_data(path: Path) -> Any:
    text = read_text(path, "path")
    try:
        tree = json.loads(text, object_pairs_hook=_Pairs, parse_int=_number, parse_float=_number)
    except (ValueError, RecursionError):
        tree = _parse_yaml(text, path)
    return _Converter(path).plain(tree, depth=0, keeps_types=False)


def _number(text: str) -> _Literal:
    return _Literal(text, json.loads(text))


def _parse_yaml(text: str, path: Path) -> Any:
    try:
        _check_events(text, path)
        return _tree_of(yaml.compose(text, yaml.SafeLoader))
    except InvalidInputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        # The parser's message is not passed on, since it quotes the line.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InvalidInputError(
            f"{path} is not valid YAML or JSON{where}. Indent with spaces, and quote text "
            "that holds ': '."
        ) from None


def _check_events(text: str, path: Path) -> None:
    """Refuses what would be slow to build, before it is built."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise InvalidInputError(f"{path} uses an alias (*name). Write the value out.")
        _check_size(depth, count, path)


def _check_size(depth: int, count: int, path: Path) -> None:
    if depth > _MAX_DEPTH or count > _MAX_VALUES:
        raise InvalidInputError(
            f"{path} is over the limit of {_MAX_DEPTH} levels or {_MAX_VALUES:,} values. "
            "Is it the right file?"
        )


def _tree_of(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_tree_of(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _Pairs([(str(key.value), _tree_of(value)) for key, value in node.value])
    if node is None or node.tag.endswith(":null"):
        return None
    if node.tag.endswith((":int", ":float", ":bool")) and len(node.value) < 100:
        return _Literal(node.value, yaml.safe_load(node.value))
    return node.value


class _Converter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def plain(self, tree: Any, *, depth: int, keeps_types: bool) -> Any:
        self._count += 1
        _check_size(depth, self._count, self._path)
        match tree:
            case list():
                return [self.plain(item, depth=depth + 1, keeps_types=keeps_types) for item in tree]
            case _Pairs(items):
                return self._mapping(items, depth, keeps_types)
            case _Literal(text, value):
                return value if keeps_types else text
            case bool() if not keeps_types:
                return json.dumps(tree)
            case _:
                return tree

    def _mapping(self, items: list[tuple[str, Any]], depth: int, keeps_types: bool) -> Any:
        mapping = {}
        for key, value in items:
            if key in mapping:
                raise InvalidInputError(f"{self._path} has {shorten(key, 40)!r} twice. Keep one.")
            is_typed = (not depth and key in {"runtime_env", "params"}) or (
                keeps_types and key != "env_vars"
            )
            mapping[key] = self.plain(value, depth=depth + 1, keeps_types=is_typed)
        return mapping
