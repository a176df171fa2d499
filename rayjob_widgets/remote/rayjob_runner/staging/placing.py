"""Puts a run's inputs and its checkpoint into its directory on one node."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path

from ..faults import ignoring
from ..layout import Staging
from ..outputs import files_in
from ..protocol import checkpoint_folder
from ..stager import PROGRESS
from ..storage import write_json
from ..workspace import Workspace
from .depot import PARTS
from .head_link import HeadLink
from .input_store import InputStore
from .manifests import Entry, assemble, parts_of, size_of
from .tickets import STORE

_REPORT_SECONDS = 0.5
_TRIES = 3


class Placer:
    def __init__(self, workspace: Workspace, staging: Staging, link: HeadLink) -> None:
        self._workspace, self._staging, self._link = workspace, staging, link
        self._private = workspace.layout.folders.private
        self._what, self._done, self._total, self._due = "", 0, 0, 0.0
        self._store: InputStore | None = None

    def place_inputs(self) -> None:
        if not (digests := self._staging.inputs):
            return
        inputs = {digest: self._link.depot.input(digest) for digest in digests.values()}
        size = sum(size_of(inputs[digest]) for digest in digests.values())
        store = InputStore(Path(self._workspace.layout.logs))
        store.reserve(inputs, size)
        self._store = store
        self._fetch(store, inputs)
        self.begin("MB of inputs copied into the job's folder", size)
        for name, digest in digests.items():
            assemble(inputs[digest], store.parts, self.cleared(name), self._advance)
        tops = (self._workspace.cwd / name for name in digests)
        self._workspace.note_inputs(path for top in tops for path in files_in(top))

    def restore(self, name: str) -> list[Entry]:
        """Returns what the checkpoint holds."""
        for _ in range(_TRIES - 1):
            with ignoring(OSError):  # Another node of the run may just have replaced it.
                return self._restore(name)
        return self._restore(name)

    def cleared(self, name: str) -> Path:
        """Returns that path in the run's directory, with nothing there and no link above it."""
        path = self._workspace.cwd / name
        for parent in reversed([*Path(name).parents][:-1]):
            if (folder := self._workspace.cwd / parent).is_symlink():
                folder.unlink()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def begin(self, what: str, total: int) -> None:
        self._what, self._done, self._total, self._due = what, 0, total, 0.0
        self._advance(0)

    def _fetch(self, store: InputStore, inputs: dict[str, list[Entry]]) -> None:
        """Runs of one node take turns, so that trials which start together fetch an input once."""
        if self._link.is_away:
            with store.fetching():
                lacking = store.lacking(inputs)
                self.begin("MB of inputs fetched from the head", sum(lacking.values()))
                self._link.fetch(f"{STORE}/parts", lacking, store.parts, self._advance)

    def _restore(self, name: str) -> list[Entry]:
        entries = self._link.depot.join()
        self.begin("MB of the checkpoint restored", size_of(entries))
        (folder := self.cleared(name)).mkdir()
        source = f"{checkpoint_folder(self._staging.home)}/{PARTS}"
        with tempfile.TemporaryDirectory(dir=self._private) as scratch:
            parts = self._link.fetch(source, parts_of(entries), Path(scratch), self._advance)
            assemble(entries, parts, folder, self._advance)
        return entries

    def _advance(self, size: int) -> None:
        self._done = min(self._done + size, self._total)
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _REPORT_SECONDS
            counts = {"done": self._done // 10**6, "total": self._total // 10**6 + 1}
            write_json(self._private / PROGRESS, {**counts, "what": self._what})
            if self._store:
                for digest in self._staging.inputs.values():
                    self._store.touch(digest)
