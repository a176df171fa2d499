"""Finds what a failed job lacked among the files of the folder that it was submitted from."""

import posixpath
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.logs.analysis.diagnosis import Diagnosis, Evidence
from rayjob_widgets.logs.analysis.shell_failures import missing_command
from rayjob_widgets.runs.request import restored
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.entrypoint import script_of
from rayjob_widgets.spec.job_fields import setting
from rayjob_widgets.spec.runtime_env import folder_of
from rayjob_widgets.spec.upload.folder import Folder, module_files
from rayjob_widgets.state import JobState


def with_local_files(
    found: Diagnosis | None, evidence: Evidence, status: JobState
) -> Diagnosis | None:
    """A better diagnosis than ``found``, if the folder has one. It reads from disk."""
    store = RunStore()
    on_record, sent = store.request(status), store.hashes(status)
    with suppress(InvalidInputError, OSError):
        if on_record and on_record.base:
            spec, base = restored(on_record, None).spec, Path(on_record.base)
            is_uploaded = bool(setting(spec, "working_dir"))
            folder = folder_of(spec, base) if is_uploaded else Folder(base)
            search = _Search(folder, set(sent or ()), status.entrypoint, is_uploaded)
            if reason := search.explain(evidence):
                return replace(reason, landmark=found.landmark if found else None)
    return found


class _Search:
    def __init__(
        self, folder: Folder | None, sent: set[str], command: str, is_uploaded: bool
    ) -> None:
        self._folder, self._sent, self._is_uploaded = folder, sent, is_uploaded
        self._places = [*dict.fromkeys(["", posixpath.dirname(script_of(command) or ""), "src"])]

    def explain(self, evidence: Evidence) -> Diagnosis | None:
        module = evidence.missing_module or evidence.missing_submodule
        wanted = self._candidates(module) if module else evidence.missing_paths
        if found := next(filter(None, map(self._left_out, wanted)), None):
            return found
        if evidence.exit_code in {126, 127} and (name := missing_command(evidence.end)):
            return self._bad_first_line(posixpath.normpath(name))
        return self._off_the_path(evidence.missing_module) if evidence.missing_module else None

    def _candidates(self, module: str) -> list[str]:
        files = [posixpath.join(p, name) for p in self._places for name in module_files(module)]
        # A folder is a module only if it holds code, and may have no __init__.py.
        folders = [posixpath.join(place, module.replace(".", "/")) for place in self._places]
        root = self._folder.root if self._folder else None
        return [each for each in folders if root and any((root / each).glob("*.py"))] + files

    def _left_out(self, path: str) -> Diagnosis | None:
        name, folder = posixpath.normpath(path), self._folder
        is_inside = not name.startswith(("/", "..")) and name != "."
        if not (folder and is_inside and (folder.root / name).exists()):
            return None
        if any(each == name or each.startswith(f"{name}/") for each in self._sent):
            return None
        if not self._is_uploaded:
            return Diagnosis(
                f'The job lacks {name}, as no folder was uploaded. Give "." as the folder.'
            )
        if rule := folder.rule_against(name):
            text = f"The job lacks {name}, which was left out of the upload ({rule})."
            return Diagnosis(f"{text} List it in includes, or remove that rule.", left_out=name)
        return Diagnosis(f"The job lacks {name}, which is in its folder now. Run it again.")

    def _off_the_path(self, module: str) -> Diagnosis | None:
        if "." in module:
            return None
        for name in sorted((each for each in self._sent if each.endswith(".py")), key=len):
            steps = name.removesuffix(".py").split("/")
            if module in steps and steps[0] != "py_modules":
                place = "/".join(steps[: steps.index(module)]) or "."
                return Diagnosis(
                    f"The module {module} was not found, though the job has {name}. If that is the "
                    f"one, set the variable PYTHONPATH={place}, or import it by its full name."
                )
        return None

    def _bad_first_line(self, name: str) -> Diagnosis | None:
        """dash says "not found" of a script whose interpreter is."""
        if not (self._folder and name in self._sent):
            return None
        with (self._folder.root / name).open("rb") as file:
            line = file.readline(200)
        if line.endswith(b"\r\n"):
            return Diagnosis(f"{name} has Windows line endings. Save it with Unix ones (LF).")
        return None
