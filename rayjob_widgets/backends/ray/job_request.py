"""Builds the JSON with which Ray is asked for a job."""

import json
from collections.abc import Mapping
from typing import Any

from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.spec.job_spec import JobSpec


def job_request(
    spec: JobSpec, runtime_env: Mapping[str, Any], default_env: Mapping[str, str] | None = None
) -> dict[str, Any]:
    runtime_env = dict(runtime_env)
    if default_env:
        runtime_env["env_vars"] = {**default_env, **runtime_env.get("env_vars", {})}
    reserved = {key: v for key in job_info.RESERVATION_FIELDS if (v := getattr(spec, key))}
    notes = {**reserved, "secrets": spec.secrets} if spec.secrets else reserved
    ours = {job_info.NAME_KEY: spec.name, job_info.NOTES_KEY: notes and json.dumps(notes)}
    return {
        "entrypoint": spec.entrypoint,
        "runtime_env": runtime_env,
        "metadata": {**spec.metadata, **{key: value for key, value in ours.items() if value}},
        **{f"entrypoint_{key}": value for key, value in reserved.items()},
    }
