"""Reads what Ray tells an entrypoint of its job, and decides what the command is told."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .layout import Layout, Staging
from .protocol import (
    ATTEMPT_KEY,
    CONFIG_VARIABLE,
    INPUT_SCHEME,
    LAYOUT_VARIABLE,
    NONCE_KEY,
    RESUME_KEY,
    SETTINGS_KEY,
    lineage_of,
    on_volume,
    run_folder,
)
from .workers import HOOK_VARIABLE, RUN_VARIABLE, SITE, with_hook

_OVERRIDE, _OUR_OVERRIDE = "RAY_OVERRIDE_JOB_RUNTIME_ENV", "RAYJOB_WIDGETS_OVERRIDES"
# Ray drops a worker's line if another has just printed one that differs only in its numbers.
_METRIC_LINES = {
    "RAY_DEDUP_LOGS_ALLOW_REGEX": r"""^(?!.*%\|).*(?:Reporting training result"""
    r"""|[A-Za-z]['"]? ?[=:] ?-?\d+\.\d+(?![.\d])|(?i:loss|acc|reward)\w* -?\d)"""
}


class JobConfig:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._config = json.loads(env[CONFIG_VARIABLE])
        metadata = self._config["metadata"]
        settings = json.loads(metadata.get(SETTINGS_KEY, "{}"))
        self.id: str = metadata["job_submission_id"]
        self.folder = run_folder(self.id, metadata.get(NONCE_KEY, ""))
        self.tag = self.folder.rpartition("/")[2]
        self.outputs: list[str] = settings.get("outputs", [])
        self.volume: str | None = settings.get("output_volume")
        self.has_ranks = bool(settings.keys() & {"nodes", "processes_per_node"})
        modules = self._config["runtime_env"].get("py_modules", [])
        folder = Path(__file__).parents[1].name
        # The URI of the upload that holds the runner.
        self.package: str = next((uri for uri in modules if Path(uri).stem == folder), "")
        self._paths = env.get("PYTHONPATH", "").split(os.pathsep)
        self.settings: dict[str, Any] = settings
        self._metadata = metadata
        # For an attempt: the id and the folder of the job that it belongs to, and its number.
        self._attempt = json.loads(metadata.get(ATTEMPT_KEY, "{}"))
        self.shown_id: str = self._attempt.get("id", self.id)

    @property
    def lineage(self) -> str:
        return lineage_of(self.id, self._metadata)

    @property
    def has_attempts(self) -> bool:
        """Whether this job only starts the jobs that run its command."""
        return bool(self.settings.get("restarts")) and not self._attempt

    def staging(self) -> Staging | None:
        checkpoints, inputs = self.settings.get("checkpoints"), self.settings.get("inputs", {})
        if not (checkpoints or inputs or self._attempt):
            return None
        return Staging(
            inputs={name: uri.removeprefix(INPUT_SCHEME) for name, uri in inputs.items()},
            checkpoints=checkpoints,
            volume=on_volume(self.volume, self.lineage) if self.volume and checkpoints else None,
            resume=self._metadata.get(RESUME_KEY),
            home=self._attempt.get("folder", self.folder),
            attempt=self._attempt.get("number", 0),
            writer=os.urandom(4).hex(),
            package=self.package,
            ray_address=self._env.get("RAY_ADDRESS", ""),
        )

    @property
    def is_call(self) -> bool:
        """Whether the job is a function, a cell or a notebook."""
        return bool(self._paths_with("rayjob_call"))

    def users_environment(self) -> dict[str, str]:
        """Ray refuses ``ray.init(py_modules=...)`` in a job that has any, so ours are hidden."""
        env = {**_METRIC_LINES, **self._env}
        if self.has_ranks:  # Other nodes need them.
            return env
        runner = self._paths_with("rayjob_runner")
        packages = {Path(path).name for path in runner + self._paths_with("rayjob_call")}
        runtime_env = dict(self._config["runtime_env"])
        modules = runtime_env.pop("py_modules", [])
        if theirs := [uri for uri in modules if Path(uri).stem not in packages]:
            runtime_env["py_modules"] = theirs
        env[CONFIG_VARIABLE] = json.dumps({**self._config, "runtime_env": runtime_env})
        env["PYTHONPATH"] = os.pathsep.join(path for path in self._paths if path not in runner)
        if not env["PYTHONPATH"]:
            del env["PYTHONPATH"]
        return env

    def with_hook(self, given: Mapping[str, str], layout: Layout) -> dict[str, str]:
        """The user's environment, changed so that Python loads site/sitecustomize.py."""
        config = json.loads(given[CONFIG_VARIABLE])
        is_needed = bool(layout.has_own_directory or layout.patterns or self.has_ranks)
        hook = {"package": "" if self.has_ranks else self.package, "is_needed": is_needed}
        paths = [str(SITE), *filter(None, [given.get("PYTHONPATH")])]
        env = {
            **given,
            "PYTHONPATH": os.pathsep.join(paths),
            RUN_VARIABLE: self.tag,
            # Ray would expand $NAME on its way to the workers.
            LAYOUT_VARIABLE: json.dumps(layout).replace("$", r"\u0024"),
            HOOK_VARIABLE: json.dumps({**hook, "runtime_env": config["runtime_env"]}),
        }
        # A command such as `PYTHONPATH=src python train.py` leaves the driver without the hook.
        # Its workers must still get it, and what it gives to `ray.init()` must not clash with that.
        if is_needed:
            runtime_env = with_hook(config["runtime_env"], env)
            env[CONFIG_VARIABLE] = json.dumps({**config, "runtime_env": runtime_env})
            if _OVERRIDE not in env:
                env.update({_OVERRIDE: "1", _OUR_OVERRIDE: "1"})
        return env

    def _paths_with(self, package: str) -> list[str]:
        return [path for path in self._paths if path and os.path.isdir(f"{path}/{package}")]
