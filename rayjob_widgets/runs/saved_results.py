"""The copy of a run's report and outputs that is kept beside its record."""

import hashlib
import os
import shutil
from pathlib import Path

from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.remote.rayjob_runner.protocol import SWEEP_STATE
from rayjob_widgets.runs.checkpoint import Checkpoint
from rayjob_widgets.runs.report import Envelope, OutputFile, Report
from rayjob_widgets.runs.results_cap import CAP_VARIABLE, EVICTED, ResultsCap
from rayjob_widgets.stored_json import read_json, write_json
from rayjob_widgets.tracing import ignoring

FORMAT_VERSION = 1
# Of the disk, this much is left free. A run's first megabyte may take all but the last few.
_SPARE_BYTES, _TINY_BYTES, _LAST_BYTES = 500 * 1000**2, 1000**2, 5 * 1000**2

# What is saved beside the files.
Described = Report | Envelope | Summary | Checkpoint


class SavedResults:
    """Its methods that write raise ``OSError``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def cap(self) -> ResultsCap:
        # A sweep's state is the record of its trials.
        return ResultsCap(self.folder.parent, exempt={_stored_name(SWEEP_STATE)})

    def report(self) -> Report | None:
        return read_json(self.folder / "report.json", Report, FORMAT_VERSION)

    def envelope(self) -> Envelope | None:
        return read_json(self.folder / "envelope.json", Envelope, FORMAT_VERSION)

    def summary(self) -> Summary | None:
        return read_json(self.folder / "summary.json", Summary, FORMAT_VERSION)

    def checkpoint(self) -> Checkpoint | None:
        return read_json(self.folder / "checkpoint.json", Checkpoint, FORMAT_VERSION)

    def save(self, value: Described) -> None:
        self.create()
        write_json(self.folder / f"{type(value).__name__.lower()}.json", value, FORMAT_VERSION)

    def path_of(self, file: OutputFile) -> Path:
        return self.folder / _stored_name(f"/{file.name}" if file.is_checkpoint else file.name)

    def has(self, file: OutputFile) -> bool:
        """Whether there is a copy of the right size."""
        return has_size(self.path_of(file), file.size)

    def why_unusable(self, file: OutputFile) -> str:
        """What became of a copy that cannot be used, or nothing if there never was one."""
        try:
            self.path_of(file).open("rb").close()
        except (FileNotFoundError, NotADirectoryError):
            if not os.path.isfile(self.folder / EVICTED):
                return ""
            return f"Its saved copy was removed to stay within the cap, which {CAP_VARIABLE} sets."
        except OSError as error:
            return f"The saved copy in {self.folder} cannot be read: {error.strerror}."
        return f"The saved copy in {self.folder} is damaged."

    def room(self) -> int:
        """How many more bytes the disk has for what is saved unasked."""
        self.create()
        free = shutil.disk_usage(self.folder).free
        return max(free - _SPARE_BYTES, min(_TINY_BYTES, free - _LAST_BYTES), 0)

    def create(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def has_size(path: Path, size: int) -> bool:
    with ignoring(OSError):
        return os.path.isfile(path) and path.stat().st_size == size
    return False


def _stored_name(name: str) -> str:
    """A hash, since the output's own name may be too long here, or differ only in case."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]
