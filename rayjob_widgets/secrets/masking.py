"""Keeps secrets out of everything that we show or store."""

import html
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from rayjob_widgets.secrets.detection import MASK as MASK
from rayjob_widgets.secrets.detection import (
    NO_MARKS,
    SHORTEST_SECRET,
    Marks,
    find_by_name,
    find_in_urls,
    is_secret,
    named_secrets,
)
from rayjob_widgets.secrets.known import known_secrets

EXPOSURE = (
    "Ray shows a job's variables, secrets included, to anyone who can reach its dashboard. "
    "On a shared cluster, prefer a Kubernetes Secret or a short-lived token."
)

Span = tuple[int, int]

# These are also found around any other escape, as in the repr of JSON.
_QUOTINGS: list[Callable[[str], str]] = [
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # Beside a double quote, a single one is escaped.
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.replace("'", "'\"'\"'"),
]
_ESCAPES: list[Callable[[str], str]] = [
    *_QUOTINGS,
    lambda text: repr(text.encode(errors="replace"))[2:-1],
    lambda text: quote(text, errors="replace"),
    lambda text: quote(text, safe="", errors="replace"),
    lambda text: quote_plus(text, errors="replace"),
    lambda text: text.replace("'", r"'\''"),
    lambda text: text.replace("'", "''"),  # YAML
    lambda text: re.sub(r"([^\w@%+=:./-])", r"\\\1", text),  # The shell's, with no quotes
    html.escape,
]


def written_forms(secrets: Iterable[str]) -> list[str]:
    """The texts that give ``secrets`` away: each as it is, escaped, and by lines. Longest first."""
    forms = dict.fromkeys(form for secret in secrets for form in _forms(secret))
    return sorted(forms, key=len, reverse=True)


@lru_cache(maxsize=4096)
def _forms(secret: str) -> tuple[str, ...]:
    if len(secret.strip()) < SHORTEST_SECRET:
        return ()
    once = {secret, *(escape(secret) for escape in _ESCAPES)}
    twice = {quoting(form) for form in once for quoting in _QUOTINGS}
    lines = {line.strip() for line in secret.splitlines()}
    return tuple(sorted(form for form in once | twice | lines if len(form) >= SHORTEST_SECRET))


def secret_spans(text: str, secrets: Collection[str]) -> list[Span]:
    """Where ``text`` has any of ``secrets``, or a credential in a URL. In order, and apart."""
    spans = [(found.start, found.end) for found in find_in_urls(text)]
    if short := {secret for secret in secrets if 0 < len(secret.strip()) < SHORTEST_SECRET}:
        spans += [(f.start, f.end) for f in find_by_name(text) if short.intersection(f.values)]
    cuts = [match.start() for match in re.finditer("…", text)]
    for form in written_forms(secrets):
        start = text.find(form)
        while start >= 0:
            spans.append((start, start + len(form)))
            start = text.find(form, start + len(form))
        for cut in cuts:
            spans += _cut_short(text, cut, form)
    return merged(spans)


def _cut_short(text: str, cut: int, form: str) -> Iterator[Span]:
    """What is left of ``form`` on either side of an ellipsis."""
    start = text.find(form[:SHORTEST_SECRET], max(0, cut - len(form)), cut)
    while start >= 0:
        if form.startswith(text[start:cut]):
            yield start, cut
            break
        start = text.find(form[:SHORTEST_SECRET], start + 1, cut)
    start = text.find(form[-SHORTEST_SECRET:], cut + 1, cut + 1 + len(form))
    while start >= 0:
        if form.endswith(text[cut + 1 : start + SHORTEST_SECRET]):
            yield cut + 1, start + SHORTEST_SECRET
        start = text.find(form[-SHORTEST_SECRET:], start + 1, cut + 1 + len(form))


def merged(spans: Iterable[Span], *, joins: bool = False) -> list[Span]:
    """Spans that overlap become one. With ``joins``, so do those that only touch."""
    apart: list[Span] = []
    for start, end in sorted(spans):
        if apart and (start < apart[-1][1] or (joins and start == apart[-1][1])):
            apart[-1] = apart[-1][0], max(end, apart[-1][1])
        else:
            apart.append((start, end))
    return apart


def mask_text(text: str, secrets: Iterable[str] | None = None) -> str:
    """Hide ``secrets``, and credentials in URLs. By default, the secrets that ``text`` names."""
    pieces, shown_from = [], 0
    for start, end in secret_spans(text, _own_secrets(text) if secrets is None else [*secrets]):
        pieces.append(text[shown_from:start])
        shown_from = end
    return MASK.join([*pieces, text[shown_from:]])


def mask_any_secret(text: str) -> str:
    """For text that may be about any job or cluster."""
    return mask_text(text, [*known_secrets(), *_own_secrets(text)])


def mask_data(data: Any, secrets: Collection[str] | None = None, marks: Marks = NO_MARKS) -> Any:
    """Copy JSON-like ``data``, with its texts masked, and the values of secret keys."""
    if secrets is None:
        secrets = _own_secrets(data)
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, Mapping):
        return {
            key: MASK if is_secret(str(key), value, marks) else mask_data(value, secrets, marks)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask_data(item, secrets, marks) for item in data]
    return data


def has_mask(data: Any) -> bool:
    return any(MASK in text for text in texts_in(data))


def texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from texts_in(item)


def _own_secrets(data: Any) -> list[str]:
    return [secret for _, secret in named_secrets(data)]
