"""Kubernetes's rules for names. Each function gives back a name that passes."""

import re

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError

_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(?:/|$)){_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"


def rayjob(name: object, field: str) -> str:
    advice = (
        "KubeRay runs only those of at most 47 lower-case letters, digits and '-', "
        "that start with a letter and do not end in '-'"
    )
    return _checked(name, r"[a-z](?:[-a-z0-9]{0,45}[a-z0-9])?", field, "a RayJob's name", advice)


def object_name(name: object, field: str) -> str:
    advice = "Use lower-case letters, digits, '-' and '.'"
    return _checked(name, _DOMAIN, field, "a Kubernetes name", advice)


def volume(name: object, field: str) -> str:
    return _dns_label(name, field, "a volume's name")


def group(name: object, field: str) -> str:
    return _dns_label(name, field, "a worker group's name")


def resource(name: object, field: str) -> str:
    advice = "Write one such as nvidia.com/gpu"
    return _checked(name, f"{_DOMAIN}/{_WORD}", field, "a Kubernetes resource", advice)


def label_key(name: object, field: str) -> str:
    advice = "Write one such as team or example.com/team"
    return _checked(name, f"(?:{_DOMAIN}/)?{_WORD}", field, "a key", advice)


def label_value(name: object, field: str) -> str:
    advice = "Use text of at most 63 letters, digits, '-', '_' and '.'"
    return _checked(name, f"(?:{_WORD})?", field, "a label's value", advice)


def variable(name: object, field: str) -> str:
    advice = "Use letters, digits and '_'"
    return _checked(name, r"[-A-Za-z_.][-\w.]{0,200}", field, "a variable's name", advice)


def _dns_label(name: object, field: str, kind: str) -> str:
    return _checked(name, _LABEL, field, kind, "Use at most 63 lower-case letters, digits and '-'")


def _checked(name: object, pattern: str, field: str, kind: str, advice: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(pattern, name, re.ASCII):
        raise InvalidInputError(f"{shorten(repr(name), 70)} cannot be {kind}. {advice}.", field)
    return name
