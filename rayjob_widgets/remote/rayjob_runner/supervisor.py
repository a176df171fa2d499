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
from pathlib import Path
from typing import NoReturn

from . import orphans
from .collection import Collection
from .courier.handle import Courier
from .faults import guarding, ignoring, log_error, log_to
from .job_config import JobConfig
from .layout import Layout, Staging
from .log_pieces import LogPieces
from .metric_files import other_node
from .metric_files.recorder import STEP as _RECORD
from .metric_files.recorder import Recorder
from .metric_files.spool import Spool
from .protocol import (
    ENDED,
    EVICTED_CODE,
    FAULT_LOG,
    OUTPUT_VARIABLE,
    PREFIX,
    PROGRESS,
    RANKS,
    RESTORED,
    STOP_VARIABLE,
    SWEEP_COMMAND,
    SWEEP_STATE,
)
from .report import Json, write_faults_only
from .stager import Stager
from .stops import Stops, say
from .storage import RunFolders, log_path, prune_in_background
from .vitals.monitor import Monitor
from .vitals.processes import living_processes
from .workspace import Workspace, is_upload

_SHELL = "/bin/sh"
_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.02, 0.15
# In a flood the ticks grow longer, so that serving the log takes about this much of one CPU.
_CPU_SHARE = 0.02
# Of the time between a stop and the kill, this much is for publishing the outputs.
_PUBLISHING_SECONDS = 0.7
_MEASURE = "measure the job"


