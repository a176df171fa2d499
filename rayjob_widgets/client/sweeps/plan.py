"""Turns a sweep into the one job that coordinates it, which is all that a back end sees."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayjob_widgets.backends.ray.job_request import job_request
from rayjob_widgets.formatting import format_params, shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.sweep_facts import SweepFacts
from rayjob_widgets.remote import rayjob_sweep
from rayjob_widgets.runs.request import Request
from rayjob_widgets.secrets.detection import SHORTEST_SECRET
from rayjob_widgets.secrets.masking import mask_text, written_forms
from rayjob_widgets.spec.calls.function import check_fit
from rayjob_widgets.spec.calls.package import write_package
from rayjob_widgets.spec.checks.job import ALREADY_PACKED, unused_params
from rayjob_widgets.spec.cluster.capacity import reservation
from rayjob_widgets.spec.export.references import param_variables
from rayjob_widgets.spec.job_fields import (
    CALL_COMMAND,
    command_of,
    function_name,
    is_distributed,
    job_secrets,
    setting,
    shown_params,
)
from rayjob_widgets.spec.job_id import name_in_command
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.lowering import as_command, as_trials, with_params, with_secrets
from rayjob_widgets.spec.params import unfilled_names
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.spec.wrappers import LAUNCHER, launch_command, shown_command, uses_runner

_RESERVATIONS = ("num_cpus", "num_gpus", "memory", "nodes", "processes_per_node")


def lowered(request: Request, base: Path, *, is_local: bool) -> tuple[JobSpec, JobSpec]:
    """The command to submit, and one that does the work. It blocks, as ``as_command`` does."""
    if (trials := request.trials) is None:
        spec = as_command(request.spec, base, is_local=is_local)
        return spec, spec
    given = [with_params(request.spec, point) for point in trials.points]
    _check(given, trials, base)
    commands = as_trials(request.spec, trials.points, base, is_local=is_local)
    secrets = _secrets_of(given, commands)
    first, placement = commands[0], request.placement
    plan = {
        "trials": [
            _planned(*trial, secrets) for trial in zip(given, commands, trials.points, strict=True)
        ],
        "secrets": len(secrets),
        "max_parallel": trials.max_parallel,
        "needs": reservation(first),
        "span": (first.nodes or 1) if is_distributed(first) else 0,
        "gathers": bool(placement and not (placement.existing_cluster or placement.keeps_warm)),
    }
    package = write_package(rayjob_sweep.FOLDER, {rayjob_sweep.PLAN: json.dumps(plan).encode()})
    variables = {rayjob_sweep.SECRET_VARIABLE.format(n): secret for n, secret in enumerate(secrets)}
    entrypoint = request.spec.entrypoint
    label = entrypoint if isinstance(entrypoint, str) else function_name(entrypoint)
    launcher = [LAUNCHER] if is_distributed(first) else []
    coordinator = replace(
        first,
        entrypoint=SweepFacts(len(given), trials.retry).command(
            mask_text(label, job_secrets(given[0]))
        ),
        name=first.name or f"{name_in_command(label) or 'job'}-sweep",
        submission_id=request.spec.submission_id,
        py_modules=[*setting(first, "py_modules"), package, *launcher],
        runtime_env={key: v for key, v in first.runtime_env.items() if key != "py_modules"},
        outputs=(),
        resources={},
        label_selector={},
        **dict.fromkeys(_RESERVATIONS),  # type: ignore[arg-type]
    )
    return with_secrets(coordinator, variables | param_variables(request.spec)), first


def _check(given: list[JobSpec], trials: Trials, base: Path) -> None:
    if not uses_runner(given[0]):
        raise InvalidInputError(
            "A sweep needs the runner. Leave out runner=False, and image_uri or container.",
            "runner",
        )
    names = {name for point in trials.points for name in point}
    for spec in {frozenset(trial.params): trial for trial in given}.values():
        if callable(spec.entrypoint):
            check_fit(spec.entrypoint, spec.params)
        elif spec.entrypoint.startswith(CALL_COMMAND):
            raise InvalidInputError(ALREADY_PACKED, "params")
        elif unused := sorted(names.intersection(unused_params(spec, base))):
            raise InvalidInputError(
                f"The command has no {{{unused[0]}}}, so its values would all run alike. "
                f"Add it, as in --{unused[0]} {{{unused[0]}}}.",
                "params",
            )
        elif missing := sorted(names.intersection(unfilled_names(spec.entrypoint, spec.params))):
            raise InvalidInputError(
                f"Some trials have no {{{missing[0]}}}. Give the spec a default in params.",
                "params",
            )


def _secrets_of(given: list[JobSpec], commands: list[JobSpec]) -> list[str]:
    """Returns each secret, and each form in which a trial's command has it, longest first."""
    found = set()
    for spec, command in zip(given, commands, strict=True):
        if secrets := job_secrets(spec):
            launched = launch_command(command)
            found |= {*secrets, *(form for form in written_forms(secrets) if form in launched)}
    long_enough = sorted(secret for secret in found if len(secret) >= SHORTEST_SECRET)
    return sorted(long_enough, key=len, reverse=True)


def _planned(
    given: JobSpec, command: JobSpec, point: dict[str, Any], secrets: list[str]
) -> dict[str, Any]:
    request, params = job_request(replace(command, inputs={}), {}), shown_params(given)
    for number, secret in enumerate(secrets):
        mark = rayjob_sweep.SECRET_MARK.format(number)
        request["entrypoint"] = request["entrypoint"].replace(secret, mark)
    return {
        "request": request,
        "params": params,
        "command": shorten(mask_text(shown_command(command_of(command)), job_secrets(given)), 1000),
        "label": format_params({name: params[name] for name in point}),
    }
