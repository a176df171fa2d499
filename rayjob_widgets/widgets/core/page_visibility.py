"""Whether any page that shows a widget is visible."""

import asyncio

from rayjob_widgets.client.tasks.signals import Signal, Wakeup


class PageVisibility:
    """Tracks whether a widget is in a visible page, and assumes so until a view reports."""

    def __init__(self) -> None:
        self.is_present = True
        self.changed = Signal()
        self._visible: set[str] = set()

    def note(self, view: str, is_visible: bool) -> None:
        (self._visible.add if is_visible else self._visible.discard)(view)
        if self.is_present != bool(self._visible):
            self.is_present = bool(self._visible)
            self.changed.notify()

    async def arrival(self) -> None:
        wakeup = Wakeup()
        with self.changed.listening(wakeup.set):
            while not self.is_present:
                await wakeup.wait()

    async def pause(self, seconds: float) -> None:
        """Sleep, and then wait until a page is visible."""
        await asyncio.sleep(seconds)
        await self.arrival()
