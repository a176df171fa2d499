"""The rows in which a user names a cluster and returns a token."""

from collections.abc import Awaitable, Callable

import ipywidgets

from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client import loop
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.secret_mask import LOOSE_URL_SECRET, SecretMask


class SignInRow(ipywidgets.Box):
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
        self._mask = SecretMask(also=[LOOSE_URL_SECRET])
        self._held_token: str | None = None
        self._inputs = [
            ipywidgets.Text(description=label, placeholder=hint, continuous_update=False)
            for label, hint in inputs.items()
        ]
        for each in self._inputs:
            parts.on_edit(each, self._hide_login)
        self._token = ipywidgets.Password(
            description="Token", placeholder=token_hint, continuous_update=False
        )
        parts.on_edit(self._token, self._take_token)
        self._error = parts.markup("rjw-whole-row rjw-indent")
        button = parts.button(action, self._press, "rjw-submit")
        children = [*self._inputs, self._token, button, self._error]
        super().__init__(children, _dom_classes=["rjw-row", "rjw-new-target"])
        parts.set_visible(self, False)

    def _hide_login(self) -> None:
        for each in self._inputs:
            each.value = self._mask.hide(each.value)

    def _take_token(self) -> None:
        """A password field's text is widget state too, so it is not left there."""
        if self._token.value:
            self._held_token = self._token.value
            self._token.value, self._token.placeholder = "", "received"

    def _press(self) -> None:
        loop.start(self._submit())

    async def _submit(self) -> None:
        try:
            texts = [self._mask.reveal(each.value, "address").strip() for each in self._inputs]
            await self._on_press(*texts, self._held_token)
        except Exception as error:
            self._error.value = parts.error_html(explained(error))
        else:
            self._error.value = ""
            self._held_token, self._token.placeholder = None, self._token_hint
