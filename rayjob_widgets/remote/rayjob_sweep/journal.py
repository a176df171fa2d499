"""Keeps a sweep's finished trials on its volume, so that it goes on after a preemption."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from ..rayjob_runner.dashboard import Json
from ..rayjob_runner.protocol import EVICTED_CODE
from . import VERSION, archive_name, large_file_name
from .trial import Trial


class Journal:
    """Its methods raise ``OSError``."""

    def __init__(self, folder: Path, outputs: Path) -> None:
        self._folder, self._outputs = folder, outputs

    def add(self, trial: Trial) -> None:
        """A trial that was stopped, evicted or lost is not finished, and runs again."""
        if trial.info.get("driver_exit_code") in {None, EVICTED_CODE} or trial.status == "STOPPED":
            return
        _copy_gathered(trial.number, self._outputs, self._folder)
        state = {"version": VERSION, "id": trial.id, "info": trial.info}
        (draft := self._path(trial).with_suffix(".new")).write_text(json.dumps(state))
        draft.replace(self._path(trial))

    def restore(self, trial: Trial) -> bool:
        """Returns whether an earlier attempt of the sweep has finished this trial."""
        if not self._path(trial).exists():
            return False
        state: Json = json.loads(self._path(trial).read_bytes())
        _copy_gathered(trial.number, self._folder, self._outputs)
        trial.id, trial.info = state["id"], state["info"]
        return True

    def _path(self, trial: Trial) -> Path:
        return self._folder / f"trial-{trial.number}.json"


def _copy_gathered(number: int, source: Path, target: Path) -> None:
    (archive := target / archive_name(number)).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / archive_name(number), archive)
    if (large := source / large_file_name(number, "")).exists():
        shutil.copytree(large, target / large_file_name(number, ""), dirs_exist_ok=True)
