"""Shows the form's job as code, and loads a job into the form."""

import asyncio
from collections.abc import Callable
from html import escape
from pathlib import Path

from rayjob_widgets.client.async_client import offline_manifest
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.new_files import create_file
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.export.job_file import dump_yaml
from rayjob_widgets.spec.export.python_code import to_script
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.form.section import Section

_PYTHON, _JOB_FILE, _MANIFEST = "Python", "Job file", "RayJob manifest"
_FILE_NAMES = {
    _PYTHON: ("submit_job", ".py"),
    _JOB_FILE: ("job", ".yaml"),
    _MANIFEST: ("rayjob", ".yaml"),
}


class CodeSection(Section):
    def __init__(
        self, on_change: Callable[[], None], load: Callable[[str], None], save: Callable[[], None]
    ) -> None:
        self._kind = parts.Dropdown(description="Show as", options=[_PYTHON, _JOB_FILE, _MANIFEST])
        self._code = parts.markup("rjw-whole-row rjw-indent")
        self._shown: tuple[str, str] | None = None
        self._saved = parts.markup("rjw-muted")
        # The browser does the copying, in clicks.js.
        copy = parts.Button(description="Copy", _dom_classes=["rjw-copy"])
        self._tools = parts.box("rjw-row", copy, parts.button("Save", save), self._saved)
        source = parts.Text(
            description="Load from",
            placeholder="a YAML or JSON file, or a job's id",
            continuous_update=False,
        )
        button = parts.button("Load", lambda: load(source.value.strip()), "rjw-submit")
        super().__init__(
            "Code",
            "Load takes a job file, a runtime_env.yaml or a RayJob. "
            "Secrets are written as references to environment variables.",
            parts.box("rjw-row rjw-load", source, button),
            parts.box("rjw-row rjw-whole-row", parts.box("rjw-field", self._kind), self._tools),
            self._code,
        )
        parts.on_edit(self._kind, on_change)

    async def show(
        self,
        spec: JobSpec,
        trials: Trials | None,
        client: JobClient | None,
        placement: Placement | None,
    ) -> None:
        try:
            text = await self._text(spec, trials, client, placement)
        except RayJobError as error:
            self.show_error(error)
        else:
            if self._shown != (self._kind.value, text):
                self._shown, self._saved.value = (self._kind.value, text), ""
            set_visible(self._tools, True)
            self._code.value = (
                f'<pre class="rjw-code" tabindex="0" role="region" aria-label="{self._kind.value}">'
                f"{escape(text)}</pre>"
            )

    def show_error(self, error: Exception) -> None:
        self._shown = None
        set_visible(self._tools, False)
        self._code.value = f'<div class="rjw-muted">Nothing to show yet. {escape(str(error))}</div>'

    @property
    def text(self) -> str | None:
        return self._shown[1] if self._shown else None

    def save(self) -> None:
        if self._shown is None:
            return
        kind, text = self._shown
        try:
            path, file = create_file(*_FILE_NAMES[kind])
            with file:
                file.write(text.encode(errors="backslashreplace"))
        except OSError as error:
            self._saved.value = parts.error_html(f"It could not be saved: {error.strerror}.")
        else:
            self._saved.value = escape(f"Saved to {path}.")

    async def _text(
        self,
        spec: JobSpec,
        trials: Trials | None,
        client: JobClient | None,
        placement: Placement | None,
    ) -> str:
        if self._kind.value == _PYTHON:
            if client is None:
                raise InvalidInputError("Connect to a cluster first.")
            return to_script(spec, async_client(client).code(), placement, trials)
        if trials:
            raise InvalidInputError(
                "This holds one job. Show the sweep as Python, or give each parameter one value."
            )
        if self._kind.value == _JOB_FILE:
            return spec.to_yaml()
        base = await asyncio.to_thread(Path.cwd)
        if client and placement:
            return dump_yaml(await async_client(client).manifest(spec, base, placement))
        return dump_yaml(await offline_manifest(spec, base))
