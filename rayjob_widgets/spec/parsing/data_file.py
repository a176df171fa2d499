"""Reads YAML or JSON as plain data, within limits.

Values stay text as written, or 1.10 would become 1.1, and `no` False. Only ``params``,
and ``runtime_env``, which is Ray's, keep their types.
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.parsing.copied_yaml import with_plain_spaces, without_fence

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


def parse_documents(text: str, source: object, *, is_runtime_env: bool = False) -> list[Any]:
    """Returns the documents that are not empty. ``source`` names the text in errors."""
    text = with_plain_spaces(without_fence(text, source))
    try:
        trees = [json.loads(text, object_pairs_hook=_Pairs, parse_int=_number, parse_float=_number)]
    except (ValueError, RecursionError):
        trees = _parse_yaml(text, source)
    converter = _Converter(source)
    documents = (converter.plain(tree, depth=0, keeps_types=is_runtime_env) for tree in trees)
    return [document for document in documents if document is not None]


def invalid_yaml(source: object, error: Exception, field: str | None = None) -> InvalidInputError:
    # The parser's message is not passed on, since it quotes the line.
    mark = getattr(error, "problem_mark", None)
    where = f" at line {mark.line + 1}" if mark else ""
    return InvalidInputError(
        f"{source} is not valid YAML or JSON{where}. Indent with spaces, and quote text "
        "that holds ': '.",
        field,
    )


def _number(text: str) -> _Literal:
    return _Literal(text, json.loads(text))


def _parse_yaml(text: str, source: object) -> list[Any]:
    try:
        _check_events(text, source)
        count = itertools.count()
        return [
            _tree_of(node, 0, count, source) for node in yaml.compose_all(text, yaml.SafeLoader)
        ]
    except InvalidInputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise invalid_yaml(source, error) from None


def _check_events(text: str, source: object) -> None:
    """Refuses what would be slow to build, before it is built."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _check_size(depth, count, source)


def _check_size(depth: int, count: int, source: object) -> None:
    if depth > _MAX_DEPTH or count > _MAX_VALUES:
        raise InvalidInputError(
            f"{source} is over the limit of {_MAX_DEPTH} levels or {_MAX_VALUES:,} values, with "
            "each alias written out. Is it the right file?"
        )


def _tree_of(node: yaml.Node, depth: int, count: Iterator[int], source: object) -> Any:
    _check_size(depth, next(count), source)
    inner = partial(_tree_of, depth=depth + 1, count=count, source=source)
    if isinstance(node, yaml.SequenceNode):
        return [inner(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _merged(
            [
                (key.value if isinstance(key.value, str) else "?", inner(value))
                for key, value in node.value
            ]
        )
    if node.tag.endswith(":null"):
        return None
    if node.tag.endswith((":int", ":float", ":bool")) and len(node.value) < 100:
        return _Literal(node.value, yaml.safe_load(node.value))
    return node.value


def _merged(items: list[tuple[str, Any]]) -> _Pairs:
    """Applies YAML's merge key ``<<``, which brings in the keys of other mappings."""
    own = [item for item in items if item[0] != "<<"]
    others = dict(items).get("<<")
    for other in others if isinstance(others, list) else [others]:
        known = dict(own)
        own += [
            item
            for item in (other.items if isinstance(other, _Pairs) else ())
            if item[0] not in known
        ]
    return _Pairs(own)


class _Converter:
    def __init__(self, source: object) -> None:
        self._source = source
        self._count = 0

    def plain(self, tree: Any, *, depth: int, keeps_types: bool) -> Any:
        self._count += 1
        _check_size(depth, self._count, self._source)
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
                raise InvalidInputError(f"{self._source} has {shorten(key, 40)!r} twice. Keep one.")
            is_typed = (not depth and key in {"runtime_env", "params"}) or (
                keeps_types and key != "env_vars"
            )
            mapping[key] = self.plain(value, depth=depth + 1, keeps_types=is_typed)
        return mapping
