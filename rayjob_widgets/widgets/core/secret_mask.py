"""Keeps the secrets typed into a field in the kernel, and a mask in their place.

A field's text is widget state, which Jupyter can save in the notebook.
"""

import re
from collections.abc import Callable, Sequence

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.masking import MASK, PARAMETER_SECRET, URL_SECRET
from rayjob_widgets.spec.parsing.typed_text import statements

# For a field of URLs, where a password may hold a "/" by mistake.
LOOSE_URL_SECRET = re.compile(r"(?P<before>://[^\s/:]{0,200}:)\S{1,4000}(?P<host>@[^\s/]*)")
_URL_LOGIN = re.compile(URL_SECRET.pattern + r"(?P<host>@[^\s/\"']*)")
# Wherever it stands, since comments and malformed lines hold secrets too.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,200})(?:["']?\s*[=:]+\s*|(?<=[A-Z]{3})\s+)(?=[^=:\s])"""
)
_JSON_PAIR = re.compile(
    r"""(?P<before>["'](?P<key>[^"'\n]{1,200})["']\s{0,9}:\s{0,9}(?P<quote>["']))"""
    r"""(?P<text>(?:\\.|(?!(?P=quote))[^\\\n]){1,20000})(?P<host>(?P=quote))"""
)


class SecretMask:
    """For a field of variables, ``is_secret`` tells by name and value which to hide.
    ``is_secret_key`` does the same for a field of JSON.

    ``also`` is a pattern whose matches are hidden but for their groups "before" and "host".
    """

    def __init__(
        self,
        *,
        is_secret: Callable[[str, str], bool] | None = None,
        is_secret_key: Callable[[str, str], bool] | None = None,
        also: Sequence[re.Pattern[str]] = (),
    ) -> None:
        self._is_secret = is_secret
        self._is_secret_key = is_secret_key
        self._inline = [
            *also,
            *([_JSON_PAIR] if is_secret_key else []),
            _URL_LOGIN,
            PARAMETER_SECRET,
        ]
        self._originals: dict[str, str] = {}

    def hide(self, text: str) -> str:
        if self._is_secret:
            text = "".join(self._hide_variable(s.original.string) for s in statements(text))
        for pattern in self._inline:
            text = pattern.sub(self._hide_inline, text)
        return text

    def reveal(self, text: str, field: str) -> str:
        # A password returns only to the host, or the option, for which it was typed.
        for pattern in reversed(self._inline):
            text = pattern.sub(lambda match: self._originals.get(match[0], match[0]), text)
        text = "\n".join(self._originals.get(line.strip(), line) for line in text.split("\n"))
        if MASK[0] * 2 in text:
            raise InvalidInputError(
                "A hidden secret was edited, or was not stored. Type it again in full.", field
            )
        return text

    def _hide_inline(self, match: re.Match[str]) -> str:
        key = match.groupdict().get("key")
        if key and self._is_secret_key and not self._is_secret_key(key, match["text"]):
            return match[0]
        before, after = match["before"], match.groupdict().get("host", "")
        mask = MASK
        # Two secrets in like places must not share a mask.
        while self._originals.get(f"{before}{mask}{after}", match[0]) != match[0]:
            mask += MASK[0]
        return self._keep(match[0], f"{before}{mask}{after}")

    def _hide_variable(self, written: str) -> str:
        assert self._is_secret is not None
        text = written.strip()
        for named in _NAMED_VALUE.finditer(text):
            if self._is_secret(named["name"], text[named.end() :].strip("\"', ")):
                shown = text[: named.end("name")].replace("\n", " ")
                return written.replace(text, self._keep(text, f"{shown}={MASK}"))
        if text and self._is_secret("", text):  # A secret without its name.
            return written.replace(text, self._keep(text, MASK))
        return written

    def _keep(self, original: str, masked: str) -> str:
        if MASK[0] * 2 in original:
            return original
        self._originals[masked] = original
        return masked
