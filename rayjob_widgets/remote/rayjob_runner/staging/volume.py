"""A folder of checkpoints on a volume, which only one attempt at a time may write."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..faults import ignoring

# Locks are not to be trusted on network file systems, so a writer keeps touching a file.
_BEAT_SECONDS, _DEAD_SECONDS = 1, 15


class VolumeFolder:
    def __init__(self, path: str, writer: str) -> None:
        self.path, self._writer = Path(path), writer
        self._leases = self.path.with_name(f"{self.path.name}.writers")
        self._own = self._leases / f"{writer}-{os.uname().nodename}"
        self._released = threading.Event()

    def acquire(self, resume: str | None, on_wait: Callable[[], None]) -> None:
        """Waits until no other attempt writes. ``resume`` is the folder that a new one copies."""
        self._leases.mkdir(parents=True, exist_ok=True)
        while self._has_rival(self._leases) or (
            resume and self._has_rival(Path(f"{resume}.writers"))
        ):
            on_wait()
            time.sleep(_BEAT_SECONDS)
        self._own.touch()
        threading.Thread(target=self._renew, daemon=True).start()
        if resume and not self.path.exists():
            draft = self.path.with_name(f"{self.path.name}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            shutil.copytree(resume, draft, symlinks=True)
            draft.rename(self.path)
        self.path.mkdir(exist_ok=True)

    def release(self) -> None:
        self._released.set()
        with ignoring(OSError):
            self._own.unlink(missing_ok=True)
            self._leases.rmdir()

    def _has_rival(self, leases: Path) -> bool:
        self._leases.mkdir(exist_ok=True)
        (probe := self._leases / f".{self._own.name}").touch()
        now = probe.stat().st_mtime  # By the volume's clock, as the others' times are.
        probe.unlink()
        for lease in leases.glob("[!.]*"):
            with ignoring(FileNotFoundError):
                if not lease.name.startswith(self._writer):
                    if now < lease.stat().st_mtime + _DEAD_SECONDS:
                        return True
                    lease.unlink()
        return False

    def _renew(self) -> None:
        while not self._released.wait(_BEAT_SECONDS):
            with ignoring(OSError):
                os.utime(self._own)
