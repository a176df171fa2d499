"""Gives a job's processes SIGTERM, and time to save, when their pod is evicted."""

from importlib.resources import files

from rayjob_widgets.backends.kuberay.api.objects import Json
from rayjob_widgets.remote.rayjob_runner.protocol import EVICTION_SECONDS, STOP_VARIABLE
from rayjob_widgets.tracing import ignoring

# After the job's time to save: for copying what it wrote, and then for Ray's own end.
_COPY_SECONDS, _CHECKPOINT_COPY_SECONDS, _RAYS_SECONDS = 5, 30, 5


def add(cluster_spec: Json, request: Json, *, has_checkpoints: bool) -> None:
    """All pods of a cluster end at once, so each needs a hook of its own."""
    save_seconds = EVICTION_SECONDS
    with ignoring(ValueError, KeyError):
        save_seconds = max(int(request["runtime_env"]["env_vars"][STOP_VARIABLE]), save_seconds)
    seconds = save_seconds + (_CHECKPOINT_COPY_SECONDS if has_checkpoints else _COPY_SECONDS)
    script = (files("rayjob_widgets.remote") / "prestop.py").read_text("utf-8")
    for group in (cluster_spec["headGroupSpec"], *cluster_spec.get("workerGroupSpecs", ())):
        pod = group["template"]["spec"]
        pod["terminationGracePeriodSeconds"] = seconds + _RAYS_SECONDS
        command = ["python3", "-I", "-c", script, str(seconds)]
        pod["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": command}}}
