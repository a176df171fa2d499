"""Lists the differences between what two runs were given."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.comparison.params import params_of, variables_in
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.runs.record import StoredRequest
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.tracing import ignoring

_ELSEWHERE = {"entrypoint", "params", "env", "pip", "name", "submission_id", "env_vars"}

# A run's settings by topic and name. None stands for a topic with nothing on record.
_Facts = dict[str, dict[str, str] | None]


class Difference(NamedTuple):
    topic: str
    name: str
    first: str
    second: str


async def differences(first: AsyncJob, second: AsyncJob) -> list[Difference]:
    ours, theirs = await _facts(first), await _facts(second)
    found = []
    for topic, one in ours.items():
        if one is None or (other := theirs[topic]) is None:
            known = ("not on record" if facts is None else "" for facts in (one, theirs[topic]))
            found.append(Difference(topic, "", *known))
            continue
        for name in dict.fromkeys(itertools.chain(one, other)):
            if one.get(name) != other.get(name):
                found.append(Difference(topic, name, one.get(name, "—"), other.get(name, "—")))
    return found


async def _facts(job: AsyncJob) -> _Facts:
    store, status = RunStore(), job.status
    request, hashes, installed = store.request(status), store.hashes(status), None
    with ignoring(RayJobError):
        if (report := await job.results.open().report()).python:
            installed = {"python": report.python or "", **report.packages}
    variables = variables_in(request.spec) if request else {}
    params = {name: value for name, value in params_of(status).items() if name not in variables}
    placement = dict(request.placement or {}) if request else {}
    return {
        "Command": {"": status.entrypoint},
        "Parameter": dict(_flat(params)),
        "Variable": dict(_flat(variables)) if request else None,
        "Package": _packages(request) if request else None,
        "Installed": installed,
        "Cluster": {"address": "this machine" if job.is_local else status.address}
        | dict(_flat(placement)),
        "Setting": _settings(request) if request else None,
        "Git": _git(request),
        "File": None if hashes is None else {name: sha[:8] for name, sha in hashes.items()},
    }


def _packages(request: StoredRequest) -> dict[str, str]:
    given = request.spec.get("pip") or request.spec.get("runtime_env", {}).get("pip") or []
    lines = given.get("packages", []) if isinstance(given, dict) else given
    return dict.fromkeys([lines] if isinstance(lines, str) else map(str, lines), "asked for")


def _settings(request: StoredRequest) -> dict[str, str]:
    return {k: text for k, text in _flat(request.spec) if _ELSEWHERE.isdisjoint(k.split(".")[:2])}


def _git(request: StoredRequest | None) -> dict[str, str]:
    if not (git := request and request.git):
        return {}
    commit = (git.commit or "none")[:10]
    return {"commit": f"{commit}, with changes" if git.is_dirty else commit}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", str(value)
