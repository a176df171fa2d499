"""Finds the reports of metrics in a job's output: in its lines, its bars and its tables."""

import codecs
import math
import re
from collections import Counter
from dataclasses import dataclass, field

from rayjob_widgets.logs.storage import markers
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.logs.view.worker_lines import WORKER_NAME
from rayjob_widgets.metrics.readings import MetricReport
from rayjob_widgets.metrics.repeats import Template
from rayjob_widgets.metrics.shapes import (
    NUMBER,
    SLOT,
    cells_of,
    column_names,
    is_metric_name,
    shape_of,
    without_separators,
)
from rayjob_widgets.metrics.tune import TuneLog
from rayjob_widgets.metrics.vocabulary import COUNTERS, LINE_OWNERS, POSITION, names_a_split
from rayjob_widgets.model.command_echo import CommandEcho
from rayjob_widgets.remote.rayjob_runner.protocol import NEW_ATTEMPT, NOTICE, RESTORED

_MAX_LINE, _MAX_PRINTERS, _MAX_BAR_VALUES = 100_000, 5000, 1000
_MAX_UNECHOED, _MAX_SHAPES, _MAX_BLOCK_ROWS = 2000, 300, 500
# The label of a row that is only part of a report.
_IN_CELLS = "|"
# A pattern for a longer line takes more time to compile than it saves.
_LONGEST_TEMPLATE = 10_000
_LINE_CUT = f"Only the first {_MAX_LINE:,} characters of a line are searched for metrics."
# How often a shape is read line by line, before it is worth a pattern of its own.
_SIGHTINGS = 50
_WORKER = re.compile(rf"({WORKER_NAME}) ")
_BAR = re.compile(r".{0,200}?\[\d+:\d\d(?::\d\d)?[<,][^\]]{0,2000}\]")
# What stands between a bar's title and its figures.
_METER = re.compile(r"(?:\d{1,3}%\|[^|]*\| *(\d{1,12})?\S*|(\d{1,12})[\w.]{0,20}) $")
_SECTION = re.compile(
    r"\W{0,100}(val(?:id(?:ation)?)?|eval(?:uation)?|test|dev)"
    r"(?: (?:set|results?|metrics|scores?|phase)){0,2}\W{0,100}",
    re.IGNORECASE,
)
_HAS_GROUPS = re.compile(r",\d{3}")
_NEW_CLUSTER = markers.marker(markers.NEW_ATTEMPT).strip()
_UNIX_TIMES = ((1.4e9, 2.3e9), (1.4e12, 2.3e12))


@dataclass
class _Printer:
    """The parsing state of the driver, or of one worker, that carries over to its next line."""

    name: str | None
    is_in_frames: bool = False
    has_warned: bool = False
    epoch: float | None = None
    # A heading such as "Validation", and the names of the metrics that have come under it.
    section: str | None = None
    in_section: set[str] = field(default_factory=set)
    columns: tuple[str, ...] | None = None
    last_drawing: str = ""
    # The rows `| name | value |` so far of a block, as one report.
    block: MetricReport | None = None
    # What its bars show now, by label and name.
    on_bars: dict[tuple[str, str], str] = field(default_factory=dict)
    # Under Ray Train, its reports whose second copy is still to come.
    unechoed: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Ray Train sends each print to both streams, and either copy may come later.
        self.is_echoed = (self.name or "").startswith("RayTrainWorker")

    def under_section(self, report: MetricReport, *, has_counter: bool) -> MetricReport:
        """A section ends where a name comes again, or the training's own count goes on."""
        metrics = {name for name in report.names if name.lower() not in COUNTERS}
        if self.in_section and (has_counter or metrics & self.in_section):
            self.section = None
        if not self.section or names_a_split(report.label):
            return report
        self.in_section |= metrics
        return report._replace(label=self.section)

    def is_echo(self, text: str) -> bool:
        if text in self.unechoed:
            del self.unechoed[text]
            return True
        if len(self.unechoed) == _MAX_UNECHOED:
            del self.unechoed[next(iter(self.unechoed))]
        self.unechoed[text] = None
        return False


