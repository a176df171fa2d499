"""Runs the user's command as Ray would have, serves its log, and collects its outputs."""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .collection import Collection
from .courier.handle import Courier
from .job_config import JobConfig
from .log_pieces import LogPieces
from .monitor import Monitor
from .processes import living_processes
from .protocol import OUTPUT_VARIABLE, PREFIX, PROGRESS, RANKS, SWEEP_STATE, TUNE_RECORD
from .storage import log_path, prune
from .tune import TuneRecord
from .workspace import Layout, Workspace, is_upload

_SHELL = "/bin/sh"
_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.02, 0.15
# In a flood the ticks grow longer, so that serving the log takes about this much of one CPU.
_CPU_SHARE = 0.02
# Of the time between a stop and the kill, this much is for publishing the outputs.
_PUBLISHING_SECONDS = 0.7
# Ray sends one of these to each process of the job, so they are not passed on.
_STOPS = (signal.SIGTERM, signal.SIGINT)
# A command may send these to its whole group.
_OTHERS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Supervisor:
    def __init__(self, config: JobConfig) -> None:
        self._config, log = config, log_path()
        upload = str(Path.cwd()) if is_upload(Path.cwd()) else None
        layout = Layout(
            str(log.parent), config.folder, config.outputs, upload, bool(upload) or config.is_call
        )
        self._folders = layout.folders
        self._folders.remove()
        self._hold = self._folders.hold()
        self._workspace, notes = _workspace_for(layout)
        self._courier = Courier(self._workspace.layout, log, config)
        self._courier.start_if_needed()
        self._log = LogPieces(log, self._folders.public)
        self._log.update()
        self._tune = TuneRecord(log, self._workspace.outputs / TUNE_RECORD)
        self._monitor = Monitor(config, log, self._folders.public)
        self._collection = Collection(config, self._workspace, self._courier, self._log, notes)
        self._publish_by: float | None = None

    def run(self, command: str, env: dict[str, str]) -> int:
        for number in (*_STOPS, *_OTHERS):
            # The command inherits an ignored signal, and no handler.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        env = {**env, **self._workspace.variables(env)}
        env = self._config.with_hook(env, self._workspace.layout)
        process = subprocess.Popen([_SHELL, "-c", command], cwd=self._workspace.cwd, env=env)
        if self._publish_by:  # The stop came before there was a command to get it.
            process.terminate()
        threading.Thread(target=self._prune, daemon=True).start()
        collected = []
        with suppress(Exception):  # No fault of ours may change how the job ends.
            self._monitor.start()
            self._follow(process)
            collected = self._collect()
        with suppress(Exception):
            self._log.update(has_ended=process.returncode is not None)
            process.wait()
            os.close(self._hold)
            self._folders.finish([*collected, *self._workspace.unchanged_files()])
        return process.wait()

    def _on_signal(self, number: int, _frame: object) -> None:
        if number in _STOPS and not self._publish_by:
            allowed = float(os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", 3))
            self._publish_by = time.monotonic() + allowed - _PUBLISHING_SECONDS

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        is_published = False
        # At a stop the shell goes at once, while its children may be saving their work.
        while process.poll() is None or (self._publish_by and not is_published and _has_company()):
            began = time.thread_time()
            self._log.update(self._progress())
            pause = (time.thread_time() - began) / _CPU_SHARE
            self._tune.update()
            self._serve_live_files()
            self._courier.start_if_needed()
            if self._publish_by and not is_published and time.monotonic() > self._publish_by:
                self._collection.publish_at_once(self._monitor.finish())
                is_published = True
            time.sleep(min(max(pause, _TICK_SECONDS), _LONGEST_TICK_SECONDS))
        while is_published and _has_company():
            self._log.update()
            time.sleep(_TICK_SECONDS)

    def _progress(self) -> object:
        with suppress(OSError, ValueError):
            return json.loads((self._workspace.outputs / PROGRESS).read_bytes())
        return None

    def _serve_live_files(self) -> None:
        """Each is replaced whole, so a link to it never shows a part."""
        for name in (TUNE_RECORD, SWEEP_STATE, RANKS):
            path = self._workspace.outputs / name
            served = self._folders.public / path.name
            with suppress(OSError):
                if path.exists() and not (served.exists() and served.samefile(path)):
                    os.link(path, draft := served.with_suffix(".new"))
                    draft.replace(served)

    def _collect(self) -> list[Path]:
        self._tune.update(is_last=True)
        self._serve_live_files()
        return self._collection.collect(self._monitor.finish())

    def _prune(self) -> None:
        with suppress(OSError):
            prune(Path(self._workspace.layout.logs), self._config.folder)


def _workspace_for(layout: Layout) -> tuple[Workspace, list[str]]:
    """Also returns a sentence if the run cannot have a directory of its own."""
    try:
        return Workspace(layout), []
    except OSError:
        return Workspace(layout._replace(upload=None, has_own_directory=False)), [
            "Its folder could not be copied on the node, whose disk may be full. So it ran "
            "in the folder that all jobs with these files share."
        ]


def _has_company() -> bool:
    """Whether another process of the job is alive. Ray makes us the leader of a session."""
    return any(each.session == os.getpid() != each.pid for each in living_processes())


def _end_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def _run_alone(command: str, env: dict[str, str]) -> NoReturn:
    with suppress(OSError):  # The command may count on the folder, though nothing comes back.
        env[OUTPUT_VARIABLE] = tempfile.mkdtemp(prefix="rayjob-")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execve(_SHELL, [_SHELL, "-c", command], env)


def main(entrypoint: str) -> NoReturn:
    command, env = entrypoint.partition(PREFIX)[2], dict(os.environ)
    try:
        config = JobConfig(env)
        env = config.users_environment()
        supervisor = Supervisor(config)
    except Exception:
        _run_alone(command, env)
    _end_as(supervisor.run(command, env))
