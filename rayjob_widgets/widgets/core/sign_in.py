"""The rows in which a user names a cluster and gives a token."""

from collections.abc import Awaitable, Callable, Hashable
from html import escape
from typing import Protocol

from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client import loop
from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible
from rayjob_widgets.widgets.core.secret_mask import SecretMask


class SignInRow(Box):
    """``inputs`` maps labels to placeholders. ``on_press`` gets their texts, then the token."""

    def __init__(
        self,
        inputs: dict[str, str],
        token_hint: str,
        action: str,
        on_press: Callable[..., Awaitable[None]],
    ) -> None:
        self._token_hint = token_hint
        self._on_press = on_press
        self._mask = SecretMask(has_urls=True)
        self._held_token: str | None = None
        self._inputs = [
            parts.Text(description=label, placeholder=hint, continuous_update=False)
            for label, hint in inputs.items()
        ]
        for field in self._inputs:
            parts.on_edit(field, self._on_edit)
        self._token = parts.Password(
            description="Token", placeholder=token_hint, continuous_update=False
        )
        parts.on_edit(self._token, self._take_token)
        self._error = parts.markup("rjw-whole-row rjw-indent")
        self._hint = parts.markup("rjw-muted rjw-whole-row rjw-indent")
        button = parts.button(action, self._press, "rjw-submit")
        children = [*self._inputs, self._token, button, self._error, self._hint]
        super().__init__(children, _dom_classes=["rjw-row", "rjw-new-target"])
        set_visible(self, False)

    def try_with(self, *texts: str) -> None:
        for field, text in zip(self._inputs, texts, strict=True):
            field.value = text
        self._forget_token()
        self._press()

    def _on_edit(self) -> None:
        self._error.value = ""
        for field in self._inputs:
            field.value = self._mask.hide(field.value)

    def _take_token(self) -> None:
        """A password field's text is widget state too, so it is not left there."""
        if self._token.value:
            self._held_token, self._error.value = self._token.value, ""
            self._token.value, self._token.placeholder = "", "received"

    def _forget_token(self) -> None:
        self._held_token, self._token.placeholder = None, self._token_hint

    def _press(self) -> None:
        self._error.value = parts.progress_html("Connecting…")
        loop.start(self._submit())

    async def _submit(self) -> None:
        try:
            texts = [self._mask.reveal(field.value, "address").strip() for field in self._inputs]
            await self._on_press(*texts, self._held_token)
        except Exception as error:
            self._error.value = parts.error_html(explained(error))
        else:
            self._error.value = ""
        # Or it would go to whichever address is typed next.
        self._forget_token()


class Refused(Protocol):
    """A client or a job."""

    @property
    def address(self) -> str | None: ...

    async def sign_in(self, token: str) -> None: ...


class TokenRow(SignInRow):
    """It shows for as long as any part of a widget wants a token."""

    def __init__(self) -> None:
        super().__init__({}, "from oc whoami -t", "Sign in", self._sign_in)
        self.signed_in = Signal()
        self._wants: dict[Hashable, Refused] = {}

    def want(self, part: Hashable, refused: Refused | None) -> None:
        """None withdraws what ``part`` wanted."""
        if refused:
            self._wants[part] = refused
        else:
            self._wants.pop(part, None)
        self._render()

    def withdraw_all(self) -> None:
        self._wants.clear()
        self._render()

    @property
    def _first(self) -> Refused | None:
        return next(iter(self._wants.values()), None)

    def _render(self) -> None:
        set_visible(self, self._first is not None)
        if self._first:
            self._hint.value = (
                f"For {escape(self._first.address or '')}: your OpenShift token, or Ray's own. "
                "It is not stored."
            )

    async def _sign_in(self, token: str | None) -> None:
        if not token:
            raise InvalidInputError("Paste a token, such as the one that `oc whoami -t` prints.")
        if refused := self._first:
            await refused.sign_in(token)
        self.withdraw_all()
        self.signed_in.notify()
