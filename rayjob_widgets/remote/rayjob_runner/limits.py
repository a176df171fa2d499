"""Chooses which outputs come back when there are too many."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from posixpath import normpath, splitext

from .protocol import is_own_file

MAX_OUTPUT_BYTES = 50 * 1000**3
MAX_OUTPUT_FILES = 10_000
_DIGITS = re.compile(r"\d+")


def over_the_limit() -> str:
    return (
        f"outputs are over the limit of {MAX_OUTPUT_BYTES / 1e9:g} GB or {MAX_OUTPUT_FILES:,} files"
    )


def within_limits(sizes: Mapping[str, int], patterns: Iterable[str]) -> set[str]:
    """Our own files come first, and then those that ``patterns`` name in full.

    The rest take turns by type, folder and name, so that a crowd of images displaces no model.
    """
    if len(sizes) <= MAX_OUTPUT_FILES and sum(sizes.values()) <= MAX_OUTPUT_BYTES:
        return set(sizes)
    named = set(map(normpath, patterns))
    order = _in_turns({name: _traits(name) for name in sorted(sizes)}, 0)
    order.sort(key=lambda name: (not is_own_file(name), name not in named))
    chosen, room = set[str](), MAX_OUTPUT_BYTES
    for name in order:
        if sizes[name] <= room and len(chosen) < MAX_OUTPUT_FILES:
            chosen.add(name)
            room -= sizes[name]
    return chosen


def _traits(name: str) -> list[str]:
    """What tells files apart, coarsest first. Names that differ only in numbers are alike."""
    traits = [_DIGITS.sub("0", splitext(name)[1])]
    for step in name.split("/"):
        traits += [_DIGITS.sub("0", step), step]
    return [*traits, ""]  # So that no name's traits are the start of another's.


def _in_turns(traits: Mapping[str, list[str]], depth: int) -> list[str]:
    """The first name of each group that shares a trait, then the second of each, and so on."""
    if len(traits) == 1:
        return list(traits)
    groups: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, own in traits.items():
        groups[own[depth]][name] = own
    turns = defaultdict(list)
    for group in groups.values():
        for turn, name in enumerate(_in_turns(group, depth + 1)):
            turns[turn].append(name)
    return [name for names in turns.values() for name in names]
