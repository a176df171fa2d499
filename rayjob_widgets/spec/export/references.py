"""Writes a job's secrets as references to environment variables, and reads them back."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from rayjob_widgets.secrets import masking
from rayjob_widgets.spec.job_fields import (
    JobFields,
    command_of,
    given_fields,
    job_secrets,
    job_variables,
    secret_marks,
)
from rayjob_widgets.spec.params import Opaque

# In `$${env:NAME}` the first "$" escapes; so does each of a pair before a reference.
REFERENCE = re.compile(r"(?<!\$)(?P<dollars>\$+)\{env:(?P<name>[^{}\s]+)\}")


class Variable(str):
    """The name of an environment variable that stands for a piece of a text."""

    __slots__ = ()


Pieces = list[str | Variable]


def with_references(spec: JobFields, render: Callable[[Pieces], Any]) -> dict[str, Any]:
    """The fields that are set, with each text split at its secrets and given to ``render``."""
    fields = given_fields(spec)
    names = _variable_names(spec, fields)
    longest_first = sorted(names, key=len, reverse=True)
    everywhere = {secret for secret in job_secrets(spec) if len(secret) >= masking.SHORTEST_SECRET}
    known = [re.escape(secret) for secret in longest_first if secret in everywhere]
    in_urls = [rf"(?<=[:/=]){re.escape(secret)}(?=[@&;]|$)" for secret in longest_first]
    splitter = re.compile(f"({'|'.join([*known, *in_urls]) or '(?!)'})")

    def convert(value: Any, key: object = None) -> Any:
        if isinstance(value, Mapping):
            return {name: convert(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        if not isinstance(value, str) or isinstance(value, Opaque):
            return value
        if value and isinstance(key, str) and masking.is_secret(key, value, secret_marks(spec)):
            return render([Variable(_as_name(key))])
        parts = splitter.split(value)
        return render([Variable(names[p]) if n % 2 else p for n, p in enumerate(parts) if p])

    return {name: convert(value) for name, value in fields.items()}


def as_text(pieces: Pieces) -> str:
    text = ""
    for piece in pieces:
        if isinstance(piece, Variable):
            text += "$" * (len(text) - len(text.rstrip("$"))) + f"${{env:{piece}}}"
        else:
            text += REFERENCE.sub(lambda match: match["dollars"] + match[0], piece)
    return text


def resolved(value: Any, look_up: Callable[[str], str]) -> Any:
    """``value`` with each reference in its texts replaced by what ``look_up`` returns for it."""

    def replace(match: re.Match[str]) -> str:
        pairs, is_reference = divmod(len(match["dollars"]), 2)
        return "$" * pairs + look_up(match["name"]) if is_reference else match[0][pairs:]

    if isinstance(value, dict):
        return {key: resolved(item, look_up) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, look_up) for item in value]
    return REFERENCE.sub(replace, value) if isinstance(value, str) else value


def recovered(written: Any, actual: JobFields) -> dict[str, str]:
    """Returns the values of the references in ``written``, as far as ``actual`` shows them."""
    variables = job_variables(actual)
    found = {_as_name(name): value for name, value in variables.items()}
    texts = list(masking.texts_in(given_fields(actual)))
    texts = sorted([*texts, *(word for text in texts for word in text.split())], key=len)
    for template in masking.texts_in(written):
        pieces = resolved(template, lambda name: f"\0{name}\0").split("\0")
        literals, names = pieces[::2], pieces[1::2]
        if names and any(literals):
            pattern = re.compile("(.+?)".join(map(re.escape, literals)), re.DOTALL)
            if match := next(filter(None, map(pattern.fullmatch, texts)), None):
                found |= zip(names, match.groups(), strict=True)
    return {name: value for name, value in found.items() if masking.MASK not in value}


def _variable_names(spec: JobFields, fields: Mapping[str, Any]) -> dict[str, str]:
    """Returns the name of the variable from which to read each secret."""
    variables = job_variables(spec)
    names = {
        value: _as_name(name)
        for name, value in variables.items()
        if value and masking.is_secret(name, value, secret_marks(spec))
    }

    def name(secret: str, wanted: str) -> None:
        taken = {*names.values(), *variables}
        numbered = (f"{wanted}_{number}" for number in range(2, len(taken) + 3))
        names.setdefault(
            secret, next(option for option in (wanted, *numbered) if option not in taken)
        )

    for label, secret in masking.command_secrets(command_of(spec), secret_marks(spec)):
        name(secret, _as_name(label).upper())
    for field, value in fields.items():
        for text in masking.texts_in(value):
            for match in masking.embedded_secrets(text):
                name(match["secret"], "INDEX_PASSWORD" if "index" in field else "URL_PASSWORD")
    return names


def _as_name(key: str) -> str:
    return re.sub(r"\W", "_", key)
