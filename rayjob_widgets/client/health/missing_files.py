"""Finds what a failed job lacked among the files of the folder that it was submitted from."""

import difflib
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from rayjob_widgets.diagnosis.diagnose import Diagnosis, Evidence
from rayjob_widgets.diagnosis.shell_failures import missing_command
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.request import restored
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.checks.entrypoint import script_of
from rayjob_widgets.spec.job_fields import setting
from rayjob_widgets.spec.runtime_env import folder_of
from rayjob_widgets.spec.upload.folder import Folder, module_files
from rayjob_widgets.spec.upload.rules import INPUTS, OWN_CHECKPOINTS
from rayjob_widgets.tracing import ignoring


def with_local_files(
    found: Diagnosis | None, evidence: Evidence, status: JobState
) -> Diagnosis | None:
    """A better diagnosis than ``found``, if the folder has one. It reads from disk."""
    store = RunStore()
    on_record, sent = store.request(status), store.hashes(status)
    with ignoring(InvalidInputError, OSError):
        if on_record and on_record.base:
            spec, base = restored(on_record, None).spec, Path(on_record.base)
            is_uploaded = bool(setting(spec, "working_dir"))
            folder = folder_of(spec, base) if is_uploaded else Folder(base)
            search = _MissingFileSearch(folder, set(sent or ()), status.entrypoint, is_uploaded)
            if reason := search.explain(evidence):
                return replace(reason, landmark=found.landmark if found else None)
    return found


def _folder_entered(command: str) -> str | None:
    """Where the command's relative paths start, if that is known."""
    entered = re.match(r"cd ([\w./-]+) *(?:&&|;)", command)
    if re.search(r"\b(?:cd|pushd) ", command[entered.end() if entered else 0 :]):
        return None
    return entered[1] if entered else ""


class _MissingFileSearch:
    def __init__(
        self, folder: Folder | None, sent: set[str], command: str, is_uploaded: bool
    ) -> None:
        self._folder, self._sent, self._is_uploaded = folder, sent, is_uploaded
        self._cwd = _folder_entered(command)
        self._places = [*dict.fromkeys(["", posixpath.dirname(script_of(command) or ""), "src"])]

    def explain(self, evidence: Evidence) -> Diagnosis | None:
        module = evidence.missing_module or evidence.missing_submodule
        wanted = self._candidates(module) if module else self._paths(evidence.missing_paths)
        explain = (
            self._folder_to_write_in if evidence.was_writing and not module else self._left_out
        )
        if found := next(filter(None, map(explain, wanted)), None):
            return found
        if evidence.exit_code in {126, 127} and (name := missing_command(evidence.end)):
            return self._bad_first_line(posixpath.normpath(name))
        if not (module := evidence.missing_module):
            return None
        return self._off_the_path(module) or (None if evidence.chain else self._misspelt(module))

    def _paths(self, as_printed: list[str]) -> list[str]:
        cwd = self._cwd
        return [] if cwd is None else [posixpath.join(cwd, path) for path in as_printed]

    def _candidates(self, module: str) -> list[str]:
        files = [posixpath.join(p, name) for p in self._places for name in module_files(module)]
        # A folder is a module only if it holds code, and may have no __init__.py.
        folders = [posixpath.join(place, module.replace(".", "/")) for place in self._places]
        root = self._folder.root if self._folder else None
        return [folder for folder in folders if root and any((root / folder).glob("*.py"))] + files

    def _lacked(self, path: str) -> str | None:
        """The path, if the folder has it here and the job did not get it."""
        name = posixpath.normpath(path)
        is_inside = not name.startswith(("/", "..")) and name != "."
        is_sent = any(sent == name or sent.startswith(f"{name}/") for sent in self._sent)
        is_here = is_inside and self._folder and (self._folder.root / name).exists()
        return name if is_here and not is_sent else None

    def _folder_to_write_in(self, path: str) -> Diagnosis | None:
        if name := self._lacked(posixpath.dirname(path)):
            return Diagnosis(
                f"The job cannot write {path}, as the folder {name} was not uploaded. "
                "Have the script make it, with os.makedirs."
            )
        return None

    def _left_out(self, path: str) -> Diagnosis | None:
        if not ((name := self._lacked(path)) and (folder := self._folder)):
            return None
        if not self._is_uploaded:
            return Diagnosis(
                f'The job lacks {name}, as no folder was uploaded. Give "." as the folder.'
            )
        # A folder is not sent either if all of its files are left out.
        file = next((child for child in (folder.root / name).rglob("*") if child.is_file()), None)
        names = [name, file.relative_to(folder.root).as_posix()] if file else [name]
        rule = next(filter(None, map(folder.rule_against, names)), None)
        if rule == OWN_CHECKPOINTS:
            return Diagnosis(f"The job lacks {name}, since a new job starts with no checkpoints.")
        if rule == INPUTS:
            return None
        if rule:
            text = f"The job lacks {name}, which was left out of the upload ({rule})."
            return Diagnosis(f"{text} List it in includes, or remove that rule.", left_out=name)
        text = f"The job lacks {name}, which is in its folder now. Run it again."
        return Diagnosis(text) if self._sent else None

    def _misspelt(self, module: str) -> Diagnosis | None:
        """Suggests a module for ``python -m`` only, since an import is often named like a file."""
        names = {sent.partition("/")[0].removesuffix(".py") for sent in self._sent}
        similar = difflib.get_close_matches(module, names, n=1, cutoff=0.8)
        text = f"The module {module} was not found. Did you mean {''.join(similar)}?"
        return Diagnosis(text) if similar else None

    def _off_the_path(self, module: str) -> Diagnosis | None:
        if "." in module:
            return None
        for name in sorted((sent for sent in self._sent if sent.endswith(".py")), key=len):
            steps = name.removesuffix(".py").split("/")
            if module in steps and steps[0] != "py_modules":
                place = "/".join(steps[: steps.index(module)]) or "."
                return Diagnosis(
                    f"The module {module} was not found, though the job has {name}. If that is the "
                    f"one, set the variable PYTHONPATH={place}, or import it by its full name. "
                    "If not, add its package."
                )
        return None

    def _bad_first_line(self, name: str) -> Diagnosis | None:
        """Explains "not found", which dash also says of a script whose interpreter is missing."""
        if not (self._folder and name in self._sent):
            return None
        with (self._folder.root / name).open("rb") as file:
            line = file.readline(200)
        if line.endswith(b"\r\n"):
            return Diagnosis(f"{name} has Windows line endings. Save it with Unix ones (LF).")
        return None
