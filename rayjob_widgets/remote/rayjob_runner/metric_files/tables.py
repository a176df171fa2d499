"""CSV and JSON Lines files: which of them record metrics, and the numbers in those.

No text is passed on but the names of metrics, since other text may be a secret.
"""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from ..faults import ignoring
from . import frames
from .followed import BATCH_BYTES, FollowedFile

Row = dict[str, Any]

# A file whose first lines hold no report is given up.
_TRIED_LINES = 20
_COUNTER = re.compile(
    r"(?:^|[\W_])(?:epochs?|(?:time)?steps?|iter(?:ation)?s?|itr|updates?|round|episodes?|batch)$",
    re.IGNORECASE,
)
_OF_ONE_SAMPLE = re.compile(
    r"(?:(?:sample|example|image|img|row|user|item|doc|question)[ _]?)?(?:id|idx|index)|sample"
    r"|(?:true_|pred(?:icted)?_)?(?:label|target|class)s?|y(?:_\w+)?|pred(?:iction|icted)?s?",
    re.IGNORECASE,
)
_USUAL_METRIC = re.compile(
    r"loss|accuracy|reward|perplex|precision|recall|^(?:train|val|valid|eval|test)[\W_]|(?<![a-z])"
    r"(?:acc|f1|auc|map|r?mse|mae|ppl|wer|bleu|iou|dice|psnr|lr|learning.rate|rew)(?![a-z])",
    re.IGNORECASE,
)
_RECORDS_NAME = re.compile(r"metric|histor|progress|scalar|train\w*.log|^logs?\.", re.IGNORECASE)
_SPLIT_COLUMNS = ("split", "phase", "stage", "mode", "set", "subset")
_SPLIT = re.compile(r"train(?:ing)?|val(?:id(?:ation)?)?|eval|test|dev", re.IGNORECASE)
_NAME_COLUMNS = ("metric", "name", "key", "tag")


class LinesFile(FollowedFile):
    def _take(self, file: BinaryIO, size: int, *, is_closed: bool) -> tuple[bytes, int]:
        start, content = file.tell(), file.read(BATCH_BYTES)
        if not (is_closed and start + len(content) == size):
            whole = content[: content.rfind(b"\n") + 1]
            content = content if len(content) == BATCH_BYTES and not whole else whole
        rows = self._rows(content.decode("utf-8-sig", "replace").split("\n"), file, start)
        payload = json.dumps(rows, separators=(",", ":")).encode() if rows else b""
        return payload, start + len(content)

    def _rows(self, lines: list[str], file: BinaryIO, start: int) -> list[Row]:
        raise NotImplementedError


class TableFile(LinesFile):
    kind = frames.ROWS

    def __init__(self, path: str, start: int = 0) -> None:
        super().__init__(path, start)
        self._is_named_as_one = bool(_RECORDS_NAME.search(path.rpartition("/")[2]))
        self._verdicts: dict[tuple[str, ...], bool] = {}
        self._tried = 0

    def _rows(self, lines: list[str], file: BinaryIO, start: int) -> list[Row]:
        file.seek(0)
        first = file.readline(BATCH_BYTES).decode("utf-8-sig", "replace")
        lines = [line for line in lines if line.strip()]
        is_json = first.lstrip().startswith("{") or self.path.endswith((".jsonl", ".ndjson"))
        reports = []
        if self._is_named_as_one and not any(map(_COUNTER.search, first.strip().split(","))):
            first = re.sub(r"^(?=,)", "iteration", first)  # It is the index of a DataFrame.
        for entry in objects_in(lines) if is_json else _csv_rows(first, lines[not start :]):
            if report := self._report(entry):
                reports.append(report)
            elif not (reports or self.has_metrics) and self._gives_up(1):
                return []
        if not (reports or self.has_metrics) and len(lines) > _TRIED_LINES:
            self._gives_up(len(lines))
        return reports

    def _gives_up(self, more_tried: int) -> bool:
        self._tried += more_tried
        self.has_metrics = False if self._tried > _TRIED_LINES else None
        return self.has_metrics is False

    def _report(self, entry: Row) -> Row | None:
        numbers = {name: value for name, value in entry.items() if type(value) in {int, float}}
        texts = {name.lower(): text for name, text in entry.items() if isinstance(text, str)}
        if "value" in numbers and (name := _first_of(texts, _NAME_COLUMNS)):
            numbers[name[:200]] = numbers.pop("value")
        if (names := (*numbers, "", *texts)) not in self._verdicts:
            self._verdicts = {} if len(self._verdicts) > 1000 else self._verdicts
            self._verdicts[names] = self._is_report([*numbers], names)
        if not self._verdicts[names]:
            return None
        split = _first_of(texts, _SPLIT_COLUMNS)
        return {**numbers, "split": split} if _SPLIT.fullmatch(split) else numbers

    def _is_report(self, numeric: list[str], names: tuple[str, ...]) -> bool:
        if not any(map(_COUNTER.search, numeric)) or any(map(_OF_ONE_SAMPLE.fullmatch, names)):
            return False
        is_known = self.has_metrics or self._is_named_as_one
        return is_known or any(map(_USUAL_METRIC.search, numeric))

    def _start_over(self) -> None:
        super()._start_over()
        self._tried = 0


def objects_in(lines: list[str]) -> Iterator[Row]:
    """Yields each line's object, with the names of nested values joined by slashes."""
    for line in lines:
        with ignoring(ValueError, RecursionError):
            if line.strip() and isinstance(found := json.loads(line), dict):
                yield dict(_flat(found))


def _flat(values: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def _csv_rows(header: str, lines: list[str]) -> Iterator[Row]:
    delimiter = max(",\t;", key=header.count)
    with ignoring(csv.Error):
        names, *rows = csv.reader([header, *lines], delimiter=delimiter)
        names = [name.strip() for name in names]
        for cells in rows:
            pairs = zip(names, cells) if len(cells) == len(names) else ()  # noqa: B905
            yield {name: _cell(text) for name, text in pairs if name and text.strip()}


def _cell(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip()


def _first_of(texts: dict[str, str], names: tuple[str, ...]) -> str:
    return next((texts[name] for name in names if name in texts), "")
