"""What has come back from a job: its value, its files, and the versions that it had."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from html import escape
from pathlib import Path

import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.results.results import Envelope, OutputFile, Report, Results
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.model.errors import FilesInTheWayError, LogGoneError, RayJobError
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobPart
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.results import file_preview

_LISTED_FILES, _VISIBLE_FILES, _SAVED_FILES = 1000, 8, 20
_REDRAW_SECONDS, _RETRY_SECONDS = 0.2, 10


class FilesView(JobPart):
    """A job's value and files. ``on_label`` gets what a tab for them should say, or None."""

    def __init__(self, on_label: Callable[[str | None], None]) -> None:
        super().__init__("rjw-files")
        self._on_label = on_label
        self._results: Results | None = None
        self._files: list[OutputFile] = []
        self._downloading: Future[None] | None = None
        self._last_wanted: list[OutputFile] = []
        self._value, self._notes = parts.markup("rjw-value"), parts.markup()
        self._summary = parts.markup("rjw-grow")
        # Its owner places this among the job's details.
        self.versions = parts.markup("rjw-muted")
        self._list = parts.Select(description="Files", _dom_classes=["rjw-file-list"])
        self._preview = parts.markup("rjw-preview")
        self._folder = parts.Text(description="Save to")
        self._all = parts.button("Download all", lambda: self._download(self._files))
        self._one = parts.button("Download selected", lambda: self._download(self._selected()))
        self._overwrite = parts.button(
            "Overwrite", lambda: self._download(self._last_wanted, overwrite=True), "mod-danger"
        )
        self._cancel_button = parts.button("Cancel", self._cancel_download)
        self._progress = parts.markup("rjw-muted")
        self._browser = parts.box(
            "rjw-file-browser",
            parts.box("rjw-row", self._summary, self._folder, self._one, self._all),
            parts.box("rjw-row rjw-file-panes", self._list, self._preview),
        )
        messages = [self._progress, self._cancel_button, self._feedback, self._overwrite]
        self.children = [
            self._value,
            self._browser,
            parts.box("rjw-row", *messages),
            self._notes,
        ]
        parts.on_edit(self._list, lambda: self._run("preview", self._show_preview))
        set_visible(self._browser, False)

    @traitlets.observe("job")
    @parts.on_loop
    def _follow_job(self, _change: object) -> None:
        self._cancel("files")
        self._last_wanted = []
        self._results, self._files, self._downloading, self._list.options = None, [], None, []
        for text in (self._value, self._notes, self.versions, self._progress, self._feedback):
            text.value = ""
        self._on_label(None)
        for part in (self._browser, self._cancel_button, self._overwrite):
            set_visible(part, False)
        if self.job and not async_job(self.job).is_deleted:
            self._folder.value = self.job.id
            self._run("files", partial(self._follow, async_job(self.job)))

    async def _follow(self, job: AsyncJob) -> None:
        wakeup, results = Wakeup(), job.results.open()
        with job.listening(wakeup.set), results.changed.listening(wakeup.set):
            while not job.is_deleted:
                is_due = (
                    self._results is None and job.status.phase.is_final and job.results.may_exist
                )
                if is_due:
                    await self._load(job, results)
                if self._results:
                    self._show_state(results)
                await asyncio.sleep(_REDRAW_SECONDS)
                await wakeup.wait(_RETRY_SECONDS if is_due and not self._results else None)
        self._follow_job(None)

    async def _load(self, job: AsyncJob, results: Results) -> None:
        try:
            report, envelope = await results.report(), await results.envelope()
        except RayJobError as error:
            if await job.results.are_expected():
                cause = "" if isinstance(error, LogGoneError) else "Outputs cannot be listed yet. "
                self._notes.value = parts.warning_html(f"{cause}{error}")
                self._on_label("Files ⚠")
            return
        self._results, self._files = results, [file for file in report.files if file.is_users]
        self._value.value = _value_html(envelope)
        self._notes.value = "".join(map(parts.warning_html, report.notes))
        self.versions.value = _versions_html(report)
        listed = self._files[:_LISTED_FILES]
        self._list.options = [f"{file.name} ({format_size(file.size)})" for file in listed]
        self._list.rows = max(2, min(len(listed), _VISIBLE_FILES))
        images = (n for n, file in enumerate(listed) if file_preview.is_image(file.name))
        self._list.index = next(images, 0) if listed else None
        set_visible(self._one, len(listed) > 1)
        set_visible(self._browser, bool(listed))
        self._on_label(self._label())

    def _label(self) -> str | None:
        names = ["Result"] if self._value.value else []
        if self._files or (self._notes.value and not names):
            names.append(f"Files {len(self._files):,}")
        return " · ".join(names) + (" ⚠" if self._notes.value else "") or None

    def _picture(self) -> str:
        names = [f"{file.name} ({format_size(file.size)})" for file in self._files[:_SAVED_FILES]]
        if more := len(self._files) - len(names):
            names.append(f"and {more:,} more")
        files = f"<div><strong>Outputs</strong> {escape(', '.join(names))}</div>" if names else ""
        return f"{self._value.value}{files}{self._notes.value}"

    def _show_state(self, results: Results) -> None:
        files, transfer = self._files, results.transfer
        self._progress.value = (
            f'<progress value="{transfer.done}" max="{transfer.total}" aria-label="Transfer">'
            f"</progress> {transfer}"
            if transfer
            else ""
        )
        if transfer and self._summary.value:
            return
        remote = sum(not results.is_saved(file) for file in files)
        facts = [
            format_size(sum(file.size for file in files)),
            f"{remote:,} not kept with the run" if remote else "kept with the run",
            f"the first {_LISTED_FILES:,} are listed" if len(files) > _LISTED_FILES else "",
        ]
        self._summary.value = (
            f"<strong>{format_count(len(files), 'file')}</strong> "
            f'<span class="rjw-muted">{" · ".join(filter(None, facts))}</span>'
        )

    def _selected(self) -> list[OutputFile]:
        return [] if self._list.index is None else self._files[self._list.index :][:1]

    async def _show_preview(self) -> None:
        self._preview.value, results, job = "", self._results, self.job
        if not (results and job and (selected := self._selected())):
            return
        name, size = selected[0].name, selected[0].size
        try:
            start = await results.start_of(selected[0], file_preview.bytes_to_preview(name, size))
        except RayJobError as error:
            self._preview.value = parts.warning_html(error)
        else:
            secrets = await async_job(job).results.secrets()
            self._preview.value = file_preview.preview_html(name, size, start, secrets)

    def _download(self, files: list[OutputFile], *, overwrite: bool = False) -> None:
        if self._results and not (self._downloading and not self._downloading.done()):
            self._last_wanted = files
            self._downloading = self._act(partial(self._save, self._results, files, overwrite))

    async def _save(self, results: Results, files: list[OutputFile], overwrite: bool) -> None:
        """Downloads files, and goes on even if another job is shown meanwhile."""
        folder = local_path(self._folder.value.strip() or ".", Path.cwd())
        set_visible(self._overwrite, False)
        set_visible(self._cancel_button, True)
        message = "Cancelled. Downloading again goes on where it was."
        try:
            await results.download(files, folder, overwrite=overwrite)
            message = escape(f"Saved {format_count(len(files), 'file')} to {folder}.")
        except RayJobError as error:
            message = parts.error_html(error)
            set_visible(
                self._overwrite, isinstance(error, FilesInTheWayError) and results is self._results
            )
        finally:
            self._feedback.value = message
            set_visible(self._cancel_button, False)

    def _cancel_download(self) -> None:
        if self._downloading:
            self._downloading.cancel()


def _value_html(envelope: Envelope | None) -> str:
    """Returns the value as HTML. An exception is left out, since the status and log show it."""
    if envelope is None or envelope.traceback or envelope.type == "NoneType":
        return ""
    html = f'<strong>Result</strong> <pre tabindex="0">{escape(envelope.repr[:4000])}</pre>'
    if problem := envelope.pickling_error:
        html += parts.warning_html(
            f"It could not be pickled, so only this text came back: {problem}"
        )
    return html


def _versions_html(report: Report) -> str:
    if report.python is None:
        return ""
    ray = f", Ray {report.packages['ray']}" if "ray" in report.packages else ""
    summary = f"Python {report.python}{ray} and {format_count(len(report.packages), 'package')}"
    lines = "\n".join(f"{name}=={version}" for name, version in report.packages.items())
    volume = (
        f"<div>A copy of the files is in {escape(report.volume)}.</div>" if report.volume else ""
    )
    return (
        f'{volume}<details><summary>{escape(summary)}</summary><pre tabindex="0">{escape(lines)}'
        "</pre></details>"
    )
