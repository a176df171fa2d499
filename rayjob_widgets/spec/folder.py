"""Decides which files of a folder travel with a job."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.formatting import format_size
from rayjob_widgets.spec.local_files import read_text

MAX_FILES = 100_000
MAX_BYTES = 500 * 1024**2
_NEVER_UPLOADED = (".git", ".venv", "venv", "__pycache__", ".ipynb_checkpoints")
HOW_TO_SHRINK = "List what the job does not need in a .rayignore file, or in excludes."


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or an empty folder. ``name`` is relative, and a folder's ends in "/"."""

    name: str
    size: int = 0
    is_executable: bool = False


class _Rules:
    """The patterns of one ignore file, which apply below the folder ``prefix``."""

    def __init__(self, prefix: str, lines: Iterable[str], source: str) -> None:
        self._prefix = prefix
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise InvalidInputError(f"{source}: {error}. Correct it.", "working_dir") from None
        self._has_exceptions = any(rule.include is False for rule in self._spec.patterns)

    def excludes(self, name: str, is_folder: bool) -> bool:
        # Unlike git, Ray honours "!data/keep" after "data/", so such a folder is entered.
        suffix = "/" if is_folder and not self._has_exceptions else ""
        return self._spec.match_file(name.removeprefix(self._prefix) + suffix)


def list_folder(root: Path, excludes: Sequence[str], field: str) -> list[Entry]:
    """List what is uploaded from ``root``, giving up as soon as it passes a limit."""
    if not root.is_dir():
        raise InvalidInputError(f"There is no folder at {root}. Correct the path.", field)
    entries: list[Entry] = []
    size = 0
    try:
        rules = [_Rules("", [*_NEVER_UPLOADED, *excludes], "excludes")]
        for entry in _walk(root, "", rules, {root.resolve()}):
            entries.append(entry)
            size += entry.size
            if len(entries) > MAX_FILES or size > MAX_BYTES:
                limit = "500 MiB" if size > MAX_BYTES else f"{MAX_FILES:,} files"
                raise InvalidInputError(
                    f"{root} holds over {limit}, which is the limit. "
                    f"Largest so far: {largest_items(entries)}. {HOW_TO_SHRINK}",
                    field,
                )
    except OSError as error:
        raise unreadable(error, field) from None
    return entries


def largest_items(entries: Iterable[Entry]) -> str:
    sizes: Counter[str] = Counter()
    for entry in entries:
        top, slash, _ = entry.name.partition("/")
        sizes[top + slash] += entry.size
    return ", ".join(f"{name} ({format_size(size)})" for name, size in sizes.most_common(3))


def unreadable(error: OSError, field: str) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot pack {error.filename or 'the files'}: {error.strerror}. "
        "Mend that, or list the file in .rayignore.",
        field,
    )


def _walk(folder: Path, prefix: str, rules: list[_Rules], parents: set[Path]) -> Iterator[Entry]:
    rules = [*rules, *_ignore_files(folder, prefix)]
    with os.scandir(folder) as scan:
        children = sorted(scan, key=lambda child: child.name)
    if prefix and not children:
        yield Entry(prefix)
    for child in children:
        name, path = prefix + child.name, Path(child.path)
        is_folder = path.is_dir()
        if any(rule.excludes(name, is_folder) for rule in rules):
            continue
        if is_folder:
            if (real := path.resolve()) not in parents:  # A link back up would never end.
                yield from _walk(path, name + "/", rules, parents | {real})
        elif path.is_file():  # Neither a broken link, nor a socket or a pipe.
            info = child.stat()
            yield Entry(name, info.st_size, bool(info.st_mode & stat.S_IXUSR))


def _ignore_files(folder: Path, prefix: str) -> Iterator[_Rules]:
    skips_gitignore = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") == "1"
    for name in (".rayignore",) if skips_gitignore else (".gitignore", ".rayignore"):
        if (path := folder / name).is_file():
            yield _Rules(prefix, read_text(path, "working_dir").splitlines(), str(path))
