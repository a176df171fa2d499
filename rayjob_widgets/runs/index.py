"""Says which records need not be read to find one job, or the runs that are still followed.

It is only a cache. It holds what never changes, and a record that it lacks is read, so releases
that know nothing of it can share the folder.
"""

import os
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.stored_json import read_json, write_json
from rayjob_widgets.tracing import ignoring

FORMAT_VERSION = 1
# Each format has a file of its own. Its name must not end as a record's does.
_FILE = f"index.v{FORMAT_VERSION}"
# Reading fewer records than this costs less than writing a long index.
_LEAST_CHANGES = 20


@dataclass(frozen=True)
class RunIndex:
    # Each record's job id, by the name of its file.
    job_ids: dict[str, str] = field(default_factory=dict)
    # The names of those that are not settled, or are lost and may be found again.
    unfinished: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> Self:
        return read_json(folder / _FILE, cls, FORMAT_VERSION) or cls()

    @staticmethod
    def is_in(folder: Path) -> bool:
        return os.path.isfile(folder / _FILE)

    def names_of(self, job_id: str) -> list[str]:
        return [name for name, its_id in self.job_ids.items() if its_id == job_id]

    def renew(self, folder: Path, names: Set[str], read: Mapping[str, RunRecord]) -> None:
        """``names`` are those of all records, and ``read`` has those that were just read."""
        finished = {name for name, run in read.items() if run.is_settled and run.status.has_ended}
        added = {name: run.status.job_id for name, run in read.items() if name not in self.job_ids}
        if len(added) + len(finished.intersection(self.unfinished)) < _LEAST_CHANGES:
            return
        job_ids = {name: its_id for name, its_id in (self.job_ids | added).items() if name in names}
        unfinished = ({*self.unfinished, *read} - finished) & names
        with ignoring(OSError):
            write_json(folder / _FILE, RunIndex(job_ids, sorted(unfinished)), FORMAT_VERSION)
