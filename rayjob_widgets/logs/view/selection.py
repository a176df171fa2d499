"""The rows of a transcript that match some patterns: a filter's view, or a search's hits.

Only a count for each block is kept, so memory does not grow with the number of matches.
"""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, islice

import regex

from rayjob_widgets.logs.view.error_lines import ERROR, error_rows
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.logs.view.transcript import Transcript
from rayjob_widgets.model.errors import InvalidInputError

_SECONDS_PER_BLOCK = 1.0
# How far back the frame of a traceback may be, above its source.
_CONTEXT_ROWS = 12


@dataclass(frozen=True)
class Pattern:
    compiled: "regex.Pattern[str]"
    # Whether the pattern can be tried on a whole block, to skip blocks with no match.
    fits_blocks: bool = True

    @classmethod
    def typed(cls, text: str, *, is_regex: bool) -> "Pattern":
        """Compiles a user's search, which ignores case unless it has a capital letter."""
        has_capital = regex.search(r"(?<!\\)\p{Lu}", text)
        try:
            source = text if is_regex else regex.escape(text)
            return cls(regex.compile(source, 0 if has_capital else regex.I), not is_regex)
        except (regex.error, RecursionError, OverflowError) as error:
            raise InvalidInputError(f"Not a valid regular expression: {error}") from None


ERRORS = Pattern(ERROR)
TRACEBACK = Pattern(regex.compile(r"Traceback \(most recent call last\)"))


class Selection:
    """Positions count the selected rows; row numbers count all rows. Both start at 0."""

    def __init__(self, transcript: Transcript, patterns: Sequence[Pattern] = ()) -> None:
        self.patterns = patterns
        self._transcript = transcript
        self._block_positions = array("Q", [0])
        self._open: list[tuple[int, str]] = []
        self._scanned_version: int | None = None

    @property
    def is_current(self) -> bool:
        return self._scanned_version == self._transcript.version

    def __len__(self) -> int:
        return self._block_positions[-1] + len(self._open)

    def scan(self, seconds: float = 0.02) -> None:
        """Catch up with the transcript for about ``seconds``; see ``is_current``."""
        deadline = time.monotonic() + seconds
        starts, positions = self._transcript.block_starts, self._block_positions
        self._open, self._scanned_version = [], None
        while (index := len(positions) - 1) < len(starts) - 1:
            if self.patterns:
                positions.append(positions[-1] + len(self._select_block(index)))
            else:
                positions.append(starts[index + 1])
            if time.monotonic() > deadline:
                return
        rows = self._transcript.open_rows()
        if ERRORS in self.patterns or self._may_match("\n".join(rows)):
            self._open = self._select(len(starts) - 1, rows)
        self._scanned_version = self._transcript.version

    def rows(self, position: int, count: int) -> list[tuple[int, str]]:
        """The numbers and texts of up to ``count`` rows, from ``position`` on."""
        positions = self._block_positions
        rows: list[tuple[int, str]] = []
        while len(rows) < count and (next_position := position + len(rows)) < len(self):
            index = bisect_right(positions, next_position) - 1
            rows += self._part(index)[next_position - positions[index] :][: count - len(rows)]
        return rows

    def position_of(self, row: int) -> int:
        """How many selected rows come before row number ``row``."""
        if not self.patterns:
            return min(row, len(self))
        index = bisect_right(self._transcript.block_starts, row) - 1
        index = min(index, len(self._block_positions) - 1)
        return self._block_positions[index] + bisect_left(self._part(index), (row,))

    def _part(self, index: int) -> list[tuple[int, str]]:
        return self._open if index == len(self._block_positions) - 1 else self._select_block(index)

    def _select_block(self, index: int) -> list[tuple[int, str]]:
        block = self._transcript.block(index)
        context = self._rows_before(index) if ERRORS in self.patterns else []
        is_worth_it = self._may_match("\n".join([*context, block]))
        return self._select(index, block.split("\n")) if is_worth_it else []

    def _may_match(self, rows: str) -> bool:
        text = plain(rows) if self.patterns else ""
        return all(
            pattern.compiled.search(text) for pattern in self.patterns if pattern.fits_blocks
        )

    def _rows_before(self, index: int) -> list[str]:
        return self._transcript.block(index - 1).split("\n")[-_CONTEXT_ROWS:] if index else []

    def _select(self, index: int, texts: list[str]) -> list[tuple[int, str]]:
        rows = list(enumerate(texts, self._transcript.block_starts[index]))
        if ERRORS in self.patterns:
            context = self._rows_before(index)
            flags = islice(error_rows(map(plain, [*context, *texts])), len(context), None)
            rows = list(compress(rows, flags))
        deadline = time.monotonic() + _SECONDS_PER_BLOCK
        try:
            for pattern in self.patterns:
                if pattern is ERRORS:
                    continue
                search = pattern.compiled.search
                if pattern.fits_blocks:
                    rows = [row for row in rows if search(plain(row[1]))]
                else:
                    rows = [row for row in rows if search(plain(row[1]), timeout=_left(deadline))]
        except TimeoutError:
            raise InvalidInputError("This pattern takes too long. Make it simpler.") from None
        return rows


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
