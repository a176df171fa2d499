"""Walks the files of a folder that are uploaded with a job."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.upload.patterns import Patterns
from rayjob_widgets.spec.upload.rules import WRITTEN, built_in_rule, ignore_files
from rayjob_widgets.spec.upload.written import written_files

_MAX_DEPTH = 100


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or an empty folder. ``name`` is relative, and a folder's ends in "/"."""

    name: str
    size: int = 0
    is_executable: bool = False


@dataclass(frozen=True, slots=True)
class Skipped:
    name: str
    rule: str


@dataclass(frozen=True, slots=True)
class OutsideLink:
    """A link out of the folder. What it leads to is uploaded, and comes next."""

    name: str


@dataclass(frozen=True)
class _Place:
    path: Path
    prefix: str
    patterns: Sequence[Patterns]
    # The real paths from the root to here.
    parents: frozenset[Path]
    # The rule that excludes this folder, if it is entered only for something to include.
    rule: str | None = None


class Folder:
    def __init__(
        self,
        root: Path,
        excludes: Sequence[str] = (),
        includes: Sequence[str] = (),
        field: str = "working_dir",
        reserved: Mapping[str, str] | None = None,
    ) -> None:
        """``reserved`` has the names that the job gets in another way, each with its rule."""
        if not os.path.isdir(root):
            raise InvalidInputError(
                f"There is no folder at {root}. Give a folder, or a .zip or .tar.gz file.", field
            )
        self.root, self.field = root, field
        self._reserved, self._written = reserved or {}, written_files()
        self._excludes = Patterns("", excludes, "excludes")
        self._include_paths = [
            pattern.removeprefix("./").lstrip("/").replace("\\", "") for pattern in includes
        ]
        self._includes = Patterns(
            "", [pattern.removeprefix("./") for pattern in includes], "includes"
        )

    def walk(self) -> Iterator[Entry | Skipped | OutsideLink]:
        try:
            yield from self._walk(self._top())
        except OSError as error:
            raise unreadable(error, self.field) from None

    def rule_against(self, name: str) -> str | None:
        """The rule that keeps the file or folder ``name`` out, if one does."""
        place = self._top()
        *folders, file = name.split("/")
        for folder in folders:
            rule = self._rule(place, folder, is_folder=True)
            if rule and not self._may_include_within(f"{place.prefix}{folder}/"):
                return rule
            place = _inside(place, folder, rule)
        return self._rule(place, file, is_folder=os.path.isdir(place.path / file))

    def _top(self) -> _Place:
        patterns = [self._excludes, *ignore_files(self.root, "")]
        return _Place(self.root, "", patterns, frozenset([self.root.resolve()]))

    def _walk(self, place: _Place) -> Iterator[Entry | Skipped | OutsideLink]:
        names = sorted(os.listdir(place.path))  # noqa: PTH208 - Paths would take 5 times the room.
        if place.prefix and not names and not place.rule:
            yield Entry(place.prefix)
        for child in names:
            path, name = os.path.join(place.path, child), place.prefix + child  # noqa: PTH118
            info, is_link = _inspect(path)
            is_folder = stat.S_ISDIR(info.st_mode)
            if is_folder:
                name += "/"
            rule = self._rule(place, child, is_folder)
            if rule and not (is_folder and self._may_include_within(name)):
                yield Skipped(name, rule)
            elif not (is_folder or stat.S_ISREG(info.st_mode)):
                yield Skipped(name, "broken links, sockets and pipes")
            elif is_link and Path(path).resolve() in place.parents:
                yield Skipped(name, "links that loop")
            else:
                if is_link and not Path(path).resolve().is_relative_to(self.root):
                    yield OutsideLink(name)
                if is_folder:
                    yield from self._walk(self._checked(_inside(place, child, rule)))
                elif os.access(path, os.R_OK):
                    yield Entry(name, info.st_size, bool(info.st_mode & stat.S_IXUSR))
                else:
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def _rule(self, place: _Place, child: str, is_folder: bool) -> str | None:
        name = place.prefix + child
        if name in self._reserved:
            return self._reserved[name]
        if self._includes.match(name) or (is_folder and self._includes.match_contents(name)):
            return None
        rules = (
            _folder_rules(place, child) if is_folder else (p.match(name) for p in place.patterns)
        )
        return (
            place.rule
            or built_in_rule(place.path, child, is_folder)
            or next(filter(None, rules), None)
            or (WRITTEN if self._was_written_by_us(f"{place.path}/{child}") else None)
        )

    def _was_written_by_us(self, path: str) -> bool:
        is_known = path in self._written.files and os.path.isfile(path)
        return is_known and self._written.has(path, Path(path).stat())

    def _may_include_within(self, folder: str) -> bool:
        return any(path.startswith(folder) for path in self._include_paths)

    def _checked(self, place: _Place) -> _Place:
        if place.prefix.count("/") > _MAX_DEPTH:
            raise InvalidInputError(
                f"{place.prefix.partition('/')[0]} has folders over {_MAX_DEPTH} deep, which is "
                "the limit. List it in .rayignore.",
                self.field,
            )
        return place


def module_files(module: str) -> list[str]:
    """Where a module may be, from a folder on Python's path."""
    return [module.replace(".", "/") + end for end in (".py", "/__init__.py", "/__main__.py")]


def unreadable(error: OSError, field: str) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot pack {error.filename or 'the files'}: {error.strerror}. "
        "Fix that, or list the file in .rayignore.",
        field,
    )


def _folder_rules(place: _Place, child: str) -> Iterator[str | None]:
    path, name = place.path / child, place.prefix + child
    yield from (patterns.match(name) for patterns in place.patterns)
    # Ray packs an empty folder, whatever is said of its contents.
    rule = next(filter(None, (patterns.match_contents(name) for patterns in place.patterns)), None)
    if rule and not (os.access(path, os.R_OK) and next(path.iterdir(), None) is None):
        yield rule
    # Ray also matches a folder's own ignore file against the name ".", which "*" matches.
    yield from (patterns.match(f"{name}/") for patterns in ignore_files(path, f"{name}/"))


def _inside(place: _Place, child: str, rule: str | None) -> _Place:
    path, prefix = place.path / child, f"{place.prefix}{child}/"
    patterns = [*place.patterns, *ignore_files(path, prefix)]
    return _Place(path, prefix, patterns, place.parents | {path.resolve()}, rule)


def _inspect(path: str) -> tuple[os.stat_result, bool]:
    """Returns the stat of the path's target, or of a broken link, and whether it is a link."""
    info = os.lstat(path)
    if not stat.S_ISLNK(info.st_mode):
        return info, False
    try:
        return Path(path).stat(), True
    except OSError:
        return info, True
