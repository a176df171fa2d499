"""The start of an output file, as HTML in which nothing of the file can run."""

import base64
import csv
import io
from collections.abc import Iterable
from html import escape
from itertools import islice
from pathlib import PurePosixPath

from rayjob_widgets.formatting import format_size
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.local_files import decode_text
from rayjob_widgets.tracing import ignoring

# A browser runs no script in an SVG that is an image's source, and loads nothing for it.
_IMAGE_TYPES = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".gif": "gif",
    ".webp": "webp",
    ".svg": "svg+xml",
}
_MAX_IMAGE_BYTES, _TEXT_BYTES = 5 * 1000**2, 32_000
_ROWS, _COLUMNS = 30, 40


def is_image(name: str) -> bool:
    return _suffix(name) in _IMAGE_TYPES


def bytes_to_preview(name: str, size: int) -> int:
    if is_image(name):
        return size if size <= _MAX_IMAGE_BYTES else 0
    return 0 if _suffix(name) == ".ipynb" else min(size, _TEXT_BYTES)


def preview_html(name: str, size: int, start: bytes, secrets: Iterable[str] | None) -> str:
    if not size:
        return _remark("This file is empty.")
    if _suffix(name) == ".ipynb":
        return _remark("Download the notebook to open it.")
    if is_image(name):
        return _image_html(name, start)
    is_cut = len(start) < size
    if is_cut and b"\0" not in start:  # Half a character or half a secret must not be shown.
        start = start.rpartition(b"\n")[0] or start.rpartition(b" ")[0] or start
    if (text := decode_text(start)) is None:
        return _remark("This kind of file has no preview.")
    if secrets is None:
        return _remark("The job's secrets are no longer known and cannot be masked. Download it.")
    text = mask_text(f"{text}…", secrets).removesuffix("…") if is_cut else mask_text(text, secrets)
    if _suffix(name) in {".csv", ".tsv"}:
        with ignoring(csv.Error):
            return _table_html(text, is_cut)
    more = _remark(f"The first {format_size(len(start))} of {format_size(size)}.") * is_cut
    return f'<pre tabindex="0">{escape(text)}</pre>{more}'


def _image_html(name: str, content: bytes) -> str:
    if not content:
        return _remark(f"An image over {format_size(_MAX_IMAGE_BYTES)} has no preview.")
    source = f"data:image/{_IMAGE_TYPES[_suffix(name)]};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{source}" alt="{escape(name)}">'


def _table_html(text: str, is_cut: bool) -> str:
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    rows = list(islice(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter), _ROWS + 2))
    body = ""
    for number, row in enumerate(rows[: _ROWS + 1]):
        tag = "td" if number else "th"
        body += f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row[:_COLUMNS])}</tr>"
    cuts = []
    if is_cut or len(rows) > _ROWS + 1:
        cuts.append(f"{min(len(rows) - 1, _ROWS)} rows")
    if any(len(row) > _COLUMNS for row in rows):
        cuts.append(f"{_COLUMNS} columns")
    more = _remark(f"The first {' and '.join(cuts)}.") if cuts else ""
    return f'<div class="rjw-sheet" tabindex="0"><table>{body}</table></div>{more}'


def _remark(text: str) -> str:
    return f'<div class="rjw-muted">{text}</div>'


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
