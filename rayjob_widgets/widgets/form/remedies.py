"""The form's offers to mend a job in one step: a folder that is too large, or a missing volume."""

import os
from collections.abc import Mapping, Sequence

from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.parsing.typed_text import format_inputs
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible
from rayjob_widgets.widgets.form.field import Field

_PROMPT = "Keep the checkpoints on a volume…"


class InputsOffer(Box):
    """Makes inputs of the large files in the job's folder."""

    def __init__(self, folder: Field, inputs: Field) -> None:
        self._folder, self._inputs = folder, inputs
        self._button = parts.button("", self._accept)
        super().__init__([self._button], _dom_classes=["rjw-row", "rjw-indent"])
        self.offer(())

    def offer(self, names: Sequence[str]) -> None:
        self._names = names
        what = "inputs" if len(names) > 1 else "an input"
        self._button.description = f"Send {shorten(', '.join(names), 60)} as {what}"
        set_visible(self, bool(names))

    def _accept(self) -> None:
        folder = self._folder.text.strip()
        paths = {name: os.path.normpath(f"{folder}/{name}") for name in self._names}
        self._inputs.text = f"{self._inputs.text.strip()}\n{format_inputs(paths)}".strip()
        self._folder.show_error(None)
        self.offer(())


class VolumeOffer(parts.Dropdown):
    """Mounts one of the project's claims on a new cluster, and makes it the job's volume."""

    def __init__(self, volumes: Field, output_volume: Field) -> None:
        super().__init__(description="Volume", options=[_PROMPT], _dom_classes=["rjw-volume-offer"])
        self._volumes, self._output_volume = volumes, output_volume
        self._claims: Mapping[str, str] = {}
        parts.on_edit(self, self._accept)
        set_visible(self, False)

    def offer(self, claims: Mapping[str, str]) -> None:
        """``claims`` has each one's text for Volumes, by its label."""
        if claims != self._claims:
            self._claims, self.options = claims, [_PROMPT, *claims]
            self.index = 0
            set_visible(self, bool(claims))

    def _accept(self) -> None:
        if mount := self._claims.get(self.value):
            claim, mounts = mount.partition(":")[0], self._volumes.text.replace(",", " ").split()
            mount = next((known for known in mounts if known.startswith(f"{claim}:")), mount)
            self._volumes.text = ", ".join(dict.fromkeys([*mounts, mount]))
            self._output_volume.text = mount.split(":")[1]
            self.index = 0
