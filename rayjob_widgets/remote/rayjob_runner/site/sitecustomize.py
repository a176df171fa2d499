"""Lets each Python process of a job write its stacks when it gets SIGURG, which is else ignored.

Python imports this at its start. It must never fail, and runs on any Python 3 that a job starts.
"""

# pathlib, signal and contextlib would add to the start of every process.
# ruff: noqa: PTH108, PTH120

import os
import sys

_HERE = os.path.dirname(__file__)
_RUN, _PACKAGE = "RAYJOB_WIDGETS_RUN", "RAYJOB_WIDGETS_RUNNER_URI"
_SIGURG = 23


def _register() -> None:
    """rayjob_stacks finds the file among the process's open ones."""
    import faulthandler

    path = "/tmp/rayjob-stacks-" + os.environ[_RUN] + "-" + str(os.getpid())
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_APPEND, 0o600)
    os.unlink(path)
    faulthandler.register(_SIGURG, descriptor, all_threads=True)


def _with_this_hook(runtime_env: "dict[str, Any] | None") -> "dict[str, Any] | None":
    if runtime_env is None or runtime_env.get("image_uri") or runtime_env.get("container"):
        return runtime_env
    variables, modules = dict(runtime_env.get("env_vars") or {}), runtime_env.get("py_modules")
    of_the_node = [
        path
        for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if path and "/runtime_resources/" not in path and "/rayjob_widgets/" not in path
    ]
    paths = [variables["PYTHONPATH"]] if variables.get("PYTHONPATH") else of_the_node
    variables.update({"PYTHONPATH": os.pathsep.join([_HERE, *paths]), _RUN: os.environ[_RUN]})
    changes: dict[str, Any] = {"env_vars": variables}
    # Only a package brings this file to other nodes, and it would bar a task from having an image
    # of its own, unless the job's other uploads do so already.
    if os.environ.get(_PACKAGE) and (modules or runtime_env.get("working_dir")):
        changes["py_modules"] = [*(modules or ()), os.environ[_PACKAGE]]
    return {**runtime_env, **changes}


class _RayWatcher:
    """Passes the hook on to workers, once ``ray.init()`` has checked the user's own settings.

    Among the job's settings it would clash with those.
    """

    def find_spec(self, *_arguments: object) -> None:
        worker: Any = sys.modules.get("ray._private.worker")
        merge = vars(worker).get("_merge_runtime_env") if worker else None
        if merge and self in sys.meta_path:
            sys.meta_path = [each for each in sys.meta_path if each is not self]

            def merge_with_hook(*arguments: object, **keywords: object) -> object:
                merged = merge(*arguments, **keywords)
                try:
                    return _with_this_hook(merged)
                except Exception:
                    return merged

            worker._merge_runtime_env = merge_with_hook  # noqa: SLF001


def _run_the_hidden_one() -> None:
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
    try:
        _register()
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
            sys.meta_path.insert(0, _RayWatcher())
    except Exception:
        pass
    _run_the_hidden_one()
