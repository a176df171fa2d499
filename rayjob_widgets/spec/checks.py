"""Finds the mistakes in a job that can be seen from this machine."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path

from yarl import URL

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.entrypoint import script_of
from rayjob_widgets.spec.job_fields import JobFields, job_variables, setting
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.runtime_env import local_folder, settings_of
from rayjob_widgets.spec.upload.folder import Folder
from rayjob_widgets.spec.upload.rules import CHECKPOINTS
from rayjob_widgets.spec.upload.survey import Survey, survey


def find_problems(spec: JobFields, base: Path, *, walks_folder: bool = True) -> list[Problem]:
    """Errors come first. Relative paths start at ``base``."""
    problems: list[Problem] = []
    checks = [_script, _settings, _modules, _index, *([_upload] if walks_folder else [])]
    for check in checks:
        try:
            problems += check(spec, base)
        except InvalidInputError as error:
            problems.append(as_problem(error))
    return sorted(dict.fromkeys(problems), key=lambda problem: not problem.is_error)


def folder_of(spec: JobFields, base: Path) -> Folder | None:
    """The folder that is uploaded, unless there is none, or it is an archive or remote."""
    root = local_folder(spec, base)
    if root is None or os.path.isfile(root):
        return None
    return Folder(root, setting(spec, "excludes"), spec.includes)


def upload_warnings(found: Survey) -> Iterator[Problem]:
    if left_out := found.skipped.get(CHECKPOINTS):
        text = f"Left out as checkpoints: {left_out}. List in includes what the job needs."
        yield Problem(text, "working_dir")
    if found.outside_links.count:
        text = f"Links out of the folder are uploaded as copies: {found.outside_links}."
        yield Problem(text, "working_dir")


def _upload(spec: JobFields, base: Path) -> Iterator[Problem]:
    if folder := folder_of(spec, base):
        yield from upload_warnings(survey(folder))


def _script(spec: JobFields, base: Path) -> Iterator[Problem]:
    folder, script = folder_of(spec, base), script_of(spec.entrypoint)
    if script is None:
        return
    if not setting(spec, "working_dir") and os.path.lexists(base / script):
        text = (
            f'No folder is uploaded, so the cluster will not get {script}. Give "." as the folder.'
        )
        yield Problem(text, "working_dir")
    if folder is None:
        return
    if not os.path.isfile(folder.root / script):
        yield Problem(_missing(script, folder.root), "entrypoint", is_error=True)
    elif rule := folder.rule_against(script):
        text = f"{script} is left out of the upload ({rule}). List it in includes, or fix the rule."
        yield Problem(text, "entrypoint", is_error=True)


def _missing(script: str, root: Path) -> str:
    steps = script.split("/")
    for count in range(1, len(steps)):
        rest = "/".join(steps[count:])
        if root.parts[-count:] == tuple(steps[:count]) and (root / rest).is_file():
            return f"The job starts inside {root.name}/, so that is named twice. Write {rest}."
    try:
        nearby = [path.name for path in (root / script).parent.iterdir()]
    except OSError:
        nearby = []
    similar = difflib.get_close_matches(steps[-1], nearby, n=1, cutoff=0.75)
    fix = f"Did you mean {'/'.join([*steps[:-1], *similar])}?" if similar else "Correct either."
    return f"There is no {script} in the folder {root}. {fix}"


def _settings(spec: JobFields, base: Path) -> Iterator[Problem]:
    settings_of(spec, base)
    yield from ()


def _modules(spec: JobFields, base: Path) -> Iterator[Problem]:
    for module in setting(spec, "py_modules"):
        if "://" not in module and not os.path.lexists(path := local_path(module, base)):
            yield Problem(f"There is nothing at {path}. Correct the path.", "py_modules", True)


def _index(spec: JobFields, _base: Path) -> Iterator[Problem]:
    variables = job_variables(spec)
    trusted = {"localhost", "127.0.0.1", "::1", *variables.get("PIP_TRUSTED_HOST", "").split()}
    indexes = f"{variables.get('PIP_INDEX_URL', '')} {variables.get('PIP_EXTRA_INDEX_URL', '')}"
    for index in indexes.split():
        try:
            url = URL(index)
        except ValueError:
            continue
        if url.scheme == "http" and not trusted & {url.host, f"{url.host}:{url.port}"}:
            text = f"pip ignores an http:// index unless it is trusted. Trust {url.host}."
            yield Problem(text, "pip_trusted_hosts")
