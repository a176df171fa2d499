"""The rules by which a file stays out of an upload, each with a name to show."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.local_files import read_text

CHECKPOINTS = "checkpoints"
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
_MOST_STARS, _LONGEST_PATTERN = 12, 4096


def built_in_rule(folder: Path, name: str, is_folder: bool) -> str | None:
    if name in _BY_NAME or not is_folder:
        return _BY_NAME.get(name)
    if any(os.path.lexists(folder / name / mark) for mark in ("pyvenv.cfg", "conda-meta")):
        return "environments"
    if _CHECKPOINT_FOLDER.fullmatch(name) and not os.path.lexists(folder / name / "__init__.py"):
        return CHECKPOINTS
    return None


class Patterns:
    """Lines as in a .gitignore, which apply below the folder ``prefix``."""

    def __init__(self, prefix: str, lines: Iterable[str], source: str) -> None:
        self._prefix, self._source = prefix, source
        try:
            self._spec = GitIgnoreSpec.from_lines(map(_bounded, lines))
        except ValueError as error:
            raise InvalidInputError(f"{source}: {error}. Correct it.", "working_dir") from None
        self._has_exceptions = any(rule.include is False for rule in self._spec.patterns)

    def match(self, name: str, is_folder: bool) -> str | None:
        """The name of the pattern that matches."""
        if not self._spec.patterns:
            return None
        # Unlike git, Ray honours "!data/keep" after "data/", so such a folder is entered.
        suffix = "/" if is_folder and not self._has_exceptions else ""
        result = self._spec.check_file(name.removeprefix(self._prefix) + suffix)
        if not result.include or result.index is None:
            return None
        return f"{shorten(str(self._spec.patterns[result.index].pattern), 60)} in {self._source}"


def _bounded(line: str) -> str:
    """Each star multiplies the time that a name takes not to match."""
    line = re.sub(r"\*{3,}", "**", line)
    if not line.startswith("#") and (line.count("*") > _MOST_STARS or len(line) > _LONGEST_PATTERN):
        raise ValueError(
            f"{shorten(line, 40)!r} is over the limit of {_MOST_STARS} stars, "
            f"or of {_LONGEST_PATTERN:,} characters"
        )
    return line


def ignore_files(folder: Path, prefix: str) -> Iterator[Patterns]:
    skips_gitignore = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") == "1"
    for name in (".rayignore",) if skips_gitignore else (".gitignore", ".rayignore"):
        if (path := folder / name).is_file():
            yield Patterns(prefix, read_text(path, "working_dir").splitlines(), prefix + name)
