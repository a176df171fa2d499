"""Shows what a folder's upload holds, and what it leaves out by which rule."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.checks.job import upload_warnings
from rayjob_widgets.spec.job_fields import setting
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.runtime_env import folder_of
from rayjob_widgets.spec.upload.source import MAX_PACKAGE_BYTES
from rayjob_widgets.spec.upload.survey import FolderTooLargeError, Survey, survey

_MAX_RULES = 20
_EARLIER_FILES = 'The files that the job had. Write "." to upload this folder as it is now.'


def preview_of(spec: JobSpec) -> tuple[str, list[Problem], Sequence[str]]:
    """Walks the folder. Returns the preview, the problems, and what had better be inputs."""
    try:
        if folder := folder_of(spec, Path.cwd()):
            found = survey(folder)
            return (
                _preview_html(found),
                list(upload_warnings(found)),
                (found.large_items if found.size > MAX_PACKAGE_BYTES else ()),
            )
    except InvalidInputError as error:
        return (
            "",
            [as_problem(error)],
            error.items if isinstance(error, FolderTooLargeError) else (),
        )
    return _EARLIER_FILES if str(setting(spec, "working_dir")).startswith("gcs://") else "", [], ()


def _preview_html(found: Survey) -> str:
    summary = f"{format_count(found.files, 'file')}, {format_size(found.size)}"
    if skipped := sum(tally.count for tally in found.skipped.values()):
        summary += f"; {skipped:,} left out"
    rows = {"Largest": found.largest or "nothing"}
    rows |= {f"Left out ({rule})": str(tally) for rule, tally in found.skipped.items()}
    lines = [
        f"<div><strong>{_safe(label)}:</strong> {_safe(text)}</div>" for label, text in rows.items()
    ]
    return f"<details><summary>{summary}</summary>{''.join(lines[:_MAX_RULES])}</details>"


def _safe(text: str) -> str:
    return escape(text.encode(errors="replace").decode())
