"""One file's metrics, as series."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, compress, pairwise
from pathlib import PurePosixPath

from pydantic import TypeAdapter

from rayjob_widgets.metrics.attempts import ATTEMPT, without_repeats
from rayjob_widgets.metrics.files.events import scalars
from rayjob_widgets.metrics.readings import MetricReport, Readings
from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.shapes import is_metric_name
from rayjob_widgets.metrics.vocabulary import AXES, COUNTERS, LINE_OWNERS, is_split, names_a_split

_ROWS = TypeAdapter(list[dict[str, float | str]])
_COUNTER_PREFIX = re.compile(r"(?:train|trainer|time)/|_|current_")
# Keras has a folder for each split, and draws each validation metric a second time.
_KERAS_FOLDERS = {"train": "", "validation": "val_"}
_KERAS_EPOCH, _KERAS_COPY = "epoch_", re.compile(r"evaluation_.+_vs_iterations")
_SAMPLED_ROWS, _MOST_EPOCHS = 300, 10**8


class MetricFile:
    def __init__(self, path: str, node: str, attempt: int, *, has_events: bool) -> None:
        self.node, self.attempt, self.has_events = node, attempt, has_events
        # The files in one of TensorBoard's folders are parts of one record.
        self.source = PurePosixPath(path).parent if has_events else PurePosixPath(path)
        self.size = 0
        self._readings = Readings()
        self._epochs: dict[float, float] = {}

    @property
    def origin(self) -> str:
        if not self.has_events:
            return str(self.source)
        return (
            f"TensorBoard's events in {self.source}" if self.source.name else "TensorBoard's events"
        )

    def add(self, payload: bytes) -> None:
        """Raises ``ValueError`` if it is damaged."""
        reports = list(self._events(payload) if self.has_events else _rows(payload))
        self.size += sum(len(report.numbers) for report in reports)
        self._readings.add(reports)

    def series(self) -> Iterator[Series]:
        for read in self._readings.series():
            if self.has_events or _is_a_curve(read):
                if (joined := _as_one_curve(read)) is None and not self.has_events:
                    continue
                series = joined or read
                counters = dict(series.counters)
                steps = counters.get("step")
                if steps and all(map(self._epochs.__contains__, steps)):
                    counters["epoch"] = array("d", map(self._epochs.__getitem__, steps))
                yield replace(series, counters=counters, origin=self.origin)

    def _events(self, payload: bytes) -> Iterator[MetricReport]:
        by_tag: dict[bytes, list[float]] = defaultdict(list)
        for tag, step, value in scalars(payload):
            by_tag[tag] += (step, value)
        folder = self.source.name
        for tag, numbers in by_tag.items():
            name, axis = tag.decode(errors="replace"), "step"
            if counter := _counter(name):
                if counter == "epoch":
                    self._epochs.update(zip(numbers[::2], numbers[1::2], strict=True))
                continue
            if folder in _KERAS_FOLDERS and name.startswith(_KERAS_EPOCH):
                name, axis = _KERAS_FOLDERS[folder] + name.removeprefix(_KERAS_EPOCH), "epoch"
            elif _KERAS_COPY.fullmatch(name):
                continue
            elif not names_a_split(name):
                # SummaryWriter.add_scalars joins the tag and each key into a folder's name.
                split = folder.removeprefix(f"{name.replace('/', '_')}_")
                name = f"{split}/{name}" if is_split(split) else name
            yield MetricReport((axis, name), numbers, None)


def _rows(payload: bytes) -> Iterator[MetricReport]:
    meanings: dict[tuple[str, str], str | None] = {}
    for row in _ROWS.validate_json(payload):
        split, values = row.get("split"), {}
        for column, value in row.items():
            if (key := (column, split if isinstance(split, str) else "")) not in meanings:
                meanings[key] = _meaning(*key)
            if (name := meanings[key]) and not isinstance(value, str):
                values[name] = value
        if values:
            yield MetricReport((*values,), [*values.values()], None)


def _meaning(column: str, split: str) -> str | None:
    if counter := _counter(column):
        return counter
    if column.lower() in LINE_OWNERS:
        return column.lower()
    if not is_metric_name(column.lstrip("_")):
        return None
    return f"{split} {column}" if split and not names_a_split(column) else column


def _counter(name: str) -> str | None:
    bare = name[prefix.end() :] if (prefix := _COUNTER_PREFIX.match(name)) else name
    return bare.lower() if bare.lower() in COUNTERS else None


def _is_a_curve(series: Series) -> bool:
    """A table with several values of one name for each step holds data."""
    columns = (column[:_SAMPLED_ROWS] for column in series.counters.values())
    positions = list(zip(*columns, strict=True))
    repeats = sum(before == after for before, after in pairwise(positions))
    is_a_clock = series.counters.get("epoch", [0])[0] > _MOST_EPOCHS
    return 3 * repeats < len(positions) and not is_a_clock


def _as_one_curve(series: Series) -> Series | None:
    """Where a training was resumed, the later values count. Several trainings are no one curve."""
    names = [name for axis in ("epoch", *AXES) for name in AXES[axis] if name in series.counters]
    if len(series.axes) > 1 or not names:
        return series
    positions = list(zip(*(series.counters[name] for name in names), strict=True))
    goes_back = [False, *(after < before for before, after in pairwise(positions))]
    restarts = list(compress(positions, goes_back))
    if not restarts:
        return series
    if 5 * len(restarts) > len(positions) or min(restarts) <= positions[0]:
        return None
    counters = {**series.counters, ATTEMPT: array("d", accumulate(goes_back))}
    return without_repeats(replace(series, counters=counters))
