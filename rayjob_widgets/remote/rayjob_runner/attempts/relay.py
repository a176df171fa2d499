"""Passes an attempt's log and files on, from the copy that its runner keeps on the head."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from ..child_job import ChildJob
from ..dashboard import Dashboard, Json
from ..faults import guarding, ignoring
from ..metric_files.spool import Spool, read_from
from ..outputs import Stamp, some_of, stamp_of
from ..protocol import (
    LOG_COPY,
    METRIC_SPOOL,
    METRICS,
    NONCE_KEY,
    PARTIAL,
    PROGRESS,
    RANKS,
    REPORT,
    VERSION,
    VITALS,
    run_folder,
)
from ..report import split_into_parts
from ..storage import RunFolders, read_json, write_json, write_whole

_LIVE_FILES = [Path(name).name for name in (VITALS, RANKS, PROGRESS)]
_CHUNK_BYTES, _END_BYTES = 1024**2, 256 * 1024
_SETTING_UP = re.compile(rb"\d{4}-.{0,80}Runtime env is setting up\.\n")
_NO_REPORT = "No outputs came from the last attempt, which lost its node or never started."


class Relay:
    def __init__(
        self, dashboard: Dashboard, attempt: ChildJob, own: Json, folders: RunFolders, logs: Path
    ) -> None:
        """``own`` is Ray's record of the job that coordinates."""
        self._dashboard, self._attempt = dashboard, attempt
        self._nonce, self._head = own["metadata"].get(NONCE_KEY, ""), own["driver_node_id"]
        self._logs, self._public, self._spool = logs, folders.public, Spool(folders)
        self._offset = self._metrics_offset = 0
        self._stamps: dict[str, Stamp] = {}
        # The last lines of the attempt's log.
        self.end = b""
        for name in _LIVE_FILES:
            (self._public / name).unlink(missing_ok=True)

    @property
    def folder(self) -> Path:
        return self._logs / self._name

    @property
    def _name(self) -> str:
        return run_folder(str(self._attempt.id), self._nonce)

    def update(self) -> object:
        """Returns the attempt's progress."""
        with guarding("pass on an attempt's log"), ignoring(FileNotFoundError):
            self._read_log()
        with guarding("pass on an attempt's metrics"):
            for name in (METRIC_SPOOL, f"{METRIC_SPOOL}{PARTIAL}"):
                if content := read_from(self.folder / name, self._metrics_offset):
                    self._metrics_offset += self._spool.add(content)
        with guarding("pass on an attempt's measurements"), ignoring(FileNotFoundError, ValueError):
            for name in _LIVE_FILES:
                if (stamp := stamp_of(self.folder / name)) and stamp != self._stamps.get(name):
                    write_whole(self._public / name, (self.folder / name).read_bytes())
                    self._stamps[name] = stamp
            return read_json(self._public / Path(PROGRESS).name)
        return None

    def finish(self) -> None:
        """If the attempt's runner could not send its log's end, its node may still have that."""
        self.update()
        is_whole = self._log_files()[0].exists()
        info = self._attempt.info
        # With no exit code it has lost its node, which would be slow to say so.
        has_ended_there = (
            info.get("driver_exit_code") is not None or info.get("status") == "STOPPED"
        )
        if not is_whole and has_ended_there and info.get("driver_node_id"):
            with ignoring(OSError):
                self._pass_on(self._dashboard.file(info["driver_node_id"], self._rays_file), 0)

    def adopt_report(self) -> None:
        """Publishes the attempt's outputs as this job's."""
        report = read_json(self.folder / REPORT) or {"files": [], "notes": [_NO_REPORT]}
        (self._public / "files").mkdir(exist_ok=True)
        files, missing = [], []
        if size := self._spool.size:  # It has all attempts' metrics.
            parts = split_into_parts(self._spool.path, self._public, "files/0.0")
            files.append({"name": METRICS, "size": size, "parts": parts})
        for file in (file for file in report["files"] if file["name"] != METRICS):
            names = [part["name"] for part in file["parts"]]
            if all((self.folder / name).exists() for name in names):
                files.append(file)
                for name in names:
                    (self.folder / name).replace(self._public / name)
            else:
                missing.append(file["name"])
        with ignoring(OSError):
            RunFolders(self._logs, self._name).note_size()
        notes = report.get("notes", [])
        if missing:
            notes.append(f"Left out, since only {self._attempt.id} has them: {some_of(missing)}.")
        write_json(
            self._public / REPORT, {**report, "version": VERSION, "files": files, "notes": notes}
        )

    @property
    def _rays_file(self) -> str:
        return f"job-driver-{self._attempt.id}.log"

    def _log_files(self) -> list[Path]:
        """Ray's own if the attempt runs here. Else the whole copy, and the one that still grows."""
        if self._attempt.info.get("driver_node_id") == self._head:
            return [self._logs / self._rays_file]
        return [self.folder / LOG_COPY, self.folder / f"{LOG_COPY}{PARTIAL}"]

    def _read_log(self) -> None:
        if path := next(filter(os.path.exists, self._log_files()), None):
            with path.open("rb") as log:
                log.seek(self._offset)
                self._pass_on(iter(lambda: log.read(_CHUNK_BYTES), b""), self._offset)

    def _pass_on(self, chunks: Iterable[bytes], offset: int) -> None:
        """``chunks`` start at ``offset`` in the attempt's log."""
        for chunk in chunks:
            new = chunk[max(self._offset - offset, 0) :]
            offset += len(chunk)
            shown = self._without_rays_lines(new) if self._offset < _END_BYTES else new
            self._offset += len(new)
            sys.stdout.buffer.write(shown)
            self.end = (self.end + shown)[-_END_BYTES:]
        sys.stdout.flush()

    def _without_rays_lines(self, log: bytes) -> bytes:
        """This job's own log has them already."""
        echo = f"Running entrypoint for job {self._attempt.id}: {self._attempt.entrypoint}\n"
        return _SETTING_UP.sub(b"", log.replace(echo.encode(), b""))
