"""The fields that together hold a ``JobSpec``."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import NO_MARKS, Marks
from rayjob_widgets.spec.checks.pasted_text import Pasted
from rayjob_widgets.spec.checks.submit_line import read_pasted
from rayjob_widgets.spec.editing import as_fields
from rayjob_widgets.spec.job_fields import (
    clean_field,
    given_fields,
    is_call,
    job_secrets,
    param_marks,
)
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.parsing.typed_params import fixed_params, swept_params
from rayjob_widgets.spec.pip.local_settings import own_index_settings
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.form import spec_sections
from rayjob_widgets.widgets.form.call_fields import EntrypointField
from rayjob_widgets.widgets.form.field import Field, read_drafts
from rayjob_widgets.widgets.form.folder_field import FolderField
from rayjob_widgets.widgets.form.more_field import MoreField
from rayjob_widgets.widgets.form.section import Section

_OTHER_SETTINGS = (
    "py_modules",
    "metadata",
    "label_selector",
    "runtime_env",
    "submission_id",
    "runner",
)
_PREFILLED = "Filled in from this machine's pip settings. Clear it to use the cluster's own."

_Secrets = tuple[Collection[str], Marks]
Snapshot = tuple[list[tuple[str, dict[str, Any]]], Collection[str], _Secrets]


class SpecFields:
    def __init__(self) -> None:
        self._more = MoreField(
            "more", _OTHER_SETTINGS, '{"metadata": {"team": "vision"}}', clean_field
        )
        more = Section("More", f"As JSON, any of: {', '.join(_OTHER_SETTINGS)}.", self._more)
        self._is_writing = False
        self._secrets: _Secrets = (), NO_MARKS
        self.entrypoint, self.folder = EntrypointField(), FolderField()
        self.sections = [*spec_sections.sections(self.folder, self._is_a_command), more]
        folded = [field for section in self.sections for field in section.fields]
        self.by_name = {field.name: field for field in [self.entrypoint, *folded]}
        for name in ("entrypoint", "params", "env", "secrets"):
            parts.on_edit(self.by_name[name].input, self._on_edit)

    def read(self) -> JobSpec:
        """For a sweep, that of its first trial."""
        return self._spec({name: field.read() for name, field in self.by_name.items()})

    def read_request(self) -> tuple[JobSpec, Trials | None]:
        """What to submit. A sweep's spec has only the parameters that all its trials share."""
        spec, choices = self.read(), self.by_name["params"].read()
        if not (grid := swept_params(choices)):
            return spec, None
        trials = Trials.of(grid, self.by_name["max_parallel"].read())
        return replace(spec, params=fixed_params(choices)), trials

    def describe_sweep(self) -> str:
        """As far as it is typed."""
        with ignoring(InvalidInputError):
            if grid := swept_params(self.by_name["params"].read(with_draft=True)):
                factors = " and ".join(
                    f"{len(choices)} values of {name}" for name, choices in grid.items()
                )
                return f"This is a sweep of {math.prod(map(len, grid.values())):,} jobs: {factors}."
        return ""

    def read_draft(self) -> tuple[JobSpec | None, list[Problem]]:
        """The job as far as it is typed and valid, and what is not valid."""
        values, problems = read_drafts(self.by_name.values())
        values.setdefault("entrypoint", "true")
        try:
            if self.entrypoint.has_draft and isinstance(values["entrypoint"], str):
                values["entrypoint"] = _to_check(values["entrypoint"])
            return self._spec(values), problems
        except InvalidInputError as error:
            return None, [*problems, as_problem(error)]

    def write(self, spec: JobSpec, trials: Trials | None = None) -> None:
        """Of trials that are no grid, it takes the first."""
        params = {**spec.params, **(trials.points[0] if trials else {})}
        choices = {name: [value] for name, value in params.items()}
        choices |= (trials and trials.as_grid()) or {}
        given = given_fields(spec)
        more = {name: given[name] for name in _OTHER_SETTINGS if name in given}
        self._more.secrets = spec.secrets
        variables = clean_field("env", spec.env)
        marked = {name: variables.pop(name) for name in spec.secrets if name in variables}
        own: dict[str, object] = {"env": variables, "secrets": marked, "more": more}
        own |= {"params": choices, "max_parallel": trials and trials.max_parallel}
        self._is_writing = True
        self._share_secrets(_secrets_of(replace(spec, params=params)))
        for name, field in self.by_name.items():
            field.write(own[name] if name in own else getattr(spec, name))
            if name.startswith("pip_"):
                field.note.value = ""
        self._is_writing = False

    def add(self, given: Mapping[str, Any]) -> None:
        """Fill in these arguments of a ``JobSpec``, and keep what the other fields hold."""
        spec = JobSpec(**{"entrypoint": "true", **given})
        found = given_fields(replace(as_fields(spec), submission_id=spec.submission_id))
        if "entrypoint" not in given:
            del found["entrypoint"]
        if more := {name: found.pop(name) for name in _OTHER_SETTINGS if name in found}:
            found["more"] = more
        for name in {"env", "more"} & found.keys():
            found[name] = {**self.by_name[name].read(), **found[name]}
        self._share_secrets(_secrets_of(spec))
        for name, value in found.items():
            self.by_name[name].write(value)

    def take_pasted(self) -> Pasted | None:
        """Turn an entrypoint that was written for elsewhere into the fields that it means."""
        with ignoring(InvalidInputError):  # The review shows it.
            text = None if self._is_writing else self.entrypoint.read()
            if isinstance(text, str) and (pasted := read_pasted(text)).faults:
                self.add({"entrypoint": pasted.command, **pasted.fields})
                return pasted
        return None

    def _on_edit(self) -> None:
        if not self._is_writing and (spec := self.read_draft()[0]):
            self._share_secrets(_secrets_of(spec))

    def _share_secrets(self, secrets: _Secrets) -> None:
        """One field may hold a value that only another shows to be secret."""
        self._secrets = secrets
        for field in self.by_name.values():
            field.note_secrets(*secrets)

    def field_for(self, name: str | None) -> Field | None:
        """The field that holds a ``JobSpec`` argument."""
        return self._more if name in _OTHER_SETTINGS else self.by_name.get(name or "")

    def snapshot(self) -> Snapshot:
        contents = [(field.text, field.objects) for field in self.by_name.values()]
        return contents, self._more.secrets, self._secrets

    def restore(self, snapshot: Snapshot) -> None:
        contents, self._more.secrets, secrets = snapshot
        self._share_secrets(secrets)
        for field, (text, objects) in zip(self.by_name.values(), contents, strict=True):
            field.objects, field.text = objects, text

    def write_defaults(self) -> None:
        self.folder.write(_notebook_folder())
        for name, values in own_index_settings().items():
            with ignoring(InvalidInputError):
                self.by_name[name].write(clean_field(name, " ".join(values)))
                self.by_name[name].note.value = _PREFILLED

    def _is_a_command(self) -> bool:
        with ignoring(InvalidInputError):
            return not is_call(JobSpec(self.entrypoint.read(with_draft=True)))
        return True

    def _spec(self, values: dict[str, Any]) -> JobSpec:
        variables, marked = values.pop("env", {}), values.pop("secrets", {})
        if twice := sorted(variables.keys() & marked.keys()):
            raise InvalidInputError(f"{twice[0]} is also among the variables. Keep one.", "secrets")
        more, values["pip"] = values.pop("more", {}), values.get("pip") or None
        values["params"] = {name: choices[0] for name, choices in values.get("params", {}).items()}
        values.pop("max_parallel", None)
        elsewhere = more.get("runtime_env", {}).get("env_vars") or {}
        names = [*marked, *(name for name in self._more.secrets if name in elsewhere)]
        return JobSpec(**values, **more, env=variables | marked, secrets=names)


def _to_check(draft: str) -> str:
    """Pasted text becomes fields when the user leaves it, and is checked then."""
    return "true" if read_pasted(draft).faults else draft


def _secrets_of(spec: JobSpec) -> _Secrets:
    # A name that is listed as no secret stays hidden, since that list may be edited later.
    marks = {name: True for name, is_marked in param_marks(spec).items() if is_marked}
    return job_secrets(spec), marks


def _notebook_folder() -> str:
    """Jupyter starts a kernel there, but ``%cd`` may have moved it since."""
    notebook = Path(os.environ.get("JPY_SESSION_NAME", ""))
    is_elsewhere = (
        notebook.is_absolute() and notebook.is_file() and not notebook.parent.samefile(".")
    )
    return str(notebook.parent) if is_elsewhere else "."
