"""Rewrites the tracebacks of exception groups, and those that rich draws, as plain ones."""

import itertools
import re
from collections.abc import Iterator

HEADER = "Traceback (most recent call last):"
# This line follows the first exception of a group, and ends with the group's size.
GROUP_SIZE = "Exceptions in the group: "

_BOX_TOP = re.compile(r"[╭┌+][─-]+ Traceback \(most recent call last\) [─-]+[╮┐+]")
_BOX_FRAME = re.compile(r"([^\s❱╭│╰|+>].*?):(\d+) ?in")
_GROUP_MARGIN = re.compile(r" {2,40}(?:\| ?|\+ (?=Exception Group)|(?=\+-))")
_GROUP_LINE = re.compile(r"\((\d{1,9}) sub-exceptions?\)$")


def plain_lines(lines: list[str]) -> list[str]:
    ungrouped: list[str] = []
    for has_margin, run in itertools.groupby(lines, lambda line: bool(_GROUP_MARGIN.match(line))):
        block = list(run)
        ungrouped += _first_of_group(block) if has_margin else block
    return list(_without_boxes(iter(ungrouped)))


def _first_of_group(lines: list[str]) -> list[str]:
    bare = (_GROUP_MARGIN.sub("", line, count=1) for line in lines)
    sections = [
        list(run)
        for is_rule, run in itertools.groupby(bare, lambda line: line.startswith("+-"))
        if not is_rule
    ]
    sizes = [next(filter(None, map(_GROUP_LINE.search, section)), None) for section in sections]
    leaves = [section for section, size in zip(sections, sizes, strict=True) if not size]
    if not (leaves and sizes[0]):
        return lines
    # An exception that was never raised has no frames of its own.
    frames = [] if HEADER in leaves[0] else [line for line in sections[0] if line[:7] == "  File "]
    total = sum(int(size[1]) - 1 for size in sizes if size) + 1
    return [HEADER, *frames, *leaves[0], f"{GROUP_SIZE}{total}"]


def _without_boxes(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if not _BOX_TOP.fullmatch(line):
            yield line
            continue
        yield HEADER
        rows = (row[2:-1].rstrip() for row in itertools.takewhile(_is_in_box, lines))
        for is_blank, block in itertools.groupby(rows, lambda row: not row):
            if not is_blank and (frame := _BOX_FRAME.match("".join(itertools.islice(block, 8)))):
                yield f'  File "{frame[1]}", line {frame[2]}'
        yield from _unwrapped(lines, len(line))


def _is_in_box(line: str) -> bool:
    return line.startswith(("│", "|"))


def _unwrapped(lines: Iterator[str], width: int) -> Iterator[str]:
    """The exception's message, which rich has wrapped to the box's width."""
    text = last = next(lines, "")
    for line in lines:
        if not line or len(last) + 1 + len(line.partition(" ")[0]) <= width or len(text) > 1000:
            yield from (text, line)
            return
        is_split_word = len(last) == width and " " not in last
        text += line if is_split_word else f" {line}"
        last = line
    yield text
