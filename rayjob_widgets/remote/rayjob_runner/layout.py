"""What a run's runner tells its other processes, on every node."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from .storage import RunFolders


class Staging(NamedTuple):
    """The inputs and checkpoints of a run that has any, or that is an attempt."""

    # The hash of each input's manifest, by its name in the job's directory.
    inputs: dict[str, str]
    # The name of the folder of checkpoints, and where it really is if the job has a volume.
    checkpoints: str | None
    volume: str | None
    # The checkpoint of an earlier job: an input's URI, or a folder on the volume.
    resume: str | None
    # The folder of the run that the user sees, and which of its attempts this is, or 0.
    home: str
    attempt: int
    # Tells this attempt from any other, even one that has the same id on another cluster.
    writer: str
    # The URI of the runner's upload.
    package: str
    ray_address: str


class Layout(NamedTuple):
    """All that another node needs to know of a run's folders."""

    logs: str
    folder: str
    patterns: list[str]
    # Where Ray has unpacked the job's files, for all jobs that have the same.
    upload: str | None
    # Without an upload a command may rely on what the image has where it starts. A call does not.
    has_own_directory: bool
    staging: Staging | None = None
    # Whether its own directory must also show what the image has where the job starts.
    links_image: bool = False

    @classmethod
    def of(cls, fields: list[Any]) -> Layout:
        """Reads it back from JSON."""
        layout = cls(*fields)
        return layout._replace(staging=layout.staging and Staging(*layout.staging))

    @property
    def folders(self) -> RunFolders:
        return RunFolders(Path(self.logs), self.folder)
