"""Finds a run's parameters in its ``params``, its command's flags and its variables."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.secrets.masking import mask_data

Params = dict[str, Any]

_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"\+{0,2}([A-Za-z_][\w./-]*)=(.*)", re.DOTALL)
_OPERATORS = {"&&", "||", ";", "|", ">", ">>", "<"}


def params_of(status: JobState) -> Params:
    if status.trial:
        return status.trial.params
    request = RunStore().request(status)
    spec = request.spec if request else {}
    if request and request.params is not None:
        given, flags = request.params, {}
    else:
        given = spec.get("params", {})
        # A flag that a parameter fills in would only repeat it.
        command = spec["entrypoint"] if given else status.entrypoint
        flags = {k: v for k, v in _flags(command) if not any(f"{{{n}}}" in str(v) for n in given)}
    return {**variables_in(spec), **flags, **given}


def given_params(status: JobState) -> Params:
    """Returns only the parameters that the spec had in ``params``."""
    if status.trial:
        return status.trial.params
    request = RunStore().request(status)
    return dict(request.params or request.spec.get("params", {})) if request else {}


def variables_in(spec: Mapping[str, Any]) -> Params:
    """Returns a stored spec's environment variables, with secrets masked."""
    return dict(
        mask_data({**spec.get("runtime_env", {}).get("env_vars", {}), **spec.get("env", {})})
    )


def differing(runs: Sequence[Params]) -> list[str]:
    names = dict.fromkeys(itertools.chain(*runs))
    return [name for name in names if len({str(params.get(name)) for params in runs}) > 1]


def _flags(command: str) -> Iterator[tuple[str, object]]:
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    for place, word in enumerate(words):
        if match := _OPTION.fullmatch(word) or _ASSIGNMENT.fullmatch(word):
            values = [*itertools.takewhile(_is_value, words[place + 1 :])]
            yield match[1], match[2] if match[2] is not None else " ".join(values) or True


def _is_value(word: str) -> bool:
    return not (word in _OPERATORS or _OPTION.fullmatch(word) or _ASSIGNMENT.fullmatch(word))
