"""Writes a job's secrets as references to environment variables, and reads them back."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.secrets.detection import Marks, is_secret, named_secrets
from rayjob_widgets.secrets.masking import MASK, secret_spans, texts_in
from rayjob_widgets.spec.job_fields import (
    JobFields,
    field_marks,
    given_fields,
    job_secrets,
    job_variables,
    param_secrets,
    secret_marks,
    secret_places,
)
from rayjob_widgets.spec.params import Opaque

# In `$${env:NAME}` the first "$" escapes; so does each of a pair before a reference.
REFERENCE = re.compile(r"(?<!\$)(?P<dollars>\$+)\{env:(?P<name>[^{}\s]+)\}")
# Before a reference's name: the variable in which a job has the secret of a parameter.
_PARAM_PREFIX = "RAYJOB_SECRET_"
_LONGEST_CARRIED_SECRET = 10_000


class Variable(str):
    """The name of an environment variable that stands for a piece of a text."""

    __slots__ = ()


Pieces = list[str | Variable]


def with_references(spec: JobFields, render: Callable[[Pieces], Any]) -> dict[str, Any]:
    """The fields that are set, with each text split at its secrets and given to ``render``."""
    return _converted(spec, _Names(spec), render)


def for_people(spec: JobFields, render: Callable[[Pieces], Any]) -> dict[str, Any]:
    """As ``with_references``, with a size in its unit."""
    fields = with_references(spec, render)
    return fields | ({"memory": format_quantity(fields["memory"])} if spec.memory else {})


def param_variables(spec: JobFields) -> dict[str, str]:
    """Returns variables that hold the secrets among a job's parameters.

    A cluster knows nothing of parameters. From these, any kernel learns what to mask in the job's
    output, and what the references in its record stood for.
    """
    if not (secrets := param_secrets(spec)):
        return {}
    _converted(spec, names := _Names(spec), list)
    return {
        _PARAM_PREFIX + names.of(secret): secret
        for secret in secrets
        if len(secret) <= _LONGEST_CARRIED_SECRET and "\0" not in secret
    }


class _Names:
    """Gives each secret the name of a variable from which to read it."""

    def __init__(self, spec: JobFields) -> None:
        variables, marks = job_variables(spec), secret_marks(spec)
        # Every shell sets PWD, and a secret of --pwd must not be read from that.
        self._taken = {"PWD", *map(_as_name, variables)}
        self._given = {
            value: _as_name(name)
            for name, value in variables.items()
            if value and is_secret(name, value, marks)
        }
        self._wanted: dict[str, str] = {}
        for param, place in secret_places(spec).items():
            self._wanted.setdefault(str(spec.params[param]), place.upper())
        for field, value in given_fields(spec).items():
            for name, secret in named_secrets(value, marks):
                self._wanted.setdefault(secret, "INDEX_PASSWORD" if "index" in field else name)

    def of(self, secret: str, otherwise: str = "SECRET") -> Variable:
        if secret not in self._given:
            wanted = _as_name(self._wanted.get(secret, otherwise))
            numbered = (f"{wanted}_{number}" for number in itertools.count(2))
            name = next(n for n in itertools.chain([wanted], numbered) if n not in self._taken)
            self._given[secret] = name
            self._taken.add(name)
        return Variable(self._given[secret])


def _converted(spec: JobFields, names: _Names, render: Callable[[Pieces], Any]) -> dict[str, Any]:
    secrets, variables = job_secrets(spec), job_variables(spec)

    def convert(value: Any, marks: Marks, field: str, key: str = "") -> Any:
        is_hidden = bool(key) and is_secret(key, value, marks)
        if isinstance(value, Mapping):
            return {
                name: convert(item, marks, field, key if is_hidden else str(name))
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [convert(item, marks, field, key) for item in value]
        if isinstance(value, Opaque) or not isinstance(value, str | int):
            return value
        if is_hidden and (text := str(value)):
            is_variable = variables.get(key) == text
            return render([Variable(_as_name(key)) if is_variable else names.of(text, key)])
        if not isinstance(value, str):
            return value
        pieces: Pieces = []
        shown_from, otherwise = 0, "INDEX_PASSWORD" if "index" in field else "URL_PASSWORD"
        for start, end in secret_spans(value, secrets):
            name = names.of(value[start:end], otherwise if value[end:][:1] == "@" else "SECRET")
            pieces += [value[shown_from:start], name]
            shown_from = end
        return render([piece for piece in [*pieces, value[shown_from:]] if piece])

    return {
        field: convert(value, field_marks(spec, field), field)
        for field, value in given_fields(spec).items()
    }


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
    found |= {name.removeprefix(_PARAM_PREFIX): value for name, value in variables.items()}
    found |= _whole_values(written, given_fields(actual))
    texts = list(texts_in(given_fields(actual)))
    texts = sorted([*texts, *(word for text in texts for word in text.split())], key=len)
    for template in texts_in(written):
        pieces = resolved(template, lambda name: f"\0{name}\0").split("\0")
        literals, names = pieces[::2], pieces[1::2]
        if names and any(literals):
            pattern = re.compile("(.+?)".join(map(re.escape, literals)), re.DOTALL)
            if match := next(filter(None, map(pattern.fullmatch, texts)), None):
                found |= zip(names, match.groups(), strict=True)
    return {name: value for name, value in found.items() if MASK not in value}


def _whole_values(written: Any, actual: Any) -> Iterator[tuple[str, str]]:
    """Yields each reference that is all of a key's value, with what ``actual`` has there."""
    if isinstance(written, Mapping) and isinstance(actual, Mapping):
        for key in written.keys() & actual.keys():
            yield from _whole_values(written[key], actual[key])
    elif isinstance(written, str) and isinstance(actual, str):
        match = REFERENCE.fullmatch(written)
        if match and match["dollars"] == "$":
            yield match["name"], actual


def _as_name(key: str) -> str:
    return re.sub(r"\W", "_", key)
