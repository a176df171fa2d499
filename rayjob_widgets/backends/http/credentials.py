"""The headers that say who we are, and the choice of which token to send."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

from rayjob_widgets.model.errors import InvalidInputError, UnauthorizedError
from rayjob_widgets.secrets.known import remember_secrets

Token = str | Callable[[], str]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Credentials:
    def __init__(
        self,
        *,
        token: Token | None = None,
        headers: Mapping[str, object] | None = None,
        cookies: Mapping[str, object] | None = None,
        login: tuple[str, str] | None = None,
        proxy_token: tuple[str | None, Callable[[], str | None]] | None = None,
    ) -> None:
        """``proxy_token`` is for an auth proxy: its value, and a way to get a fresh one."""
        self._fixed = {name.lower(): str(value).strip() for name, value in (headers or {}).items()}
        self._password = login[1] if login else ""
        if login:
            encoded = base64.b64encode(":".join(login).encode()).decode()
            self._fixed.setdefault("authorization", f"Basic {encoded}")
        if cookies:
            pairs = [f"{name}={value}" for name, value in cookies.items()]
            self._fixed["cookie"] = "; ".join(filter(None, [self._fixed.get("cookie"), *pairs]))
        for name, value in self._fixed.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
                raise InvalidInputError(
                    "A header or cookie has a malformed name, or a line break in its value. "
                    "Give each one as a name and one line of text.",
                    "headers",
                )
        self._source = token
        self._token = resolve_token(token)
        self._renew_proxy_token = proxy_token and proxy_token[1]
        self._use_proxy_token(proxy_token and proxy_token[0])
        self.identity = identity_of(token, self._fixed)

    @property
    def are_given(self) -> bool:
        return bool(self._token or self._fixed.keys() & {"authorization", "cookie"})

    @property
    def secrets(self) -> list[str]:
        cookies = [pair.partition("=")[2] for pair in self._fixed.get("cookie", "").split(";")]
        headers = [value.split(" ")[-1] for value in self._fixed.values()]
        return [self._token or "", self._password, *headers, *cookies]

    def headers(self, *, with_token: bool = True) -> dict[str, str]:
        remember_secrets(self.secrets)
        if not (with_token and self._token):
            return dict(self._fixed)
        # When a proxy's credentials take the usual header, Ray reads its own from the other.
        is_taken = self._renew_proxy_token or "authorization" in self._fixed
        name = "x-ray-authorization" if is_taken else "authorization"
        return {name: f"Bearer {self._token}", **self._fixed}

    def reconsider(self, ray_mode: str | None) -> None:
        """Choose the token anew after a refusal, given what Ray says that it wants.

        Ray refuses any token when it wants none. The token in the environment is for Ray
        alone, so a server that has not asked for it never sees it.
        """
        if self._renew_proxy_token:
            self._use_proxy_token(self._renew_proxy_token())
        if ray_mode == "disabled":
            self._token = None
        else:
            self._token = resolve_token(self._source) or (_ray_token() if ray_mode else None)

    def sign_in(self, token: str) -> None:
        self._source = self._token = resolve_token(token)

    def _use_proxy_token(self, token: str | None) -> None:
        if token:
            self._fixed["authorization"] = f"Bearer {token}"


def identity_of(token: Token | None, *others: object) -> Hashable:
    """Equal for equal credentials, and safe to print."""
    given = repr([None if callable(token) else token, *others])
    return id(token) if callable(token) else None, hashlib.sha256(given.encode()).hexdigest()


def resolve_token(source: Token | None) -> str | None:
    try:
        token = source() if callable(source) else source
    except Exception as error:
        raise UnauthorizedError(
            f"The function given as token raised {type(error).__name__}. "
            "Call it yourself to see why."
        ) from None
    return _clean(token)


def _ray_token() -> str | None:
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return _clean(token)
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    try:
        return _clean(Path(named or Path.home() / ".ray/auth_token").read_text("utf-8-sig"))
    except (OSError, UnicodeError):
        if named:
            raise UnauthorizedError(
                f"RAY_AUTH_TOKEN_PATH names {named}, which cannot be read as text. "
                "Set it to the file that holds the token."
            ) from None
        return None


def _clean(token: object) -> str | None:
    if token is None:
        return None
    text = token.strip().removeprefix("Bearer ").strip() if isinstance(token, str) else " "
    if not re.fullmatch(r"[!-~]*", text):
        raise InvalidInputError(
            "A token is one word of text, with no spaces or line breaks. Copy it again.", "token"
        )
    return text or None
