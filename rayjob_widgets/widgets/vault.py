"""Keeps the secrets typed into a field in the kernel, and a mask in their place.

A field's text is widget state, which Jupyter can save in the notebook.
"""

import re

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.masking import MASK, URL_SECRET, is_secret_name
from rayjob_widgets.spec.typed_text import statements

_URL_LOGIN = re.compile(URL_SECRET.pattern + r"(?P<host>@[^\s/\"']*)")
_STATEMENT = re.compile(r"(?:export\s+)?(?P<name>[\w.-]+)[=:\s]+[^=:\s]")


class Vault:
    def __init__(self, *, holds_variables: bool) -> None:
        self._holds_variables = holds_variables
        self._originals: dict[str, str] = {}

    def hide(self, text: str) -> str:
        if self._holds_variables:
            text = "".join(self._hide_variable(s.original.string) for s in statements(text))
        return _URL_LOGIN.sub(
            lambda url: self._keep(url[0], f"{url['before']}{MASK}{url['host']}"), text
        )

    def reveal(self, text: str, field: str) -> str:
        # A password returns only to the host for which it was typed.
        text = _URL_LOGIN.sub(lambda url: self._originals.get(url[0], url[0]), text)
        text = "\n".join(self._originals.get(line.strip(), line) for line in text.split("\n"))
        if MASK[0] * 2 in text:
            raise InvalidInputError("A hidden secret was edited. Type it again in full.", field)
        return text

    def _hide_variable(self, written: str) -> str:
        text = written.strip()
        statement = _STATEMENT.match(text)
        if statement and is_secret_name(statement["name"]):
            return written.replace(text, self._keep(text, f"{statement['name']}={MASK}"))
        return written

    def _keep(self, original: str, masked: str) -> str:
        if MASK[0] * 2 in original:
            return original
        self._originals[masked] = original
        return masked
