"""Checks that the job will find the script or module that its entrypoint names."""

import difflib
import glob
import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from rayjob_widgets.spec.checks.entrypoint import module_of, script_of
from rayjob_widgets.spec.job_fields import JobFields, command_of, setting
from rayjob_widgets.spec.params import fill_in
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.runtime_env import folder_of, local_folder
from rayjob_widgets.spec.upload.archive import names_in
from rayjob_widgets.spec.upload.folder import Folder, module_files
from rayjob_widgets.tracing import ignoring


def script_problems(spec: JobFields, base: Path) -> Iterator[Problem]:
    command = command_of(spec)
    if not callable(spec.entrypoint):
        command = fill_in(command, spec.params)
    script, module = script_of(command), module_of(command)
    if folder := folder_of(spec, base):
        yield from _in_folder(folder, script) if script else ()
        for name in module_files(module) if module else ():
            if os.path.isfile(folder.root / name) and (rule := folder.rule_against(name)):
                yield Problem(_left_out(name, rule), "entrypoint")
    elif archive := local_folder(spec, base):
        names = names_in(archive)
        if script and names is not None and script not in names:
            yield Problem(_missing_in_archive(script, archive, names), "entrypoint", is_error=True)
    elif script and not setting(spec, "working_dir") and os.path.lexists(base / script):
        text = f"No folder is uploaded, so the cluster will not get {script}."
        yield Problem(f'{text} Give "." as the folder.', "working_dir")


def _in_folder(folder: Folder, script: str) -> Iterator[Problem]:
    if not os.path.isfile(folder.root / script):
        yield Problem(_missing(script, folder.root), "entrypoint", is_error=True)
    elif rule := folder.rule_against(script):
        yield Problem(_left_out(script, rule), "entrypoint", is_error=True)


def _left_out(name: str, rule: str) -> str:
    return f"{name} is left out of the upload ({rule}). List it in includes, or remove that rule."


def _missing(script: str, root: Path) -> str:
    steps = script.split("/")
    for count in range(1, len(steps)):
        rest = "/".join(steps[count:])
        if root.parts[-count:] == tuple(steps[:count]) and (root / rest).is_file():
            return f"The job starts inside {root.name}/, so that is named twice. Write {rest}."
    nearby = []
    with ignoring(OSError):
        if deeper := next(root.glob(f"*/{glob.escape(script)}"), None):
            place = deeper.relative_to(root).as_posix()
            return f"There is no {script} in the folder {root}. Did you mean {place}?"
        nearby = [path.relative_to(root).as_posix() for path in (root / script).parent.iterdir()]
    fix = _suggestion(script, nearby) or "Save the script there, or give the folder that has it."
    return f"There is no {script} in the folder {root}. {fix}"


def _missing_in_archive(script: str, archive: Path, names: Collection[str]) -> str:
    if deeper := sorted(name for name in names if name.endswith(f"/{script}")):
        folder = deeper[0].removesuffix(f"/{script}")
        return (
            f"{archive.name} has {script} inside {folder}/, and Ray unpacks it so. Begin the "
            f"command with cd {folder} &&, or pack that folder's contents."
        )
    nearby = [name for name in names if posixpath.dirname(name) == posixpath.dirname(script)]
    return f"There is no {script} in {archive}. {_suggestion(script, nearby) or 'Pack it again.'}"


def _suggestion(script: str, nearby: list[str]) -> str | None:
    by_name = {PurePosixPath(path).stem: path for path in sorted(nearby, key=_is_a_script)}
    similar = difflib.get_close_matches(PurePosixPath(script).stem, by_name, n=1, cutoff=0.75)
    return f"Did you mean {by_name[similar[0]]}?" if similar else None


def _is_a_script(path: str) -> bool:
    return path.endswith((".py", ".sh"))
