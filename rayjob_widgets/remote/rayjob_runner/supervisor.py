"""Runs the user's command as Ray would have, serves its log, and collects its outputs."""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from .collection import Collection
from .courier.handle import Courier
from .faults import guarding, ignoring, log_error, log_to
from .job_config import JobConfig
from .log_pieces import LogPieces
from .monitor import Monitor
from .processes import living_processes
from .protocol import FAULT_LOG, OUTPUT_VARIABLE, PREFIX, PROGRESS, RANKS, SWEEP_STATE, TUNE_RECORD
from .report import Json, write_faults_only
from .storage import RunFolders, log_path, prune_in_background
from .tune import TuneRecorder
from .workspace import Layout, Workspace, is_upload

_SHELL = "/bin/sh"
_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.02, 0.15
# In a flood the ticks grow longer, so that serving the log takes about this much of one CPU.
_CPU_SHARE = 0.02
# Of the time between a stop and the kill, this much is for publishing the outputs.
_STOP_SECONDS, _PUBLISHING_SECONDS = 3.0, 0.7
# Ray sends one of these to each process of the job, so they are not passed on.
_STOPS = (signal.SIGTERM, signal.SIGINT)
# A command may send these to its whole group.
_OTHERS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_MEASURE, _RECORD_TRIALS = "measure the job", "record Ray Tune's trials"


class Supervisor:
    """Once the command has started, no fault of ours changes how it ends or what it prints."""

    def __init__(self, config: JobConfig, log: Path) -> None:
        self._config = config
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
        self._tune: TuneRecorder | None = None
        with guarding(_RECORD_TRIALS):
            self._tune = TuneRecorder(log, self._workspace.outputs / TUNE_RECORD)
        self._monitor: Monitor | None = None
        with guarding(_MEASURE):
            self._monitor = Monitor(config, log, self._folders.public)
        self._collection = Collection(config, self._workspace, self._courier, self._log, notes)
        self._publish_by: float | None = None

    def start(self, command: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
        for number in (*_STOPS, *_OTHERS):
            # The command inherits an ignored signal, and no handler.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        env = {**env, **self._workspace.variables(env)}
        with guarding("pass the run's folders on to the job's workers"):
            env = self._config.with_hook(env, self._workspace.layout)
        return subprocess.Popen([_SHELL, "-c", command], cwd=self._workspace.cwd, env=env)

    def supervise(self, process: subprocess.Popen[bytes]) -> int:
        """Returns the command's exit code, once its outputs are safe."""
        if self._publish_by:  # The stop came before there was a command to get it.
            process.terminate()
        with guarding("remove old runs' files"):
            prune_in_background(Path(self._workspace.layout.logs), self._config.folder)
        with guarding(_MEASURE):
            if self._monitor:
                self._monitor.start()
        is_followed = False
        with guarding("follow the job"):
            self._follow(process)
            is_followed = True
        if not is_followed:
            self._log.withdraw()
        process.wait()
        self._update_live_files(is_last=True)
        collected = []
        with guarding("collect the job's outputs"):
            collected = self._collection.collect(self._last_vitals())
        with guarding("send the job's files to the head"):
            self._collection.finish()
        with guarding("tidy up"):
            self._log.update(has_ended=True)
            os.close(self._hold)
            self._folders.finish([*collected, *self._workspace.unchanged_files()])
        return process.returncode

    def _on_signal(self, number: int, _frame: object) -> None:
        if number in _STOPS and not self._publish_by:
            allowed = _STOP_SECONDS
            with ignoring(ValueError):
                allowed = float(os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", allowed))
            self._publish_by = time.monotonic() + allowed - _PUBLISHING_SECONDS

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        is_published = False
        # At a stop the shell goes at once, while its children may be saving their work.
        while process.poll() is None or (
            self._publish_by and not is_published and _has_other_processes()
        ):
            began = time.thread_time()
            self._log.update(self._progress())
            pause = (time.thread_time() - began) / _CPU_SHARE
            self._update_live_files()
            self._courier.start_if_needed()
            if self._publish_by and not is_published and time.monotonic() > self._publish_by:
                self._collection.publish_at_once(self._last_vitals())
                is_published = True
            time.sleep(min(max(pause, _TICK_SECONDS), _LONGEST_TICK_SECONDS))
        while is_published and _has_other_processes():
            self._log.update()
            time.sleep(_TICK_SECONDS)

    def _progress(self) -> object:
        with guarding("read the job's progress"), ignoring(OSError, ValueError):
            if (path := self._workspace.outputs / PROGRESS).exists():
                return json.loads(path.read_bytes())
        return None

    def _update_live_files(self, *, is_last: bool = False) -> None:
        """Serve the files that are read while the job runs. Each is replaced whole, and linked."""
        with guarding(_RECORD_TRIALS):
            if self._tune:
                self._tune.update(is_last=is_last)
        for name in (TUNE_RECORD, SWEEP_STATE, RANKS):
            path = self._workspace.outputs / name
            served = self._folders.public / path.name
            with guarding(f"serve {path.name}"), ignoring(OSError):
                if path.exists() and not (served.exists() and served.samefile(path)):
                    os.link(path, draft := served.with_suffix(".new"))
                    draft.replace(served)

    def _last_vitals(self) -> Json | None:
        with guarding(_MEASURE):
            if self._monitor:
                json.dumps(vitals := self._monitor.finish())  # Or they would spoil the report.
                return vitals
        return None


def _workspace_for(layout: Layout) -> tuple[Workspace, list[str]]:
    """The run's workspace, and a sentence if it cannot have a directory of its own."""
    try:
        return Workspace(layout), []
    except OSError as error:
        log_error(error)
        return Workspace(layout._replace(upload=None, has_own_directory=False)), [
            "Its folder could not be copied on the node, whose disk may be full. So it ran "
            "in the folder that all jobs with these files share."
        ]


def _has_other_processes() -> bool:
    """Whether another process of the job is alive. Ray makes us the leader of a session."""
    return any(other.session == os.getpid() != other.pid for other in living_processes())


def _end_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def _run_alone(command: str, env: dict[str, str]) -> NoReturn:
    with ignoring(OSError):  # The command may count on the folder, though nothing comes back.
        env[OUTPUT_VARIABLE] = tempfile.mkdtemp(prefix="rayjob-")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execve(_SHELL, [_SHELL, "-c", command], env)


def main(entrypoint: str) -> NoReturn:
    command, env = entrypoint.partition(PREFIX)[2], dict(os.environ)
    folders = process = None
    with guarding("set itself up"):
        config = JobConfig(env)
        env = config.users_environment()
        folders = RunFolders((log := log_path()).parent, config.folder)
        log_to(folders.public / FAULT_LOG)
        supervisor = Supervisor(config, log)
        process = supervisor.start(command, env)
    if process:
        _end_as(supervisor.supervise(process))
    if folders:
        with ignoring(Exception):
            folders.drop_pieces()
            write_faults_only(folders.public)
    _run_alone(command, env)
