"""Brings the hook in ``site`` to a job's Ray workers, which then enter the run's own folders."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from subprocess import SubprocessError
from typing import Any

from .detached import nodes_own_paths
from .faults import ignoring
from .layout import Layout
from .metric_files import other_node
from .protocol import LAYOUT_VARIABLE, OUTPUT_VARIABLE
from .stager import Stager
from .storage import prune_in_background
from .workspace import OUTPUTS, Workspace, is_upload

SITE = Path(__file__).with_name("site")
# site/sitecustomize.py knows these names too.
RUN_VARIABLE, HOOK_VARIABLE = "RAYJOB_WIDGETS_RUN", "RAYJOB_WIDGETS_HOOK"
# The path of the file that appears when this node's pod is evicted. rayjob_ranks reads it.
EVICTION_VARIABLE = "RAYJOB_WIDGETS_EVICTION"
_LOOK_SECONDS = 0.5

Json = dict[str, Any]


def with_hook(runtime_env: Json, env: Mapping[str, str]) -> Json:
    """``runtime_env``, with all that makes its workers load the hook. ``env`` is the driver's."""
    if runtime_env.get("image_uri") or runtime_env.get("container"):
        return runtime_env
    hook = json.loads(env[HOOK_VARIABLE])
    variables, modules = dict(runtime_env.get("env_vars") or {}), runtime_env.get("py_modules")
    paths = [variables["PYTHONPATH"]] if variables.get("PYTHONPATH") else nodes_own_paths(env)
    variables["PYTHONPATH"] = os.pathsep.join([str(SITE), *paths])
    variables.update({name: env[name] for name in (RUN_VARIABLE, LAYOUT_VARIABLE)})
    changes: Json = {"env_vars": variables}
    # Only a package brings the hook to other nodes. It would bar a task from having an image of
    # its own, so it goes only where it is needed, or where other uploads do that already.
    if hook["package"] and (hook["is_needed"] or modules or runtime_env.get("working_dir")):
        changes["py_modules"] = [*(modules or ()), hook["package"]]
    return {**runtime_env, **changes}


def enter_workspace() -> Stager | None:
    """Move a worker's process into the run's folders, before Ray's own code runs in it.

    If it returns a stager, the worker must wait for that before it takes any task.
    """
    layout = Layout.of(json.loads(os.environ[LAYOUT_VARIABLE]))
    folders, cwd = layout.folders, Path.cwd()
    folders.hold()
    if folders.is_finished:  # This is a detached actor, which has outlived its job.
        return None
    workspace = Workspace(layout)
    # The dashboard lists this link, by which the courier finds the nodes that have outputs.
    if not (link := folders.public / OUTPUTS).is_symlink():
        _link_once(link, workspace.outputs, layout)
    os.environ[OUTPUT_VARIABLE] = str(workspace.outputs)
    has_another_upload = is_upload(cwd) and str(cwd) != layout.upload
    if layout.has_own_directory and not has_another_upload:
        os.chdir(workspace.cwd)
        os.environ.update(workspace.variables(os.environ))
        sys.path[:] = map(workspace.own_path, sys.path)
    os.environ[EVICTION_VARIABLE] = str(folders.eviction_mark)
    threading.Thread(target=_watch, args=(workspace,), daemon=True).start()
    with ignoring(OSError, SubprocessError):
        other_node.start_if_needed(layout)
    return Stager(layout) if layout.staging else None


def _watch(workspace: Workspace) -> None:
    while not workspace.layout.folders.eviction_mark.exists():
        time.sleep(_LOOK_SECONDS)
        with ignoring(OSError):
            workspace.note_working_directory()
    _pass_on_eviction()


def _pass_on_eviction() -> None:
    """Ray's own handler would end the worker at once, though the driver may save through it."""
    handler = signal.getsignal(signal.SIGTERM)
    if callable(handler) and not str(getattr(handler, "__module__", "")).startswith("ray."):
        os.kill(os.getpid(), signal.SIGTERM)


def _link_once(link: Path, target: Path, layout: Layout) -> None:
    """The run's first worker on a node also clears away old runs, as a runner does on its own."""
    try:
        link.symlink_to(target)
    except FileExistsError:
        return
    prune_in_background(Path(layout.logs), layout.folder)
