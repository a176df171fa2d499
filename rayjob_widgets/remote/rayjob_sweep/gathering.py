"""Copies an ended trial's log and files into the sweep's outputs, which outlive its cluster."""

from __future__ import annotations

import json
import mmap
import shutil
import tempfile
import zipfile
from pathlib import Path

from ..rayjob_runner.dashboard import Dashboard
from ..rayjob_runner.protocol import ENVELOPE, LOG_COPY, REPORT, run_folder
from . import LOG, archive_name, large_file_name
from .trial import Trial

# Small archives can come back in the submitter pod's log, with no kernel there to fetch them.
_SMALL_BYTES, _SMALL_TEXT_BYTES = 20_000, 5 * 1000**2


def gather(dashboard: Dashboard, trial: Trial, nonce: str, outputs: Path) -> None:
    folder = run_folder(str(trial.id), nonce)
    logs = outputs.parents[2] / "logs"  # A run's private folder lies two below Ray's session.
    with tempfile.TemporaryDirectory(dir=outputs.parent) as scratch:
        draft, packed = Path(scratch, "draft"), Path(scratch, "packed")

        def fetch(name: str) -> None:
            """The trial's runner has sent its files here, to the head, if there was room."""
            at_home = logs / folder / (LOG_COPY if name == LOG else name)
            if at_home.exists():
                shutil.copyfile(at_home, draft)
                return
            source = f"job-driver-{trial.id}.log" if name == LOG else f"{folder}/{name}"
            with draft.open("wb") as file:
                file.writelines(dashboard.file(trial.info["driver_node_id"], source))

        def copy(name: str, *, is_text: bool = False) -> None:
            fetch(name)
            if is_text:
                _star_out(draft, trial.secrets)
            if draft.stat().st_size <= (_SMALL_TEXT_BYTES if is_text else _SMALL_BYTES):
                archive.write(draft, name)
            else:
                _move(draft, outputs / large_file_name(trial.number, name))

        try:
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                copy(LOG, is_text=True)
                fetch(REPORT)
                archive.writestr(REPORT, report := draft.read_bytes())
                for output in json.loads(report)["files"]:
                    for part in output["parts"]:
                        copy(part["name"], is_text=output["name"] == ENVELOPE)
        finally:
            target = outputs / archive_name(trial.number)
            # An earlier try may have got further.
            if not target.exists() or target.stat().st_size <= packed.stat().st_size:
                _move(packed, target)


def _star_out(path: Path, secrets: list[str]) -> None:
    if secrets and path.stat().st_size:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for secret in sorted(map(str.encode, secrets), key=len, reverse=True):
                end = 0
                while (start := content.find(secret, end)) >= 0:
                    content[start : (end := start + len(secret))] = b"*" * len(secret)


def _move(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    path.replace(target)
