"""Learns what the numbers of a line mean from its shape, which is its text without them.

A trainer prints few shapes, many times over, so each is worked out only once.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from rayjob_widgets.metrics.vocabulary import (
    COUNTERS,
    POSITION,
    RANKS,
    is_usual_metric,
    names_a_split,
)

# Takes each number's place in a shape.
SLOT = "\0"
# Digits that belong to a name stay in the shape: top-5, f1, recall@10, mAP50-95, lr(1e-4).
NUMBER = re.compile(
    r"(?=[-+.\dnNiI])(?<![\w.@])(?<![A-Za-z_][-/])(?<![A-Za-z]\d\d-)(?<!\de-)"
    r"([-+]?(?>(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?"
    r"|(?i:nan|inf(?:inity)?)\b))(?!\)[:=])"
)

_MAX_NAME_WORDS, _MAX_LABEL_WORDS, _LONGEST_LEAD = 4, 3, 240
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


@dataclass(frozen=True)
class _Pair:
    slot: int
    name: str
    # Whether a separator that prose does not use, such as "=", joins the name to the number.
    is_firm: bool
    # What stands before the name.
    lead: str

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
    pairs = _pairs(texts, is_in_cells=bool(_CELL_PAIR.fullmatch(skeleton)))
    metrics = [pair for pair in pairs if pair.is_metric]
    counters = [pair for pair in pairs if pair.name.lower() in COUNTERS]
    if metrics and _OWN_COUNT.match(skeleton):
        pairs.insert(0, _Pair(0, POSITION, False, ""))
    is_sure = counters or any(pair.is_firm or is_usual_metric(pair.name) for pair in metrics)
    names = _numbered([pair.name for pair in pairs])
    # A loss for each epoch is not the one for each step.
    is_per_epoch = [pair.name.lower() for pair in counters] == ["epoch"]
    return Shape(
        names,
        tuple(pair.slot for pair in pairs),
        (_label(texts, pairs, metrics[0]) or ("epoch" if is_per_epoch else "")) if metrics else "",
        is_tentative=not is_sure,
        is_heading=not (metrics or any(pair.is_firm for pair in counters)),
        has_epoch=any(name.lower() == "epoch" for name in names),
        has_times=any("time" in name.lower() for name in names),
    )


def column_names(line: str) -> tuple[str, ...] | None:
    """Returns the column names, if the line is a table's header with a counter first."""
    names = line.replace("|", " ").split()
    is_header = len(names) > 2 and names[0].lower() in COUNTERS and all(map(_WORD.fullmatch, names))
    if is_header and any(map(is_usual_metric, names)) and not any(map(_FILLER.fullmatch, names)):
        return _numbered([names[0].lower(), *names[1:]])
    return None


def is_metric_name(name: str) -> bool:
    return not _NOT_A_METRIC.fullmatch(name)


def _pairs(texts: list[str], *, is_in_cells: bool) -> list[_Pair]:
    pairs, bare = [], set()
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
            name = "epoch" if name.lower().startswith("epoch(") else name
            if "[" in sign[0] and name.lower() not in COUNTERS | RANKS:
                continue
            if not (is_firm or sign["glued"]):
                bare.add(slot)
        else:
            continue
        pair = _Pair(
            slot, name if is_firm or name.lower() not in COUNTERS else name.lower(), is_firm, lead
        )
        is_cut = (_NO_END if pair.is_metric else _NO_COUNT).match(after)
        counts_things = pair.is_metric and slot in bare and _NOUN.match(after)
        if name and is_metric_name(name) and not (is_cut or counts_things):
            pairs.append(pair)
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
        if words and ("." in word or "=" in token):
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
