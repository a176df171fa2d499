"""The rules by which a file stays out of an upload, each with a name to show."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rayjob_widgets.spec.local_files import read_text
from rayjob_widgets.spec.upload.patterns import Patterns

CHECKPOINTS = "checkpoints"
INPUTS, OWN_CHECKPOINTS, WRITTEN = "inputs", "the job's checkpoints", "downloads and saved logs"
_BY_NAME = {
    **dict.fromkeys([".git", ".hg", ".svn"], "version control"),
    **dict.fromkeys([".venv", "venv", ".local", "node_modules"], "environments"),
    **dict.fromkeys(["__pycache__", ".ipynb_checkpoints", ".cache", ".tox"], "caches"),
    **dict.fromkeys([".mypy_cache", ".pytest_cache", ".ruff_cache"], "caches"),
    # A workbench's notebooks often lie in its home folder.
    **dict.fromkeys([".aws", ".git-credentials", ".gnupg", ".kube"], "credentials"),
    **dict.fromkeys([".netrc", ".pypirc", ".ray", ".ssh"], "credentials"),
}
_CHECKPOINT_FOLDER = re.compile(r"checkpoints|checkpoint[-_]\d+|ray_results|lightning_logs")


def built_in_rule(folder: Path, name: str, is_folder: bool) -> str | None:
    if name in _BY_NAME or not is_folder:
        return _BY_NAME.get(name)
    if any(os.path.lexists(folder / name / mark) for mark in ("pyvenv.cfg", "conda-meta")):
        return "environments"
    if _CHECKPOINT_FOLDER.fullmatch(name) and not os.path.lexists(folder / name / "__init__.py"):
        return CHECKPOINTS
    return None


def ignore_files(folder: Path, prefix: str) -> Iterator[Patterns]:
    skips_gitignore = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") == "1"
    for name in (".rayignore",) if skips_gitignore else (".gitignore", ".rayignore"):
        if (path := folder / name).is_file():
            yield Patterns(prefix, read_text(path, "working_dir").splitlines(), prefix + name)
