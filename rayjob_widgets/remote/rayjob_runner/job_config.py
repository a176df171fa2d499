"""Reads what Ray tells an entrypoint of its job, and takes the runner out of it."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from .protocol import NONCE_KEY, SETTINGS_KEY, run_folder

_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
# Ray drops a worker's line if another has just printed one that differs only in its numbers.
_METRIC_LINES = {
    "RAY_DEDUP_LOGS_ALLOW_REGEX": r"""^(?!.*%\|).*(?:Reporting training result"""
    r"""|[A-Za-z]['"]? ?[=:] ?-?\d+\.\d+(?![.\d])|(?i:loss|acc|reward)\w* -?\d)"""
}


class JobConfig:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._config = json.loads(env[_VARIABLE])
        metadata = self._config["metadata"]
        settings = json.loads(metadata.get(SETTINGS_KEY, "{}"))
        self.id: str = metadata["job_submission_id"]
        self.folder = run_folder(self.id, metadata.get(NONCE_KEY, ""))
        self.tag = self.folder.rpartition("/")[2]
        self.outputs: list[str] = settings.get("outputs", [])
        self.volume: str | None = settings.get("output_volume")
        self._has_ranks = bool(settings.keys() & {"nodes", "processes_per_node"})
        self._paths = env.get("PYTHONPATH", "").split(os.pathsep)

    @property
    def is_call(self) -> bool:
        """Whether the job is a function, a cell or a notebook."""
        return bool(self._paths_with("rayjob_call"))

    def users_environment(self) -> dict[str, str]:
        """Ray refuses ``ray.init(py_modules=...)`` in a job that has any, so ours are hidden."""
        env = {**_METRIC_LINES, **self._env}
        if self._has_ranks:  # Other nodes need them.
            return env
        runner = self._paths_with("rayjob_runner")
        packages = {Path(path).name for path in runner + self._paths_with("rayjob_call")}
        runtime_env = dict(self._config["runtime_env"])
        modules = runtime_env.pop("py_modules", [])
        if theirs := [uri for uri in modules if Path(uri).stem not in packages]:
            runtime_env["py_modules"] = theirs
        env[_VARIABLE] = json.dumps({**self._config, "runtime_env": runtime_env})
        env["PYTHONPATH"] = os.pathsep.join(path for path in self._paths if path not in runner)
        if not env["PYTHONPATH"]:
            del env["PYTHONPATH"]
        return env

    def stack_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """What has to change in ``env`` for Python to load site/sitecustomize.py."""
        if sys.platform != "linux":
            return {}
        package = Path(__file__).parent
        modules = [] if self._has_ranks else self._config["runtime_env"].get("py_modules", [])
        paths = [str(package / "site"), *filter(None, [env.get("PYTHONPATH")])]
        return {
            "PYTHONPATH": os.pathsep.join(paths),
            "RAYJOB_WIDGETS_RUN": self.tag,
            "RAYJOB_WIDGETS_RUNNER_URI": next(
                (uri for uri in modules if Path(uri).stem == package.parent.name), ""
            ),
        }

    def _paths_with(self, package: str) -> list[str]:
        return [path for path in self._paths if path and os.path.isdir(f"{path}/{package}")]
