"""The job's folder, with what its upload holds, and what that leaves out by which rule."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.checks.job import upload_warnings
from rayjob_widgets.spec.job_fields import setting
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.runtime_env import folder_of
from rayjob_widgets.spec.upload.source import MAX_PACKAGE_BYTES
from rayjob_widgets.spec.upload.survey import FolderTooLargeError, Survey, survey
from rayjob_widgets.widgets.form.field import Field

_MAX_RULES, _LONGEST_PATH = 20, 14
_NO_UPLOAD = "nothing is uploaded"
_EARLIER_FILES = 'The files that the job had. Write "." to upload this folder as it is now.'


class Preview(NamedTuple):
    totals: str = ""
    html: str = ""
    problems: Sequence[Problem] = ()
    # What had better be sent as inputs.
    large_items: Sequence[str] = ()


class FolderField(Field):
    def __init__(self) -> None:
        super().__init__("working_dir", "Folder", _NO_UPLOAD)
        self._totals = ""

    @property
    def summary(self) -> str:
        text = "./" if super().summary == "." else super().summary
        if text.startswith("gcs://"):
            return "the files that the job had"
        short = f"…{text[-_LONGEST_PATH:]}" if len(text) > _LONGEST_PATH else text
        return f"{short} ({self._totals})" if text and self._totals else text or _NO_UPLOAD

    def show(self, preview: Preview) -> None:
        self._totals, self.note.value = preview.totals, preview.html


def preview_of(spec: JobSpec) -> Preview:
    """Walks the folder."""
    try:
        if folder := folder_of(spec, Path.cwd()):
            found = survey(folder)
            totals = f"{format_count(found.files, 'file')}, {format_size(found.size)}"
            if skipped := sum(tally.count for tally in found.skipped.values()):
                totals += f"; {skipped:,} left out"
            large = found.large_items if found.size > MAX_PACKAGE_BYTES else ()
            return Preview(totals, _preview_html(found, totals), [*upload_warnings(found)], large)
    except InvalidInputError as error:
        items = error.items if isinstance(error, FolderTooLargeError) else ()
        return Preview(problems=[as_problem(error)], large_items=items)
    is_earlier = str(setting(spec, "working_dir")).startswith("gcs://")
    return Preview(html=_EARLIER_FILES if is_earlier else "")


def _preview_html(found: Survey, summary: str) -> str:
    rows = {"Largest": found.largest or "nothing"}
    rows |= {f"Left out ({rule})": str(tally) for rule, tally in found.skipped.items()}
    lines = [
        f"<div><strong>{_safe(label)}:</strong> {_safe(text)}</div>" for label, text in rows.items()
    ]
    return f"<details><summary>{summary}</summary>{''.join(lines[:_MAX_RULES])}</details>"


def _safe(text: str) -> str:
    return escape(text.encode(errors="replace").decode())
