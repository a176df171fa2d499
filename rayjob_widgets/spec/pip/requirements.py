"""Turns requirements files into plain lines, since the cluster cannot open our files."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.local_files import local_path, read_text
from rayjob_widgets.spec.pip.requirement_syntax import check_requirement

_MAX_FILES = 100
_MAX_LINES = 5000
_INCLUDE = re.compile(r"(?P<option>-r|-c|--requirement|--constraint)[\s=]*(?P<path>.+)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_LOCAL_PATH = re.compile(
    r"(?P<option>(?:-e|--editable|-f|--find-links)[\s=]+)?(?P<path>(?![-/~$])[^\s:@\[;]+)(?P<rest>[\s\[;].*)?"
)
UPLOADED_FOLDER = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"


def expand_requirements(
    pip: str | Sequence[str], search: Sequence[Path], uploaded: Path | None
) -> list[str]:
    """List the requirements in a file or a list, with each ``-r`` replaced by its lines.

    A relative path is tried in each folder of ``search``. ``uploaded`` is the folder
    that travels with the job.
    """
    expander = _Expander(uploaded)
    if isinstance(pip, str):
        return list(expander.file(_find(pip, search)))
    return list(expander.lines(pip, search))


class _Expander:
    def __init__(self, uploaded: Path | None) -> None:
        self._uploaded = uploaded
        self._seen: set[Path] = set()
        self._count = 0

    def file(self, path: Path) -> Iterator[str]:
        if path in self._seen:
            return
        self._seen.add(path)
        if len(self._seen) > _MAX_FILES:
            raise InvalidInputError(
                f"The requirements include over {_MAX_FILES} files. Merge some of them.", "pip"
            )
        yield from self.lines(
            _logical_lines(read_text(path, "pip")), [path.parent], f" in {path.name}"
        )

    def lines(self, lines: Iterable[str], search: Sequence[Path], where: str = "") -> Iterator[str]:
        for line in filter(None, (_COMMENT.sub("", line).strip() for line in lines)):
            include = _INCLUDE.fullmatch(line)
            if include is None or "://" in line or "${" in line:
                self._count += 1
                if self._count > _MAX_LINES:
                    raise InvalidInputError(
                        f"There are over {_MAX_LINES:,} requirements. Is it the right file?", "pip"
                    )
                yield self._with_uploaded_path(check_requirement(line, where))
                continue
            path = _find(include["path"].strip("\"'"), search)
            if include["option"] in {"-r", "--requirement"}:
                yield from self.file(path)
            else:
                yield self._constraint(path)

    def _with_uploaded_path(self, line: str) -> str:
        """Ray runs pip in an empty folder, where a relative path leads nowhere."""
        match = _LOCAL_PATH.fullmatch(line)
        if not match or not (match["option"] or re.search(r"^\.|/|\.whl$", match["path"])):
            return line
        path = local_path(match["path"], self._uploaded or Path())
        if not (self._uploaded and path.is_relative_to(self._uploaded) and os.path.lexists(path)):
            raise InvalidInputError(
                f"The cluster cannot see {shorten(match['path'], 60)}. "
                "Move it into the folder that is uploaded with the job.",
                "pip",
            )
        inside = path.relative_to(self._uploaded).as_posix()
        return f"{match['option'] or ''}{UPLOADED_FOLDER}/{inside}{match['rest'] or ''}"

    def _constraint(self, path: Path) -> str:
        """Constraints cannot be inlined, so point pip at the uploaded copy."""
        if self._uploaded is None or not path.is_relative_to(self._uploaded):
            raise InvalidInputError(
                f"The cluster cannot see the constraints file {path}. "
                "Move it into the folder that is uploaded with the job.",
                "pip",
            )
        # The digest makes Ray's cache notice an edit.
        digest = hashlib.sha256(read_text(path, "pip").encode()).hexdigest()[:16]
        return f'-c "{UPLOADED_FOLDER}/{path.relative_to(self._uploaded).as_posix()}" # {digest}'


def _logical_lines(text: str) -> Iterator[str]:
    pending = ""
    for line in text.splitlines():
        if line.endswith("\\") and not line.lstrip().startswith("#"):
            pending += line[:-1]
        else:
            yield pending + line
            pending = ""
    yield pending


def _find(name: str, search: Sequence[Path]) -> Path:
    tried = dict.fromkeys(local_path(name, folder) for folder in search)
    for path in tried:
        if os.path.isfile(path):
            return path
    raise InvalidInputError(
        f"There is no requirements file at {shorten(' or '.join(map(str, tried)), 400)}. "
        "Save it there, or give the packages as a list.",
        "pip",
    )