class Supervisor:
    """Once the command has started, no fault of ours changes how it ends or what it prints."""

    def __init__(self, config: JobConfig, log: Path, staging: Staging | None) -> None:
        self._config = config
        upload = str(Path.cwd()) if is_upload(Path.cwd()) else None
        is_apart = bool(upload) or config.is_call
        is_staged = bool(staging and (staging.inputs or staging.checkpoints))
        layout = Layout(
            str(log.parent),
            config.folder,
            config.outputs,
            upload,
            has_own_directory=is_apart or is_staged,
            staging=staging,
            links_image=is_staged and not is_apart,
        )
        self._folders = layout.folders
        self._folders.remove()
        self._hold = self._folders.hold()
        self._workspace, notes = _workspace_for(layout)
        self._log = LogPieces(log, self._folders.public)
        self._log.update()
        self._stager = Stager(layout, is_leader=True) if staging else None
        self._courier = Courier(self._workspace.layout, log, config)
        self._courier.start_if_needed()
        if self._stager and (restored := self._stager.wait(self._log.update)):
            say(RESTORED, restored)
        self._courier.disregard_drivers()
        self._spool, self._has_ended = Spool(self._folders), threading.Event()
        self._recorder: Recorder | None = None
        with guarding(_RECORD):
            other_node.claim(self._folders)
            self._recorder = Recorder(self._workspace, log)
        self._monitor: Monitor | None = None
        with guarding(_MEASURE):
            self._monitor = Monitor(config, log, self._folders.public)
        self._collection = Collection(config, self._workspace, self._courier, self._log, notes)
        self._stops = Stops(self._folders.eviction_mark)

    def start(self, command: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
        self._stops.catch_signals()
        if STOP_VARIABLE in env:
            with guarding("adopt the job's orphans"):
                orphans.adopt()
        env = {**env, **self._workspace.variables(env)}
        with guarding("pass the run's folders on to the job's workers"):
            env = self._config.with_hook(env, self._workspace.layout)
        return subprocess.Popen([_SHELL, "-c", command], cwd=self._workspace.cwd, env=env)

    def supervise(self, process: subprocess.Popen[bytes]) -> int:
        """Returns the command's exit code, once its outputs are safe."""
        if self._stops.deadline:  # The stop came before there was a command to get it.
            process.terminate()
        with guarding("remove old runs' files"):
            prune_in_background(Path(self._workspace.layout.logs), self._config.folder)
        with guarding(_MEASURE):
            if self._monitor:
                self._monitor.start()
        with guarding(_RECORD):
            if recorder := self._recorder:
                threading.Thread(
                    target=recorder.follow, args=[self._has_ended], daemon=True
                ).start()
        is_followed = False
        with guarding("follow the job"):
            self._follow(process)
            is_followed = True
        if not is_followed:
            self._log.withdraw()
        process.wait()
        with guarding("keep the last checkpoint"):
            if self._stager:
                self._stager.finish(process.returncode, self._log.update)
        self._has_ended.set()
        self._record_last_metrics(has_succeeded=process.returncode == 0)
        self._update_live_files()
        collected = []
        with guarding("collect the job's outputs"):
            collected = self._collection.collect(self._last_vitals())
        with guarding("send the job's files to the head"):
            self._collection.finish()
        with guarding("tidy up"):
            self._log.update(has_ended=True)
            os.close(self._hold)
            self._folders.finish([*collected, *self._workspace.unchanged_files()])
        orphans.reap(None)
        return EVICTED_CODE if self._stops.is_eviction else process.returncode

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        is_published, stops = False, self._stops
        # At a stop the shell goes at once, while its children may be saving their work.
        while process.poll() is None or (
            stops.deadline and not is_published and _other_processes()
        ):
            if stops.has_new_eviction():
                _signal_others(signal.SIGTERM)
            orphans.reap(process.pid)
            began = time.thread_time()
            self._log.update(self._progress())
            pause = (time.thread_time() - began) / _CPU_SHARE
            self._update_live_files()
            self._courier.start_if_needed()
            left = stops.deadline - time.monotonic() if stops.deadline else float("inf")
            if stops.is_eviction and left < 0:  # At a stop Ray does this.
                _signal_others(signal.SIGKILL)
            elif not (stops.is_eviction or is_published) and left < _PUBLISHING_SECONDS:
                self._record_last_metrics(has_succeeded=False)
                self._collection.publish_at_once(self._last_vitals())
                is_published = True
            time.sleep(min(max(pause, _TICK_SECONDS), _LONGEST_TICK_SECONDS))
        while is_published and _other_processes():
            self._log.update()
            time.sleep(_TICK_SECONDS)

    def _progress(self) -> object:
        with guarding("read the job's progress"), ignoring(OSError, ValueError):
            if (path := self._workspace.outputs / PROGRESS).exists():
                return json.loads(path.read_bytes())
        return None

    def _record_last_metrics(self, *, has_succeeded: bool) -> None:
        if self._recorder:
            self._recorder.update(is_last=True, has_succeeded=has_succeeded)

    def _update_live_files(self) -> None:
        """Serve the files that are read while the job runs. Each is replaced whole, and linked."""
        with guarding(_RECORD):
            self._log.metrics = self._spool.serve()
        for name in (SWEEP_STATE, RANKS, PROGRESS):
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
        if layout.staging:
            raise
        log_error(error)
        return Workspace(layout._replace(upload=None, has_own_directory=False)), [
            "Its folder could not be copied on the node, whose disk may be full. So it ran "
            "in the folder that all jobs with these files share."
        ]


def _other_processes() -> list[int]:
    """The job's living processes but for this one. Ray makes us the leader of a session."""
    return [other.pid for other in living_processes() if other.session == os.getpid() != other.pid]


def _signal_others(number: int) -> None:
    for pid in _other_processes():
        with ignoring(ProcessLookupError):
            os.kill(pid, number)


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


def _run_lasting(config: JobConfig, command: str, env: dict[str, str]) -> NoReturn:
    """A job with inputs, checkpoints or restarts must not run without them."""
    try:
        log = log_path()
        log_to(RunFolders(log.parent, config.folder).public / FAULT_LOG)
        if config.has_attempts:
            from .attempts.coordinator import Coordinator

            _end_as(Coordinator(config, log).run())
        supervisor = Supervisor(config, log, config.staging())
        process = supervisor.start(command, env)
    except OSError as error:
        say(ENDED, f"The job could not be set up. {error}")
        sys.exit(1)
    _end_as(supervisor.supervise(process))


def main(entrypoint: str) -> NoReturn:
    command, env = entrypoint.partition(PREFIX)[2], dict(os.environ)
    config = folders = process = None
    with guarding("set itself up"):
        config = JobConfig(env)
        env = config.users_environment()
    # A sweep has these settings only for its trials.
    if (
        config
        and (config.has_attempts or config.staging())
        and not command.startswith(SWEEP_COMMAND)
    ):
        _run_lasting(config, command, env)
    with guarding("set itself up"):
        if config:
            folders = RunFolders((log := log_path()).parent, config.folder)
            log_to(folders.public / FAULT_LOG)
            supervisor = Supervisor(config, log, None)
            process = supervisor.start(command, env)
    if process:
        _end_as(supervisor.supervise(process))
    if folders:
        with ignoring(Exception):
            folders.drop_pieces()
            write_faults_only(folders.public)
    _run_alone(command, env)
