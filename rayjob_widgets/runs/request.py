"""What was asked for at a submit, and its stored form, which holds no secret."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.git import git_state
from rayjob_widgets.runs.record import StoredRequest
from rayjob_widgets.secrets.detection import holds_secret
from rayjob_widgets.secrets.masking import MASK, mask_data
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, with_each_env
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.export import references
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.job_fields import job_secrets, param_marks, setting, shown_params
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.local_files import named_path
from rayjob_widgets.spec.lowering import trial_call, with_params
from rayjob_widgets.spec.params import described, plain_params
from rayjob_widgets.spec.runtime_env import local_folder
from rayjob_widgets.spec.sweep import Trials


@dataclass(frozen=True, repr=False)
class Request:
    spec: JobSpec
    placement: Placement | None
    # Where relative paths start. None if the job was read back from its cluster.
    base: Path | None
    trials: Trials | None = None
    # The checkpoint that this one submit starts from, or its folder on a volume.
    resumed: Input | str | None = None

    @property
    def first_spec(self) -> JobSpec:
        """For a sweep, that of its first trial."""
        return with_params(self.spec, self.trials.points[0]) if self.trials else self.spec

    def of_trial(self, number: int) -> "Request":
        assert self.trials is not None
        spec = with_params(self.spec, self.trials.points[number - 1])
        return Request(replace(spec, submission_id=None), self.placement, self.base)


def stored(request: Request, as_command: JobSpec | None = None) -> StoredRequest:
    """A function is stored ``as_command``. It blocks while git looks at the folder."""
    function = request.spec if callable(request.spec.entrypoint) else None
    spec, base = as_command if function and as_command else request.spec, request.base
    trials = request.trials
    paths = {key: setting(spec, key) for key in {"working_dir", "py_modules"} & {*spec.runtime_env}}
    plain = json.loads(json.dumps({**spec.runtime_env, **paths}, default=str))
    folder = local_folder(spec, base) if base else None
    return StoredRequest(
        spec=references.with_references(replace(spec, runtime_env=plain), references.as_text),
        placement=_stored_placement(request.placement) if request.placement else None,
        base=str(base) if base else None,
        folder=str(folder) if folder else None,
        git=git_state(folder) if folder else None,
        params=json.loads(json.dumps(shown_params(function))) if function else None,
        trial_params=_shown_points(request.spec, trials) if trials else None,
        max_parallel=trials.max_parallel if trials else None,
    )


def _shown_points(spec: JobSpec, trials: Trials) -> list[dict[str, Any]]:
    # A command's and a notebook's are kept whole, so that they can run again.
    plain = described if callable(spec.entrypoint) else plain_params
    points = []
    for point in trials.points:
        trial = with_params(spec, point)
        points.append(mask_data(plain(point), job_secrets(trial), param_marks(trial)))
    return list(json.loads(json.dumps(points)))


def of_trial(sweep: StoredRequest, status: JobState) -> StoredRequest | None:
    """A trial's request is not stored, since its sweep's says it all."""
    if not (status.trial and sweep.trial_params):
        return None
    point = sweep.trial_params[status.trial.number - 1]
    spec: dict[str, Any] = {**sweep.spec, "submission_id": None}
    alone = replace(sweep, trial_params=None, max_parallel=None)
    if sweep.params is None:
        return replace(alone, spec={**spec, "params": {**spec.get("params", {}), **point}})
    call = trial_call(status.trial.number, status.entrypoint)
    return replace(alone, spec={**spec, "entrypoint": call}, params={**sweep.params, **point})


def has_secrets(request: StoredRequest) -> bool:
    return bool(references.REFERENCE.search(json.dumps(request.spec)))


def restored(request: StoredRequest, on_cluster: JobSpec | None) -> Request:
    """Secrets come from the job ``on_cluster``, else from the environment, or stay masked."""
    known = references.recovered(request.spec, on_cluster) if on_cluster else {}
    # This user's secrets must not end up in a job that someone else wrote.
    environment: Mapping[str, str] = os.environ if request.base else {}

    def look_up(name: str) -> str:
        return known.get(name) or environment.get(name) or MASK

    return Request(
        JobSpec(**references.resolved(request.spec, look_up)),
        _placement(request.placement, look_up) if request.placement else None,
        Path(request.base) if request.base else None,
        Trials(request.trial_params, request.max_parallel) if request.trial_params else None,
    )


def portable_spec(request: Request) -> JobSpec:
    """A spec that means the same files from the current folder."""
    spec, base = request.spec, request.base
    if base is None or base == Path.cwd():
        return spec

    def anchored(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchored(item) for item in value]
        is_local = isinstance(value, str) and "://" not in value
        return str(named_path(value, base)) if is_local else value

    def packages(value: Any) -> Any:
        folder = local_folder(spec, base)
        is_in_folder = isinstance(value, str) and folder and os.path.isfile(folder / value)
        return anchored(value) if isinstance(value, str) and not is_in_folder else value

    fixes = {"working_dir": anchored, "py_modules": anchored, "pip": packages}
    runtime_env = {key: fixes.get(key, lambda same: same)(v) for key, v in spec.runtime_env.items()}
    fields = {name: fix(getattr(spec, name)) for name, fix in fixes.items()}
    inputs = {name: anchored(origin) for name, origin in spec.inputs.items()}
    return replace(spec, runtime_env=runtime_env, inputs=inputs, **fields)


def _stored_placement(placement: Placement) -> dict[str, Any]:
    fields = asdict(placement)
    if isinstance(cluster := placement.cluster, ClusterSpec):
        fields["cluster"]["annotations"] = mask_data(cluster.annotations)
        # Without its empty fields, an earlier release can read a cluster that it could have made.
        settings = {name: value for name, value in fields["cluster"].items() if value is not None}
        fields["cluster"] = with_each_env(settings, _stored_env)
    return fields


def _stored_env(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: references.as_text([references.Variable(name) if holds_secret(name, text) else text])
        for name, text in env.items()
    }


def _placement(fields: dict[str, Any], look_up: Callable[[str], str]) -> Placement:
    if isinstance(cluster := fields["cluster"], dict):
        cluster = ClusterSpec(
            **with_each_env(cluster, lambda env: references.resolved(env, look_up))
        )
    return Placement(**{**fields, "cluster": cluster})
