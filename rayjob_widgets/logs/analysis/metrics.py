"""Finds the metrics that a job prints, in any of the usual forms."""

import codecs
import itertools
import re
from dataclasses import dataclass

from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.logs.view.worker_lines import WORKER_NAME

_MAX_LINE = 10_000
_MAX_PAIRS = 300
_NUMBER = r"[-+]?(?:(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
# What follows a number whose other digits were starred out as a secret.
_MASKED = r"[.,]?\*{6}"
_PAIR = re.compile(
    r"(?<![\w./@:?&-])"
    r"(?P<name>(?:(?:train(?:ing)?|val(?:id(?:ation|_\d)?)?|test|eval|dev)(?:'s)? )?"
    r"[a-z][\w./@-]{0,60})"
    # Without a space, only a fraction is a value: host:8265 is none.
    r"""(?:["']\s?:\s*|\s?=\s?|\s?:\s+|:(?=-?\d+\.\d))(?:tensor\(|np\.\w+\(|["'])?"""
    # The number must end here, and not be the start of an address, a time, a size or a bar.
    rf"(?P<value>{_NUMBER})(?!{_MASKED}|[\w/-]|:\S|\.\w|,\d{{3}}\b|%\||\s?[kmgt]i?b\b|it \[)",
    re.IGNORECASE,
)
_COUNTER = re.compile(rf"\b(epoch|step)\s+(\d{{1,12}})\b(?!\.\d|{_MASKED})", re.IGNORECASE)
_NOT_A_METRIC = re.compile(
    r"(?:.*[_./-])?(?:p?pid|port|ip|id|ts|at|timestamp|date|seed|version|lineno|errno)"
    r"|time|line|code|v_num",
    re.IGNORECASE,
)
_WORKER = re.compile(rf"({WORKER_NAME}) ")
# Ray's own lines, a traceback's frames and code, and errors.
_NOT_A_REPORT = re.compile(
    r"Running entrypoint for job|\t(?:INFO|WARNING|ERROR) \w+\.py:\d+ --|^\((?:autoscaler|raylet)"
    r"|^Waiting until \d+ nodes|\w(?:Error|Exception|Warning)(?:\(\w+\))?: "
    r"|^(?:Exception|Warning): "
)
_BAR = re.compile(r".{0,200}?\[\d+:\d\d(?::\d\d)?[<,][^\]]{0,2000}\]")
_UNIX_TIMES = ((1.4e9, 2.3e9), (1.4e12, 2.3e12))


@dataclass(frozen=True, slots=True)
class Report:
    """The numbers that one line gives, and the worker that printed it."""

    values: dict[str, float]
    worker: str | None


class MetricParser:
    """Where the bytes are split makes no difference."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        # The worker whose line is still open, and whether a traceback's frames are passing.
        self._worker: str | None = None
        self._is_in_frames = False
        self._last_suffixes: dict[str | None, str] = {}

    def feed(self, data: bytes, *, final: bool = False) -> list[Report]:
        text = self._held + self._decoder.decode(data, final)
        end = len(text) if final else max(text.rfind("\n"), text.rfind("\r")) + 1
        text, self._held = text[:end], text[end : end + _MAX_LINE]
        if not self._is_in_frames and not any(sign in text for sign in ("=", ":", 'File "')):
            self._worker = None if "\n" in text else self._worker
            return []
        reports: list[Report] = []
        for number, line in enumerate(text.split("\n")):
            if number:
                self._worker = None
            for drawing in line.split("\r"):
                if drawing:
                    self._read(plain(drawing[:_MAX_LINE]).replace("\x1b[A", ""), reports)
        return reports

    def _read(self, text: str, reports: list[Report]) -> None:
        if "pid=" in text and (prefix := _WORKER.search(text)):
            self._read(text[: prefix.start()], reports)  # A bar that the line is glued to.
            self._worker, text = prefix[1][1:-1], text[prefix.end() :]
        if text:
            is_indented = text.startswith(" ")
            self._is_in_frames = is_indented and (self._is_in_frames or 'File "' in text)
        if self._is_in_frames or not ("=" in text or ":" in text) or _NOT_A_REPORT.search(text):
            return
        if "[" in text and (bar := _BAR.match(text)):
            # A bar is drawn many times with the same numbers.
            title, _, figures = bar[0].rpartition("[")
            suffix = _values(f"{title.partition('|')[0]}| {figures}")
            if suffix and self._last_suffixes.get(self._worker) != repr(suffix):
                self._last_suffixes[self._worker] = repr(suffix)
                reports.append(Report(suffix, self._worker))
            text = text[bar.end() :]
        if values := _values(text):
            counters = {name.lower(): float(count) for name, count in _COUNTER.findall(text)}
            reports.append(Report(counters | values, self._worker))


def _values(text: str) -> dict[str, float]:
    values = {}
    for name, number in _PAIR.findall(text)[:_MAX_PAIRS]:
        value = float(number)
        is_a_time = "time" in name.lower() and any(a < value < b for a, b in _UNIX_TIMES)
        if not (is_a_time or _NOT_A_METRIC.fullmatch(name)):
            numbered = (f"{name} ({count})" for count in itertools.count(2))
            values[next(n for n in itertools.chain([name], numbered) if n not in values)] = value
    return values
