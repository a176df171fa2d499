"""Writes a job's secrets as references to environment variables, and reads them back."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec import masking
from rayjob_widgets.spec.job_spec import JobSpec, given_fields, job_secrets, job_variables

# In `$${env:NAME}` the first "$" escapes; so does each of a pair before a reference.
REFERENCE = re.compile(r"(?P<dollars>\$+)\{env:(?P<name>[^{}\s]+)\}")


class Variable(str):
    """The name of an environment variable that stands for a piece of a text."""

    __slots__ = ()


Pieces = list[str | Variable]


def with_references(spec: JobSpec, render: Callable[[Pieces], Any]) -> dict[str, Any]:
    """The fields that are set, with each text split at its secrets and given to ``render``."""
    fields = given_fields(spec)
    names = _variable_names(spec, fields)
    longest_first = sorted(names, key=len, reverse=True)
    everywhere = {each for each in job_secrets(spec) if len(each) >= masking.SHORTEST_SECRET}
    known = [re.escape(each) for each in longest_first if each in everywhere]
    in_urls = [rf"(?<=[:/=]){re.escape(each)}(?=[@&;]|$)" for each in longest_first]
    splitter = re.compile(f"({'|'.join([*known, *in_urls]) or '(?!)'})")

    def convert(value: Any, key: object = None) -> Any:
        if isinstance(value, Mapping):
            return {name: convert(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        if not isinstance(value, str):
            return value
        if value and isinstance(key, str) and masking.is_secret(key, value, spec.secrets):
            return render([Variable(_as_name(key))])
        parts = splitter.split(value)
        return render([Variable(names[p]) if n % 2 else p for n, p in enumerate(parts) if p])

    return {name: convert(value) for name, value in fields.items()}


def as_text(pieces: Pieces) -> str:
    text = ""
    for piece in pieces:
        if isinstance(piece, Variable):
            text = re.sub(r"\$+\Z", lambda dollars: dollars[0] * 2, text) + f"${{env:{piece}}}"
        else:
            text += REFERENCE.sub(lambda match: match["dollars"] + match[0], piece)
    return text


def resolved(value: Any, source: object) -> Any:
    """``value`` with each reference in its texts replaced from the environment."""

    def replace(match: re.Match[str]) -> str:
        pairs, is_reference = divmod(len(match["dollars"]), 2)
        if not is_reference:
            return match[0][pairs:]
        if match["name"] not in os.environ:
            raise InvalidInputError(
                f"{source} takes a secret from the environment variable {match['name']}, "
                "which is not set. Set it, and load the file again."
            )
        return "$" * pairs + os.environ[match["name"]]

    if isinstance(value, dict):
        return {key: resolved(item, source) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, source) for item in value]
    return REFERENCE.sub(replace, value) if isinstance(value, str) else value


def _variable_names(spec: JobSpec, fields: Mapping[str, Any]) -> dict[str, str]:
    """For each secret, the variable from which to read it."""
    variables = job_variables(spec)
    names = {
        value: _as_name(name)
        for name, value in variables.items()
        if value and masking.is_secret(name, value, spec.secrets)
    }

    def name(secret: str, wanted: str) -> None:
        taken = {*names.values(), *variables}
        numbered = (f"{wanted}_{number}" for number in range(2, len(taken) + 3))
        names.setdefault(secret, next(each for each in (wanted, *numbered) if each not in taken))

    for label, secret in masking.command_secrets(spec.entrypoint):
        name(secret, _as_name(label).upper())
    for field, value in fields.items():
        for text in masking.texts_in(value):
            for match in masking.embedded_secrets(text):
                name(match["secret"], "INDEX_PASSWORD" if "index" in field else "URL_PASSWORD")
    return names


def _as_name(key: str) -> str:
    return re.sub(r"\W", "_", key)
