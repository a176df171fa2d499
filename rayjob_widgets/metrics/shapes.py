"""Learns what the numbers of a line mean from its shape, which is its text without them.

A trainer prints few shapes, many times over, so each is worked out only once.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace

from rayjob_widgets.metrics.vocabulary import (
    COUNTERS,
    POSITION,
    RANKS,
    is_held_out,
    is_lower_better,
    is_split,
    is_usual_metric,
    names_a_split,
    split_word,
)

# Takes each number's place in a shape.
SLOT = "\0"
# Digits that belong to a name stay in the shape: top-5, f1, recall@10, mAP50-95, lr(1e-4).
NUMBER = re.compile(
    r"(?=[-+.\dnNiI])(?<![\w.@])(?<![A-Za-z_][-/])(?<![A-Za-z]\d\d-)(?<!\de-)"
    r"([-+]?(?>(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?"
    r"|(?i:nan|inf(?:inity)?)\b))(?!\)[:=])"
)

_MAX_NAME_WORDS, _MAX_LABEL_WORDS, _LONGEST_LEAD, _LONGEST_HEADER = 4, 3, 240, 2000
# For all known shapes, and roughly what each takes beside its text.
_CACHE_BYTES, _SHAPE_BYTES = 20 * 1000**2, 400
_WRAPPER = r"""(?:tensor\(|np\.\w+\(|["'])?"""
_QUOTED = re.compile(rf"""["'](?P<name>[A-Za-z][^"']{{0,199}})["']\s?:\s*{_WRAPPER}$""")
_SIGN = re.compile(rf"(?:(?P<firm>\s?=\s*|\s?:\s+|\s+[|│]\s+)|(?P<glued>:)| +){_WRAPPER}\[? *$")
_WORD = re.compile(r"[A-Za-z][\w./@'-]{0,199}(?:\([\w.%/-]{1,20}\))?")
_SEPARATOR = re.compile(r"[,;:|│()\[\]{}<>*\t\"=]")
# What follows the start of an address, a time, a size or a bar, or a number that is part secret.
_NO_END = re.compile(r"[.,]?\*{6}|[\w/-]|:\S|\.\w|[.,:]?\0|%\||\s?[kmgt]i?b\b", re.IGNORECASE)
_NO_COUNT = re.compile(r"[.,]?\*{6}|\w|[.,]\0")
_NOUN = re.compile(r" [A-Za-z](?![^,;|\0]*[:=]|[^,;|\0]* \0)")
_OWN_COUNT = re.compile(r"\[ *\0\]\s|\0:\t")
_CELL_PAIR = re.compile(r"[|│][^|│\0]+[|│]\s+\0\s+[|│]\s*")
# What follows a count that is out of a total, and a value that has its running mean beside it.
_FRACTION = re.compile(r"/\0(?P<percent> ?\( ?\0 ?%\))?(?![\w/.\0])")
_MEAN = re.compile(r"%? ?\( *(?:(?:avg|mean)[:= ] *)?\0%?\)")
_THOUSANDS = re.compile(r"(?<![\w.,])\d{1,3}(?:,\d{3})+(?=(\.\d)|(?![\d,]*\d))")
_NAME_BEFORE = re.compile(r"([A-Za-z][\w/@-]*)[\"']?[:=\s]+(?:[\d,]+/)?$")
_JOINED_NAME = re.compile(r"(?<![\w/-])[\w/-]*[_/-][\w/-]*|\w+=(?:False|None)")
_CELL_BORDER = re.compile(r"\s*[|│┃\t]\s*")
_LEVELS = re.compile(r".*\b(?:INFO|DEBUG|WARNING|WARN)\b")
_FILLER = re.compile(
    r"a|an|the|and|or|of|in|on|at|to|for|from|with|by|is|are|was|has|had|after|took|done|finished"
    r"|completed?|ended|end|got|s|ms|us|sec|seconds|min|[kmg]i?b|\w*/s|s/\w+|info|debug|warning"
    r"|root|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|am|pm|utc",
    re.IGNORECASE,
)
_NOT_A_METRIC = re.compile(
    r"(?:.*[ _./-])?(?:p?pid|port|ip|id|ts|at|timestamp|date|seed|version|lineno|errno|py|line"
    r"|code|v_num|cuda|device|worker|node|process|localhost|(?-i:[CG]PU))|time|eta",
    re.IGNORECASE,
)
# Lines of Ray and its libraries, errors, and settings.
_NOT_A_REPORT = re.compile(
    r"Running entrypoint for job|\t(?:INFO|WARNING|ERROR) \w+\.py:\0 --|\.(?:cc|cpp):\0"
    r"|^\((?:autoscaler|raylet)|^Waiting until \0 nodes|^(?:Sweep|Trial \0 of \0)\b"
    r"|^(?:Trial status|Current time|Current best trial|Logical resource usage|Number of errored)"
    r"|^Error file:|^Result\(|best_checkpoints=|^\s*(?:Subo|O)perator \0 |^\s*\* (?:\S+ ){2,9}\S+: "
    r"|\w(?:Error|Exception|Warning)(?:\(\w+\))?: |^(?:Exception|Warning): |^Best config"
)


@dataclass(frozen=True, slots=True)
class Shape:
    """The meaning of a line's numbers. ``names`` are those of the numbers at ``slots``."""

    names: tuple[str, ...] = ()
    slots: tuple[int, ...] = ()
    # The words before its metrics, such as "val", which tell them from others of the same name.
    label: str = ""
    # Whether the line could be prose, and so counts only if it recurs.
    is_tentative: bool = False
    # Whether the line has no metric, and at most announces the epoch of the lines that follow.
    is_heading: bool = True
    has_epoch: bool = False
    has_times: bool = False
    # For each fraction, its place among the names, and 100 if the line gives it as a percentage.
    fractions: tuple[tuple[int, int], ...] = ()
    # Whether it is a row `| name | value |`, of which a block is one report.
    is_in_cells: bool = False


@dataclass(frozen=True)
class _Pair:
    slot: int
    name: str
    # Whether a separator that prose does not use, such as "=", joins the name to the number.
    is_firm: bool
    # What stands before the name.
    lead: str
    # What a fraction is multiplied by, or 0 for a plain number.
    scale: int = 0

    @property
    def is_metric(self) -> bool:
        return self.name.lower() not in COUNTERS | RANKS


class _KnownShapes(dict[str, Shape]):
    """Bounded by memory, since a log may have many short shapes or a few very long ones."""

    _size = 0

    def __missing__(self, skeleton: str) -> Shape:
        if self._size > _CACHE_BYTES:
            # A trainer cycles through its shapes, so dropping the oldest would miss every time.
            for dropped in list(self)[::2]:
                del self[dropped]
            self._size = sum(map(len, self)) + _SHAPE_BYTES * len(self)
        self._size += len(skeleton) + _SHAPE_BYTES
        return self.setdefault(skeleton, _learn_shape(skeleton))


shape_of = _KnownShapes().__getitem__


def _learn_shape(skeleton: str) -> Shape:
    skeleton = skeleton.partition(" [repeated \0x across")[0]
    if _NOT_A_REPORT.search(skeleton):
        return Shape()
    texts = skeleton.split(SLOT)
    is_in_cells = bool(_CELL_PAIR.fullmatch(skeleton))
    pairs = _pairs(texts, is_in_cells=is_in_cells)
    metrics = [pair for pair in pairs if pair.is_metric]
    counters = [pair for pair in pairs if pair.name.lower() in COUNTERS]
    if metrics and _OWN_COUNT.match(skeleton):
        pairs.insert(0, _Pair(0, POSITION, False, ""))
    is_sure = counters or any(pair.is_firm or is_usual_metric(pair.name) for pair in metrics)
    splits = _splits(texts, pairs)
    uses = Counter(pair.name for pair in pairs)
    names = _numbered(
        [
            f"{splits[p.slot]} {p.name}" if uses[p.name] > 1 and p.slot in splits else p.name
            for p in pairs
        ]
    )
    label = _label(texts, pairs, metrics[0]) if metrics else ""
    # "Training" is in all sorts of text, so it counts only where it is part of a metric's name.
    marks = (s for s in splits.values() if is_held_out(s) or any(f"{s} " in n for n in names))
    if (mark := next(marks, None)) and not names_a_split(label):
        label = f"{label} {mark}".strip()
    # A loss for each epoch is not the one for each step.
    is_per_epoch = [pair.name.lower() for pair in counters] == ["epoch"]
    return Shape(
        names,
        tuple(pair.slot for pair in pairs),
        label or ("epoch" if is_per_epoch and metrics else ""),
        is_tentative=not is_sure,
        is_heading=not (metrics or any(pair.is_firm for pair in counters)),
        has_epoch=any(name.lower() == "epoch" for name in names),
        has_times=any("time" in name.lower() for name in names),
        fractions=tuple((place, pair.scale) for place, pair in enumerate(pairs) if pair.scale),
        is_in_cells=is_in_cells,
    )


def _splits(texts: list[str], pairs: list[_Pair]) -> dict[int, str]:
    """For each metric whose name has no split, the word that marks one for it, by its slot."""
    by_slot = {pair.slot: pair for pair in pairs}
    # Such as `loss=0.3 (val)`, or `{"loss": 0.3, "split": "val"}`.
    splits, current = {}, split_word(_JOINED_NAME.sub("", texts[-1][:_LONGEST_LEAD]))
    for slot, text in enumerate(texts[:-1]):
        pair = by_slot.get(slot)
        # In `loss=1 val_loss=2 acc=3` the split is part of one name, and covers no other.
        current = split_word(_JOINED_NAME.sub("", text[-_LONGEST_LEAD:])) or current
        if current and pair and pair.is_metric and not names_a_split(pair.name):
            splits[slot] = current
    return splits


def without_separators(line: str) -> str:
    """Joins a number's groups of thousands, where they cannot be a list of numbers."""

    def joined(number: re.Match[str]) -> str:
        name = _NAME_BEFORE.search(line[max(number.start() - 60, 0) : number.start()])
        is_known = name and (is_usual_metric(name[1]) or name[1].lower() in COUNTERS)
        return number[0].replace(",", "") if number[1] or is_known else number[0]

    return _THOUSANDS.sub(joined, line)


def cells_of(line: str) -> list[list[str]]:
    """Returns the ways to cut a table's line into cells, the likeliest first."""
    bare = line.strip(" |│┃")
    return [_CELL_BORDER.split(bare), re.split(r" {2,}", bare), _CELL_BORDER.sub(" ", bare).split()]


def column_names(line: str) -> tuple[str, ...] | None:
    """Returns the column names, if the line is the header of a table with a counter."""
    if len(line) > _LONGEST_HEADER or not is_usual_metric(line):
        return None
    *by_borders, words = cells_of(line)
    if not any(word.lower() in COUNTERS for word in words):
        return None
    # Narrow columns may stand a single space apart, though others do not.
    by_borders = [cells for cells in by_borders if all(map(_is_one_name, cells))]
    for names in [*by_borders, words if len(words) > 2 else []]:
        parts = " ".join(names).split()
        is_plain = all(map(_WORD.fullmatch, parts)) and not any(map(_FILLER.fullmatch, parts))
        if is_plain and any(name.lower() in COUNTERS for name in names):
            return _numbered([name.lower() if name.lower() in COUNTERS else name for name in names])
    return None


def _is_one_name(cell: str) -> bool:
    words = cell.split()
    return len(words) == 1 or (len(words) <= _MAX_NAME_WORDS and "_" not in cell)


def is_metric_name(name: str) -> bool:
    return not _NOT_A_METRIC.fullmatch(name)


def _pairs(texts: list[str], *, is_in_cells: bool) -> list[_Pair]:
    pairs, bare = list[_Pair](), set()
    for slot, (before, after) in enumerate(itertools.pairwise(texts)):
        if slot + 2 < len(texts):
            after += SLOT
        space = " " if before.endswith(" ") else ""
        before = before.rstrip(" ")[-_LONGEST_LEAD:] + space
        if is_in_cells:
            before = before.strip("|│ ") + ": "
        if quoted := _QUOTED.search(before):
            name, lead, is_firm = quoted["name"], before[: quoted.start()], True
        elif (sign := _SIGN.search(before)) and not {"|", "│"} & {*sign[0]}:
            lead, name = _split_off_name(before[: sign.start()], follows_number=slot > 0)
            is_firm = bool(sign["firm"])
            if pairs and pairs[-1].slot == slot:  # It is the mean of the value before.
                continue
            name = "epoch" if name.lower().startswith("epoch(") else name
            if "[" in sign[0] and name.lower() not in COUNTERS | RANKS:
                continue
            if not (is_firm or sign["glued"]):
                bare.add(slot)
        else:
            continue
        pair = _Pair(
            slot,
            name.lower() if name == "Fold" or (not is_firm and name.lower() in COUNTERS) else name,
            is_firm,
            lead,
        )
        is_cut = (_NO_END if pair.is_metric else _NO_COUNT).match(after)
        counts_things = pair.is_metric and slot in bare and _NOUN.match(after)
        rest = SLOT.join(text[:20] for text in texts[slot + 1 : slot + 4])
        is_usual = pair.is_metric and is_usual_metric(name)
        if is_usual and (fraction := _FRACTION.match(rest)) and not is_lower_better(name):
            pair, is_cut = replace(pair, scale=100 if fraction["percent"] else 1), None
        if name and is_metric_name(name) and not (is_cut or counts_things):
            pairs.append(pair)
            if is_usual and (mean := _MEAN.match(rest)) and mean[0].count("%") != 1:
                pairs.append(replace(pair, slot=slot + 1, name=f"{name} (mean)", lead=""))
    if any(pair.is_firm and pair.is_metric for pair in pairs):
        # A line that has signs uses them for all that it reports.
        return [
            p for p in pairs if p.slot not in bare or not p.is_metric or is_usual_metric(p.name)
        ]
    return pairs


def _split_off_name(text: str, *, follows_number: bool) -> tuple[str, str]:
    """The words at the end of ``text`` that make a name, after what comes before them."""
    words: list[str] = []
    tokens = text.split(" ")
    for place, token in reversed(list(enumerate(tokens))):
        is_unit = follows_number and not place
        word = token if _WORD.fullmatch(token) and not is_unit else _SEPARATOR.split(token)[-1]
        if (is_unit and word == token) or not _WORD.fullmatch(word) or _FILLER.fullmatch(word):
            break
        if words and (("." in word and not is_split(word.removesuffix("."))) or "=" in token):
            break
        words.insert(0, word)
        if word != token:
            break
    is_counter = words and words[-1].lower() in COUNTERS | RANKS
    if is_counter and len(words) > 1 and words[-2].lower() == "global":
        words = words[-2:]
    elif is_counter and (len(words) == 1 or not is_usual_metric(words[0])):
        words = words[-1:]
    elif len(words) > _MAX_NAME_WORDS:
        words = words[-2:] if names_a_split(words[-2]) else words[-1:]
    name = " ".join(words)
    return text.removesuffix(name), name


def _label(texts: list[str], pairs: list[_Pair], first: _Pair) -> str:
    leads = {pair.slot: pair.lead for pair in pairs}
    lead = " ".join(leads.get(slot, texts[slot]) for slot in range(first.slot + 1))
    tokens = re.split(r"[^\w./-]+", _LEVELS.sub("", lead[-_LONGEST_LEAD:]))
    words = [token for token in tokens if token.isalpha() and not _FILLER.fullmatch(token)]
    words = [word for word in words if word.lower() not in {"time", "eta"}]
    return " ".join(words) if len(words) <= _MAX_LABEL_WORDS else ""


def _numbered(names: list[str]) -> tuple[str, ...]:
    unique: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for name in names:
        numbered = name
        while numbered in unique:
            uses[name] += 1
            numbered = f"{name} ({uses[name] + 1})"
        unique[numbered] = None
    return tuple(unique)
