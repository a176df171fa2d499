"""The hook that each Python process of a job imports at its start.

It lets the process write its stacks on SIGURG, which is else ignored. In a driver it passes itself
on to the workers, and in a worker it enters the run's folders. It must never fail, and runs on any
Python 3 that a job starts.
"""

# pathlib, signal and contextlib would add to the start of every process.
# ruff: noqa: PTH108, PTH120

import os
import sys

_HERE = os.path.dirname(__file__)
_RUN, _LAYOUT, _HOOK = "RAYJOB_WIDGETS_RUN", "RAYJOB_WIDGETS_LAYOUT", "RAYJOB_WIDGETS_HOOK"
_OUR_OVERRIDE = "RAYJOB_WIDGETS_OVERRIDES"
_SIGURG = 23


def _register_for_stacks() -> None:
    """On SIGURG the stacks go to a deleted file, which rayjob_stacks finds through /proc."""
    import faulthandler

    path = "/tmp/rayjob-stacks-" + os.environ[_RUN] + "-" + str(os.getpid())
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_APPEND, 0o600)
    os.unlink(path)
    faulthandler.register(_SIGURG, descriptor, all_threads=True)


def _runner_module(name: str) -> "Any":
    sys.path.insert(0, os.path.dirname(os.path.dirname(_HERE)))
    try:
        return __import__("rayjob_runner." + name, fromlist=[name])
    finally:
        del sys.path[0]


def _log(error: Exception, step: str) -> None:
    try:  # noqa: SIM105
        _runner_module("faults").log_error(error, step)
    except Exception:  # This Python may be too old for the runner.
        pass


def _warn(error: Exception) -> None:
    """Printed too, since the run's folder may be out of reach and outputs will be missing."""
    _log(error, "move a worker into the run's folder")
    text = "rayjob_widgets: a worker cannot use this run's own folder, and stays in Ray's: "
    sys.stderr.write(text + repr(error) + "\n")


class _RayWatcher:
    """Has ``ray.init()`` check its settings against the user's own, and only then adds ours."""

    def find_spec(self, *_arguments: object) -> None:
        worker: Any = sys.modules.get("ray._private.worker")
        merge = vars(worker).get("_merge_runtime_env") if worker else None
        if merge and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

            def merge_with_hook(of_job: object, *arguments: object, **keywords: object) -> object:
                try:
                    import json

                    users = json.loads(os.environ[_HOOK])["runtime_env"]
                    merged = merge(users, *arguments, **keywords)
                    if merged is None:  # They clash.
                        return None
                    return _runner_module("workers").with_hook(merged, os.environ)
                except Exception as error:
                    _warn(error)
                    return merge(of_job, *arguments, **keywords)

            worker._merge_runtime_env = merge_with_hook  # noqa: SLF001


class _WorkerWatcher:
    """Has a worker wait for its inputs after it has registered, for which Ray allows a minute."""

    def __init__(self, stager: "Any") -> None:
        self._stager = stager

    def find_spec(self, *_arguments: object) -> None:
        module = sys.modules.get("ray._private.worker")
        worker: Any = vars(module).get("Worker") if module else None
        if worker and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            main_loop = worker.main_loop

            def main_loop_when_staged(*arguments: object) -> object:
                try:
                    self._stager.wait()
                except OSError as error:
                    sys.stderr.write("rayjob_widgets: " + str(error) + "\n")
                return main_loop(*arguments)

            worker.main_loop = main_loop_when_staged


def _prepare() -> None:
    if _LAYOUT in os.environ and getattr(sys, "argv", [""])[0].endswith("default_worker.py"):
        try:
            stager = _runner_module("workers").enter_workspace()
            if stager:
                sys.meta_path.insert(0, _WorkerWatcher(stager))
        except Exception as error:
            _warn(error)
    elif _HOOK in os.environ:
        if os.environ.pop(_OUR_OVERRIDE, None):  # It is meant for a driver without this hook.
            os.environ.pop("RAY_OVERRIDE_JOB_RUNTIME_ENV", None)
        sys.meta_path.insert(0, _RayWatcher())


def _run_users_sitecustomize() -> None:
    sys.path[:] = [path for path in sys.path if path != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        sys.modules.setdefault(__name__, ours)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if __name__ == "sitecustomize":
    _prepare()
    try:
        _register_for_stacks()
    except Exception as error:
        _log(error, "prepare a process for reading its stacks")
    _run_users_sitecustomize()
