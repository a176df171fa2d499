"""Keeps all runs' saved files within a cap. Records, reports and summaries are never removed."""

import logging
import os
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from rayjob_widgets.formatting import format_size
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.quantities import parse_bytes
from rayjob_widgets.tracing import ignoring

CAP_VARIABLE = "RAYJOB_WIDGETS_RESULTS_SIZE"
# An empty file in the folder of a run that has lost files to the cap.
EVICTED = "evicted"
_DEFAULT_CAP = 10 * 1000**3
# A trim frees more than it must, so that the next is far off. Small files stay the longest.
_LARGE_SHARE, _SMALL_SHARE, _SMALL_BYTES = 0.8, 0.9, 1000**2

_logger = logging.getLogger(__name__)


class ResultsCap:
    """Several kernels may use it at once."""

    def __init__(self, root: Path, exempt: Collection[str]) -> None:
        """Files with a name in ``exempt`` are neither counted nor removed."""
        self._root, self._exempt = root, exempt
        # Its lines add up to at least the bytes in use, so that a save need not visit every run.
        self._ledger = root.with_name("results-size")
        self.size = _parsed(os.environ.get(CAP_VARIABLE))

    def __str__(self) -> str:
        return f"the cap of {format_size(self.size)} on saved results"

    def add(self, size: int, folder: Path) -> None:
        """Count bytes that ``folder`` has gained, and make room for them among the other runs."""
        with ignoring(OSError, ValueError):
            if sum(map(int, self._ledger.read_bytes().split())) + size <= self.size:
                with self._ledger.open("a") as ledger:
                    ledger.write(f"{size}\n")
                return
        with ignoring(OSError):
            self._ledger.write_text(f"{self._trim(folder)}\n")

    def _trim(self, spared: Path) -> int:
        """Remove the files that were used longest ago. Returns the bytes that are left."""
        files = sorted(self._files(), key=lambda file: (file[2].parent != spared, -file[0]))
        if (left := sum(size for _, size, _ in files)) <= self.size:
            return left
        kept, before = 0, left
        for _, size, path in files:
            share = _SMALL_SHARE if size <= _SMALL_BYTES else _LARGE_SHARE
            if path.parent == spared or kept + size <= self.size * share:
                kept += size if size <= self.size else 0  # No other makes room for such a file.
                continue
            with ignoring(OSError):
                path.unlink()
                left -= size
                path.with_name(EVICTED).touch()
        if left < before:
            _logger.warning(
                "%s of the oldest runs' saved files were removed, to stay within %s. "
                "Their records stay. Raise %s to keep more.",
                format_size(before - left),
                self,
                CAP_VARIABLE,
            )
        return left

    def _files(self) -> Iterator[tuple[float, int, Path]]:
        """When each was last used, its size and its path."""
        for folder in self._root.iterdir():
            with ignoring(OSError):  # Another kernel removes it.
                for path in folder.iterdir():
                    if path.suffix not in {".json", ".new"} and path.name not in self._exempt:
                        status = path.stat()
                        if status.st_size:
                            yield status.st_mtime, status.st_size, path


@cache
def _parsed(text: str | None) -> int:
    try:
        return parse_bytes(text or _DEFAULT_CAP, "size")
    except InvalidInputError as error:
        _logger.warning("%s is ignored: %s", CAP_VARIABLE, error)
        return _DEFAULT_CAP
