"""Builds the JSON with which Ray is asked for a job."""

import json
from collections.abc import Mapping
from typing import Any

from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.remote.rayjob_runner.protocol import HEAD_RESOURCE, RESERVATIONS, SETTINGS_KEY
from rayjob_widgets.spec.job_fields import command_of, is_distributed
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.wrappers import launch_command, sweep_facts

ON_THE_HEAD = {"resources": {HEAD_RESOURCE: 0.0001}}


def job_request(
    spec: JobSpec, runtime_env: Mapping[str, Any], default_env: Mapping[str, str] | None = None
) -> dict[str, Any]:
    runtime_env = dict(runtime_env)
    if spec.checkpoints:
        default_env = {**job_info.TIME_TO_SAVE, **(default_env or {})}
    if default_env:
        runtime_env["env_vars"] = {**default_env, **runtime_env.get("env_vars", {})}
    settings = {key: value for key in job_info.STORED_FIELDS if (value := getattr(spec, key))}
    ours = {job_info.NAME_KEY: spec.name, SETTINGS_KEY: settings and json.dumps(settings)}
    # The launcher reserves for its ranks, and needs nothing itself.
    reserved = ("label_selector",) if is_distributed(spec) else RESERVATIONS
    needs = {key: settings[key] for key in reserved if key in settings}
    if spec.restarts and not sweep_facts(
        command_of(spec)
    ):  # Its attempts reserve, and may be lost.
        needs = ON_THE_HEAD
    return {
        "entrypoint": launch_command(spec),
        "runtime_env": runtime_env,
        "metadata": {**spec.metadata, **{key: value for key, value in ours.items() if value}},
        **{f"entrypoint_{key}": value for key, value in needs.items()},
    }
