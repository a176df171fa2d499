"""The copy of a run's report and outputs that is kept beside its record."""

import hashlib
import shutil
from pathlib import Path

from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.runs.report import Envelope, OutputFile, Report
from rayjob_widgets.stored_json import read_json, write_json

FORMAT_VERSION = 1
_SPARE_BYTES = 500 * 1000**2


class SavedResults:
    """Its methods that write raise ``OSError``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def report(self) -> Report | None:
        return read_json(self.folder / "report.json", Report, FORMAT_VERSION)

    def envelope(self) -> Envelope | None:
        return read_json(self.folder / "envelope.json", Envelope, FORMAT_VERSION)

    def summary(self) -> Summary | None:
        return read_json(self.folder / "summary.json", Summary, FORMAT_VERSION)

    def save(self, value: Report | Envelope | Summary) -> None:
        self.create()
        write_json(self.folder / f"{type(value).__name__.lower()}.json", value, FORMAT_VERSION)

    def path_of(self, file: OutputFile) -> Path:
        """Not under its own name, which may be too long here, or differ only in case."""
        return self.folder / hashlib.sha256(file.name.encode()).hexdigest()[:32]

    def has(self, file: OutputFile) -> bool:
        return self.path_of(file).is_file()

    def room(self) -> int:
        """How many bytes may be saved unasked."""
        self.create()
        return shutil.disk_usage(self.folder).free - _SPARE_BYTES

    def create(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
