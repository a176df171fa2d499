"""Short notations for a cluster's pod settings, such as ``data:/mnt/data`` for a volume."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.cluster_spec import TAINT_EFFECTS, ClusterSpec

# Arguments of ClusterSpec.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Notation:
    """``write`` gives no items for settings that the notation cannot hold."""

    names: tuple[str, ...]
    read: Callable[[list[str]], Settings]
    write: Callable[[Mapping[str, Any]], list[str]]


def items_in(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,\n]", text)))))


def with_toleration(cluster: ClusterSpec, taint: str) -> ClusterSpec:
    """The same cluster, all of whose pods may go to nodes with that ``key`` or ``key=value``."""
    added = _toleration(taint)

    def extended(tolerations: Any) -> list[Any]:
        return [*(other for other in tolerations if other != added), added]

    groups = [
        {**group, "tolerations": extended(group["tolerations"])}
        if "tolerations" in group
        else group
        for group in cluster.worker_groups
    ]
    return replace(
        cluster,
        tolerations=extended(cluster.tolerations),
        head_tolerations=extended(cluster.head_tolerations),
        worker_groups=groups,
    )


def _read_volumes(items: list[str]) -> Settings:
    names: dict[str, str] = {}
    mounts: dict[str, Settings] = {}
    for item in items:
        if not (parts := re.fullmatch(r"([^:\s]+)\s*:\s*(/[^:]+?)/?(:ro)?", item)):
            raise _miswritten(item, "a claim and a path, such as data:/mnt/data", "volumes")
        claim, path = kube_names.object_name(parts[1], "volumes"), parts[2]
        if path in mounts:
            raise InvalidInputError(f"Two volumes have the path {path}. Change one.", "volumes")
        mounts[path] = {"name": names.setdefault(claim, f"claim-{len(names)}"), "mountPath": path}
        mounts[path] |= {"readOnly": True} if parts[3] else {}
    volumes = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}}
        for claim, name in names.items()
    ]
    return {"volumes": volumes, "volume_mounts": list(mounts.values())}


def _write_volumes(settings: Mapping[str, Any]) -> list[str]:
    claims, items = {}, []
    for volume in settings.get("volumes", ()):
        match volume:
            case {"name": name, "persistentVolumeClaim": {"claimName": claim, **more}} if not more:
                claims[name] = claim
            case _:
                return []
    for mount in settings.get("volume_mounts", ()):
        path = str(mount.get("mountPath"))
        if mount.keys() - {"name", "mountPath", "readOnly"} or re.search("[,:]", path):
            return []
        mode = ":ro" if mount.get("readOnly") else ""
        items.append(f"{claims[mount['name']]}:{path}{mode}")
    return items


def _toleration(item: str) -> dict[str, str]:
    taint, _, effect = (part.strip() for part in item.partition(":"))
    key, has_value, value = (part.strip() for part in taint.partition("="))
    if effect and effect not in TAINT_EFFECTS:
        raise _miswritten(
            item, f"key=value, and after a colon one of {', '.join(TAINT_EFFECTS)}", "tolerations"
        )
    toleration = {"key": kube_names.label_key(key, "tolerations"), "operator": "Exists"}
    if has_value:
        toleration |= {"operator": "Equal", "value": kube_names.label_value(value, "tolerations")}
    return toleration | ({"effect": effect} if effect else {})


def _read_tolerations(items: list[str]) -> Settings:
    return dict.fromkeys(("tolerations", "head_tolerations"), tuple(map(_toleration, items)))


def _write_tolerations(settings: Mapping[str, Any]) -> list[str]:
    tolerations, items = settings.get("tolerations", ()), []
    for toleration in tolerations:
        if not toleration.get("key") or toleration.keys() - {"key", "operator", "value", "effect"}:
            return []
        value = "" if toleration.get("operator") == "Exists" else f"={toleration.get('value', '')}"
        items.append(f"{toleration['key']}{value}:{toleration.get('effect', '')}".removesuffix(":"))
    return items if tolerations == settings.get("head_tolerations") else []


def _read_selector(items: list[str]) -> Settings:
    labels: dict[str, str] = {}
    for item in items:
        key, has_value, value = (part.strip() for part in item.partition("="))
        if not has_value:
            raise _miswritten(item, "a node's label as key=value", "node_selector")
        if labels.setdefault(kube_names.label_key(key, "node_selector"), value) != value:
            raise InvalidInputError(f"A node has one value of {key}. Keep one.", "node_selector")
        kube_names.label_value(value, "node_selector")
    return {"node_selector": labels}


def _write_selector(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.get("node_selector", {}).items()]


def _list_of_names(name: str) -> Notation:
    return Notation(
        (name,),
        lambda items: {name: [kube_names.object_name(item, name) for item in items]},
        lambda settings: list(settings.get(name, ())),
    )


def _miswritten(item: str, form: str, field: str) -> InvalidInputError:
    return InvalidInputError(f"{shorten(item, 60)!r} cannot be read. Write {form}.", field)


NOTATIONS = {
    "volumes": Notation(("volumes", "volume_mounts"), _read_volumes, _write_volumes),
    "tolerations": Notation(
        ("tolerations", "head_tolerations"), _read_tolerations, _write_tolerations
    ),
    "node_selector": Notation(("node_selector",), _read_selector, _write_selector),
    "env_from_secrets": _list_of_names("env_from_secrets"),
    "pull_secrets": _list_of_names("pull_secrets"),
}
