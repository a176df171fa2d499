"""Says what is wrong with a pasted entrypoint, and shows the spec that was meant."""

import re
from collections.abc import Iterator
from pathlib import Path

from rayjob_widgets.secrets.detection import secrets_in
from rayjob_widgets.secrets.masking import mask_data
from rayjob_widgets.spec.checks.pasted_text import outside_quotes
from rayjob_widgets.spec.checks.submit_line import read_pasted
from rayjob_widgets.spec.job_fields import JobFields, job_secrets, secret_marks, setting
from rayjob_widgets.spec.problem import Problem

_BLANK = re.compile(r"(?<=[ =])<[A-Za-z][\w-]{1,60}>(?!\S)")
_NO_COMMAND = {
    r"(?:import [\w.]+(?: as \w+|, ?[\w.]+)*$|from [\w.]+ import |def \w+\(.*:$|@ray\.remote)": (
        "This is Python code, and the entrypoint is a shell command. Save it as a script and "
        "give python FILE, or run it in a cell that begins with %%rayjob."
    ),
    r"(?:apiVersion|kind): \S+$": (
        "This is a Kubernetes manifest, and the entrypoint is a shell command. Save it as a file, "
        "and load that with JobSpec.from_file, or in the form under Code."
    ),
}


def pasted_problems(spec: JobFields, _base: Path) -> Iterator[Problem]:
    if not isinstance(spec.entrypoint, str):
        return
    pasted = read_pasted(spec.entrypoint, has_folder=bool(setting(spec, "working_dir")))
    for pattern, text in _NO_COMMAND.items():
        if re.match(pattern, pasted.command.partition("\n")[0][:500]):
            yield Problem(text, "entrypoint", is_error=True)
            return
    if blank := _BLANK.search(outside_quotes(pasted.command)):
        yield Problem(f"{blank[0]} looks like a blank to fill in. Give its value.", "entrypoint")
    if pasted.faults:
        secrets = [
            *job_secrets(spec),
            *secrets_in([pasted.command, pasted.fields], secret_marks(spec)),
        ]
        fields = mask_data(pasted.fields, secrets)
        arguments = [repr(mask_data(pasted.command, secrets))]
        arguments += [f"{name}={value!r}" for name, value in fields.items()]
        sentences = [*pasted.faults, f"Write JobSpec({', '.join(arguments)}).", *pasted.notes]
        yield Problem(" ".join(sentences), "entrypoint", is_error=any(pasted.faults.values()))
