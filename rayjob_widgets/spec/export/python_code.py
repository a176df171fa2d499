"""Writes a job as Python code."""

import json
import math
import re
from dataclasses import replace
from typing import Any

from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.secrets.detection import holds_secret
from rayjob_widgets.secrets.masking import has_mask
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, given_settings, with_each_env
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.export.references import Pieces, Variable, for_people
from rayjob_widgets.spec.job_fields import JobFields, function_name, shown_params
from rayjob_widgets.spec.params import Opaque
from rayjob_widgets.spec.sweep import Trials

_WIDTH = 88
_VARIABLE = re.compile(r'os\.environ\["(\w+)"\]')


class _Code(str):
    __slots__ = ()


def to_python(spec: JobFields) -> str:
    needs_os = False

    def expression(pieces: Pieces) -> _Code:
        nonlocal needs_os
        needs_os |= any(isinstance(piece, Variable) for piece in pieces)
        terms = [f"os.environ[{_text(p)}]" if isinstance(p, Variable) else _text(p) for p in pieces]
        return _Code(" + ".join(terms) or '""')

    given = for_people(spec, expression)
    if callable(spec.entrypoint):
        given["entrypoint"] = function_name(spec.entrypoint)
        for name, value in given.get("params", {}).items():
            if isinstance(value, Opaque):  # Only the notebook has this value.
                given["params"][name] = _Code(name)
    arguments = [given.pop("entrypoint"), *(f"{name}={_source(v, 1)}" for name, v in given.items())]
    imports = "import rayjob_widgets as rw\n"
    if needs_os:
        imports = f"import os\n\n{imports}"
    return f"{imports}\nspec = {_wrapped('rw.JobSpec(', arguments, ')', 0)}\n"


def to_script(
    spec: JobFields, client: str, placement: Placement | None, trials: Trials | None = None
) -> str:
    """Code that submits the job, or a grid of them. ``client`` is an expression."""
    name, method, arguments = "job", "submit", ["spec"]
    if trials:
        name, method = "sweep", "submit_sweep"
        arguments.append(_source(_shown_grid(spec, trials), 1))
        if trials.max_parallel:
            arguments.append(f"max_parallel={trials.max_parallel}")
    arguments += _placement_arguments(placement) if placement else []
    submit = _wrapped(f"client.{method}(", arguments, ")", 0)
    code = f"{to_python(spec)}client = {client}\n{name} = {submit}\n"
    if secrets := ", ".join(dict.fromkeys(_VARIABLE.findall(code))):
        imports = "" if code.startswith("import os") else "import os\n\n"
        code = f"# Set these environment variables first: {secrets}\n{imports}{code}"
    return f"{code}{name}\n"


def _shown_grid(spec: JobFields, trials: Trials) -> dict[str, object]:
    """Values that only the notebook has, or that are secret, are left to a variable."""
    grid: dict[str, object] = {}
    for name, values in (trials.as_grid() or {}).items():
        trial_specs = (replace(spec, params={**spec.params, name: value}) for value in values)
        shown = [{name: shown_params(trial)[name]} for trial in trial_specs]
        is_plain = not any(isinstance(point[name], Opaque) for point in shown)
        is_open = not has_mask(shown)
        grid[name] = [point[name] for point in shown] if is_plain and is_open else _Code(name)
    return grid


def _placement_arguments(placement: Placement) -> list[str]:
    given, usual = vars(placement), vars(Placement())
    return [f"{name}={_source(item, 1)}" for name, item in given.items() if item != usual[name]]


def _cluster_arguments(cluster: ClusterSpec) -> list[str]:
    given = given_settings(cluster)
    for name in given.keys() & {"memory", "head_memory"}:
        sizes = given[name]
        given[name] = (
            tuple(map(format_quantity, sizes))
            if isinstance(sizes, tuple)
            else format_quantity(sizes)
        )
    if "annotations" in given:
        given["annotations"] = _env(given["annotations"])
    return [f"{name}={_source(item, 1)}" for name, item in with_each_env(given, _env).items()]


def _env(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: _Code(f"os.environ[{_text(name)}]") if holds_secret(name, text) else text
        for name, text in variables.items()
    }


def _source(value: Any, depth: int) -> str:
    match value:
        case _Code():
            return value
        case str():
            return _text(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case ClusterSpec():
            return _wrapped("rw.ClusterSpec(", _cluster_arguments(value), ")", depth)
        case dict():
            pairs = [f"{_source(k, 0)}: {_source(item, depth + 1)}" for k, item in value.items()]
            return _wrapped("{", pairs, "}", depth)
        case list() | (dict(), *_):
            return _wrapped("[", [_source(item, depth + 1) for item in value], "]", depth)
        case _:
            return repr(value)


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(str(text))


def _wrapped(opening: str, items: list[str], closing: str, depth: int) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) + 20 * (depth + 1) <= _WIDTH + 10 and "\n" not in line:
        return line
    indent = "    " * depth
    return "".join([f"{opening}\n", *(f"{indent}    {item},\n" for item in items), indent, closing])
