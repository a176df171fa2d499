"""The job file: a ``JobSpec`` as versioned YAML or JSON."""

import difflib
import json
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.export import references
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.local_files import read_text

FORMAT_VERSION = 1
_MAX_DEPTH = 20
_MAX_VALUES = 20_000
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}", re.IGNORECASE)
_FIELDS = [each.name for each in fields(JobSpec)]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Any style but double quotes would turn these into plain line breaks.
        style = '"' if {*data} & {*"\x85\u2028\u2029"} else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def to_yaml(spec: JobSpec) -> str:
    written = references.with_references(spec, references.as_text)
    try:
        return dump_yaml({"version": FORMAT_VERSION, **written})
    except yaml.YAMLError:
        raise InvalidInputError(
            "runtime_env cannot be written. Use only text, numbers, lists and dicts.", "runtime_env"
        ) from None


def from_file(path: Path) -> JobSpec:
    data = _parse(read_text(path, "path"), path)
    if not isinstance(data, dict) or "version" not in data:
        raise InvalidInputError(f"{path} is not a job file. One begins with `version: 1`.")
    if (version := data.pop("version")) != str(FORMAT_VERSION):
        raise InvalidInputError(
            f"{path} has version {shorten(str(version), 20)}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade rayjob-widgets."
        )
    for key in sorted(data.keys() - _FIELDS):
        similar = difflib.get_close_matches(key, _FIELDS, n=1)
        fix = f"Did you mean {similar[0]}?" if similar else "Remove it."
        raise InvalidInputError(f"{path} has the unknown key {shorten(key, 40)!r}. {fix}")
    try:
        return JobSpec(**{"entrypoint": "", **references.resolved(data, path)})
    except InvalidInputError as error:
        raise InvalidInputError(f"In {path}: {error}" if error.field else str(error)) from None


def _parse(text: str, path: Path) -> Any:
    if text.lstrip().startswith("{"):
        # JSON is YAML, but for its tabs and the way that it escapes an emoji.
        text = _SURROGATE_PAIR.sub(_joined, text.replace("\t", " "))
    try:
        _check_limits(text, path)
        return _plain(yaml.compose(text, yaml.SafeLoader), path, keeps_types=False)
    except yaml.YAMLError as error:
        # The parser's message is not passed on, since it quotes the line.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InvalidInputError(
            f"{path} is not valid YAML or JSON{where}. Indent with spaces, and quote text "
            "that holds ': '."
        ) from None


def _joined(escape: re.Match[str]) -> str:
    return escape[0] if len(escape[0]) == 2 else str(json.loads(f'"{escape[0]}"'))


def _check_limits(text: str, path: Path) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise InvalidInputError(f"{path} uses an alias (*name). Write the value out.")
        if depth > _MAX_DEPTH or count > _MAX_VALUES:
            raise InvalidInputError(
                f"{path} is over the limit of {_MAX_DEPTH} levels or {_MAX_VALUES:,} values. "
                "Is it the right file?"
            )


def _plain(node: yaml.Node | None, path: Path, *, keeps_types: bool) -> Any:
    """Values stay text as written, or YAML would read 1.10 as 1.1, and `no` as False."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path, keeps_types=keeps_types) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        mapping = {}
        for key_node, value in node.value:
            if (key := str(key_node.value)) in mapping:
                raise InvalidInputError(f"{path} has {shorten(key, 40)!r} twice. Keep one.")
            is_typed = key == "runtime_env" or (keeps_types and key != "env_vars")
            mapping[key] = _plain(value, path, keeps_types=is_typed)
        return mapping
    if node is None or node.tag.endswith(":null"):
        return None
    if keeps_types and node.tag.endswith((":int", ":float", ":bool")):
        return yaml.safe_load(node.value)
    return node.value
