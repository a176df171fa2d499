"""Keeps what we or Kueue may change in a RayJob, so that a copy can start as the original did."""

import json
from typing import Any

from rayjob_widgets.backends.kuberay.api.objects import SUBMITTED_ANNOTATION, Json, annotation, dig
from rayjob_widgets.backends.kuberay.manifest.cluster_manifest import without_empty

_TERMS = ("activeDeadlineSeconds", "ttlSecondsAfterFinished")
_OWN_TTL = "ownTtlSeconds"
# The parts of a pod template into which Kueue writes when it admits a job.
_MARKED = {
    "labels": "metadata",
    "annotations": "metadata",
    "nodeSelector": "spec",
    "tolerations": "spec",
    "schedulingGates": "spec",
}
_KUEUE = "kueue.x-k8s.io/"
# These of Kueue's labels and annotations are written by users, and not by Kueue.
_REQUESTS = ("-topology", "-topology-request", "/podset-group-name", "/podset-slice-size")


def keep(rayjob: Json, deadline_seconds: int | None, ttl_seconds: int) -> None:
    """Stores the user's deadline and TTL, which the RayJob's own may differ from for a time."""
    kept = without_empty(
        activeDeadlineSeconds=deadline_seconds,
        ttlSecondsAfterFinished=rayjob["spec"].get("ttlSecondsAfterFinished"),
        pods={
            name: _marked_parts(template) for name, template in _templates(rayjob["spec"]).items()
        },
    )
    if ttl_seconds != kept.get("ttlSecondsAfterFinished", 0):
        kept[_OWN_TTL] = ttl_seconds
    rayjob["metadata"]["annotations"][SUBMITTED_ANNOTATION] = json.dumps(kept)


def deadline_of(rayjob: Json) -> int | None:
    terms = _kept(rayjob)
    seconds = dig(rayjob.get("spec") if terms is None else terms, "activeDeadlineSeconds")
    return seconds if isinstance(seconds, int) else None


def ttl_of(rayjob: Json) -> int:
    """How long the user wants the cluster kept, whatever time was added for fetching outputs."""
    terms = _kept(rayjob)
    if terms is None:
        terms = rayjob.get("spec") or {}
    seconds = terms.get(_OWN_TTL, terms.get("ttlSecondsAfterFinished"))
    return seconds if isinstance(seconds, int) else 0


def is_kept(rayjob: Json) -> bool:
    return _kept(rayjob) is not None


def restore(spec: Json, original: Json, workload: Json | None, *, is_ours: bool) -> None:
    """Undo in ``spec`` what happened to ``original``. Its Workload has the pods as they were."""
    if (kept := _kept(original)) is not None:
        for key in _TERMS:
            _put(spec, key, kept.get(key))
    pod_sets = dig(workload, "spec", "podSets") or []
    before = {pod_set["name"]: _marked_parts(pod_set.get("template")) for pod_set in pod_sets}
    before |= dig(kept, "pods") or {}
    for name, template in _templates(spec).items():
        parts = before[name] if name in before else _without_marks(template, is_ours=is_ours)
        for key, section in _MARKED.items():
            _put(template.setdefault(section, {}), key, parts.get(key))


def _kept(rayjob: Json) -> Json | None:
    try:
        return dict(json.loads(annotation(rayjob, SUBMITTED_ANNOTATION) or ""))
    except (ValueError, TypeError):
        return None


def _templates(spec: Json) -> dict[str, Json]:
    """Returns the pod templates, by Kueue's name for each set of pods."""
    templates = {
        "head": dig(spec, "rayClusterSpec", "headGroupSpec", "template"),
        "submitter": spec.get("submitterPodTemplate"),
    }
    for group in dig(spec, "rayClusterSpec", "workerGroupSpecs") or []:
        templates[group["groupName"].lower()] = group.get("template")
    return {name: template for name, template in templates.items() if template}


def _marked_parts(template: Json | None) -> Json:
    return without_empty(**{key: dig(template, section, key) for key, section in _MARKED.items()})


def _without_marks(template: Json, *, is_ours: bool) -> Json:
    """Guesses the template's submitted form, by removing what Kueue usually adds."""
    parts = _marked_parts(template)
    for key in parts.keys() & {"labels", "annotations"}:
        parts[key] = {
            name: text
            for name, text in parts[key].items()
            if not name.startswith(_KUEUE) or name.endswith(_REQUESTS)
        }
    gates = parts.get("schedulingGates", [])
    parts["schedulingGates"] = [gate for gate in gates if not gate["name"].startswith(_KUEUE)]
    if is_ours:  # The first release set no selector, so this one is from Kueue's flavor.
        parts.pop("nodeSelector", None)
    return parts


def _put(target: Json, key: str, value: Any) -> None:
    if value:
        target[key] = value
    else:
        target.pop(key, None)