class MetricParser:
    """Finds metrics in a log's bytes, with the same result wherever they are split."""

    def __init__(self, command: str = "") -> None:
        self.tune = TuneLog()
        self._echo = CommandEcho(command)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._has_cut_line = False
        self._driver = self._printer = _Printer(None)
        self._workers: dict[str, _Printer] = {}
        self._is_redrawn = False
        self._line = 0
        self._reports: list[MetricReport] = []
        # The text, skeleton and report of the last line, if similar lines can be read in bulk.
        self._last: tuple[str, str, MetricReport] | None = None
        self._sightings: Counter[str] = Counter()

    @property
    def notes(self) -> list[str]:
        """The limits that the log has passed, so that values may be missing."""
        return ([_LINE_CUT] if self._has_cut_line else []) + self.tune.notes

    def feed(self, data: bytes, *, final: bool = False) -> list[MetricReport]:
        text = self._held + self._decoder.decode(data, final)
        end = len(text) if final else max(text.rfind("\n"), text.rfind("\r")) + 1
        text, self._held = text[:end], text[end : end + _MAX_LINE + 1]
        self._has_cut_line |= len(self._held) > _MAX_LINE
        text = plain(text).replace("\x1b[A", "").replace("\b", "").replace(SLOT, " ")
        self._reports = []
        start = 0
        while (end := text.find("\n", start)) >= 0:
            self._read_line(line := text[start:end])
            self._line += 1
            start = self._read_repeats(line, text, end + 1)
            self._printer, self._is_redrawn = self._driver, False
        self._read_line(text[start:])
        for printer in [self._driver, *self._workers.values()] if final else ():
            self._end_block(printer)
        return self._reports

    def _read_line(self, line: str) -> None:
        self._last = None
        if self._echo.includes(line):
            return
        if "\r" in line:
            self._read_drawings(line)
        elif line:
            self._read(line)

    def _read_repeats(self, line: str, text: str, start: int) -> int:
        """Returns where the next line that is unlike ``line`` starts."""
        if self._last is None or self._is_redrawn or self._printer.is_echoed:
            return start
        if len(line) > _LONGEST_TEMPLATE:
            return start
        body, skeleton, report = self._last
        if len(self._sightings) > _MAX_SHAPES:
            self._sightings.clear()
        self._sightings[skeleton] += 1
        prefix = f"({report.worker}) " if report.worker else ""
        if self._sightings[skeleton] < _SIGHTINGS or line != prefix + body:
            return start
        more, end = Template(prefix, skeleton, report).read_on(text, start)
        if more:
            self._add(more)
            self._line += len(more.numbers) // len(more.names)
        return end

    def _read_drawings(self, line: str) -> None:
        for number, drawing in enumerate(line.split("\r")):
            self._is_redrawn |= number > 0
            if drawing:
                self._read(drawing)

    def _read(self, text: str) -> None:
        if len(text) > _MAX_LINE:
            # The cut may fall inside a number, whose start would be a wrong value.
            text, self._has_cut_line = text[:_MAX_LINE].rstrip("0123456789.eE+-"), True
        if text.startswith("[rayjob_widgets") and self._read_notice(text):
            return
        if "pid=" in text and (prefix := _WORKER.search(text)):
            if prefix.start():
                self._read(text[: prefix.start()])  # A bar that the line is glued to.
            self._printer, text = self._worker(prefix[1][1:-1]), text[prefix.end() :]
        printer = self._printer
        if text:
            printer.is_in_frames = text[0] == " " and (printer.is_in_frames or 'File "' in text)
            # Python quotes the line of code that has given a warning.
            is_quoted, printer.has_warned = printer.has_warned, "Warning: " in text
            if is_quoted and text.startswith("  "):
                return
        if printer.block and not text.startswith(("|", "│")):
            self._end_block(printer)
        if not text or printer.is_in_frames or (text[0] in "│TV" and self.tune.read(text)):
            return
        if "[" in text and (bar := _BAR.match(text)):
            self._read_bar(bar[0])
            text = text[bar.end() :]
        if self._is_redrawn and text == printer.last_drawing:
            return
        printer.last_drawing = text
        report = (printer.columns and self._row(text)) or self._report(text)
        if report and not (printer.is_echoed and printer.is_echo(text)):
            if report.label == _IN_CELLS:
                self._add_to_block(report)
            else:
                self._add(report)

    def _add(self, report: MetricReport) -> None:
        self._reports.append(report._replace(line=self._line, is_redrawn=self._is_redrawn))

    def _add_to_block(self, row: MetricReport) -> None:
        printer = self._printer
        names = printer.block.names if printer.block else ()
        if row.names[0] in names or len(names) > _MAX_BLOCK_ROWS:
            self._end_block(printer)
        block = printer.block or MetricReport((), [], printer.name, line=self._line)
        printer.block = block._replace(
            names=block.names + row.names, numbers=block.numbers + row.numbers
        )

    def _end_block(self, printer: _Printer) -> None:
        if printer.block:
            self._reports.append(printer.block)
            printer.block = None

    def _read_notice(self, text: str) -> bool:
        """Returns whether the line is one of ours."""
        notice = NOTICE.fullmatch(text)
        kind = notice[1] if notice else NEW_ATTEMPT if text == _NEW_CLUSTER else None
        if kind == NEW_ATTEMPT:
            self._driver = self._printer = _Printer(None)
            self._workers.clear()
        if kind in {NEW_ATTEMPT, RESTORED}:
            self._reports.append(MetricReport((), [], None, kind))
        return kind is not None

    def _worker(self, name: str) -> _Printer:
        """The one that has been silent the longest makes room."""
        known = self._workers.pop(name, None)
        printer = self._workers[name] = known or _Printer(name)
        if len(self._workers) > _MAX_PRINTERS:
            del self._workers[next(iter(self._workers))]
        return printer

    def _report(self, text: str) -> MetricReport | None:
        plain_numbers = without_separators(text) if _HAS_GROUPS.search(text) else text
        parts, printer = NUMBER.split(plain_numbers), self._printer
        if len(parts) == 1:
            printer.columns = column_names(text) or printer.columns
            if any(map(str.isalpha, text)):
                heading = _SECTION.fullmatch(text)
                printer.section, printer.in_section = heading[1] if heading else None, set()
            return None
        shape = shape_of(skeleton := SLOT.join(parts[::2]))
        names, numbers = shape.names, [float(parts[2 * slot + 1]) for slot in shape.slots]
        for place, scale in shape.fractions:
            total = float(parts[2 * shape.slots[place] + 3])
            numbers[place] = scale * numbers[place] / total if total else math.nan
        if shape.is_in_cells and names:
            return _without_times(MetricReport(names, numbers, printer.name, _IN_CELLS))
        if shape.has_epoch:
            announces = COUNTERS.issuperset(name.lower() for name in names)
            printer.epoch = numbers[0] if announces and names[0].lower() == "epoch" else None
        elif printer.epoch is not None and not shape.is_heading:
            names, numbers = ("epoch", *names), [printer.epoch, *numbers]
        if shape.is_heading:
            printer.section = None
            return None
        report = MetricReport(names, numbers, printer.name, shape.label, shape.is_tentative)
        if was_in_section := bool(printer.section):
            has_counter = not COUNTERS.isdisjoint(name.lower() for name in shape.names)
            report = printer.under_section(report, has_counter=has_counter)
        if shape.has_times and (kept := _without_times(report)) != report:
            return kept
        is_plain = plain_numbers == text and not (shape.fractions or was_in_section)
        if (
            is_plain
            and LINE_OWNERS.isdisjoint(names)
            and not (shape.has_epoch and printer.epoch is not None)
        ):
            self._last = text, skeleton, report
        return report

    def _row(self, text: str) -> MetricReport | None:
        """Reads a row of the table whose header came last."""
        columns = self._printer.columns or ()
        cells = next((cells for cells in cells_of(text) if len(cells) == len(columns)), [])
        values = {}
        for name, cell in zip(columns, cells, strict=False):
            if name in COUNTERS and not NUMBER.fullmatch(cell := cell.partition("/")[0]):
                return None
            if NUMBER.fullmatch(cell) and is_metric_name(name):
                values[name] = float(cell)
        return MetricReport((*values,), [*values.values()], self._printer.name) if values else None

    def _read_bar(self, bar: str) -> None:
        """A bar is drawn many times, so each of its values counts only when it changes."""
        title, _, figures = bar.rpartition("[")
        meter, printer = _METER.search(title[-300:]), self._printer
        title = title.removesuffix(meter[0] if meter else "").rstrip(": ")
        report = (printer.columns and self._row(title)) or self._report(f"{title} | {figures}")
        if not report or report.is_tentative:
            return
        if len(printer.on_bars) > _MAX_BAR_VALUES:
            printer.on_bars.clear()
        kept, has_news = {}, False
        for name, value in report.values.items():
            if name.lower() in COUNTERS:
                kept[name] = value
            elif printer.on_bars.get(key := (report.label, name)) != repr(value):
                printer.on_bars[key], kept[name], has_news = repr(value), value, True
        if position := meter and (meter[1] or meter[2]):
            kept[POSITION] = float(position)
        if has_news:
            label = report.label if report.label not in {"", "epoch"} else "bar"
            self._add(MetricReport((*kept,), [*kept.values()], printer.name, label))


def _without_times(report: MetricReport) -> MetricReport | None:
    kept = {
        name: value
        for name, value in zip(report.names, report.numbers, strict=True)
        if "time" not in name.lower() or not any(a < value < b for a, b in _UNIX_TIMES)
    }
    return report._replace(names=(*kept,), numbers=[*kept.values()]) if kept else None
