"""Lines as in a .gitignore, read as Ray's client reads them.

That is not quite as git does. The last line that matches decides, and a folder's name has no
final slash, so ``!data/keep`` counts after ``data/``. And an exception covers only its own path.
"""

import re
from collections.abc import Iterable

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError

_MOST_STARS, _LONGEST_PATTERN = 12, 4096
_TOKEN = re.compile(r"\\.|\[!?+\]?+[^\]]*\]|\*+|.")


class Patterns:
    """Patterns that apply below the folder ``prefix``. ``source`` is where they are written."""

    def __init__(self, prefix: str, lines: Iterable[str], source: str) -> None:
        self._prefix, self._source = prefix, source
        stripped = (line.strip() for line in lines)
        self._lines = [line for line in stripped if line not in {"", "/"} and line[0] != "#"][::-1]
        self._has_exceptions = any(line[0] == "!" for line in self._lines)
        self._regex = re.compile("|".join(map(self._group, self._lines)) or "(?!)", re.DOTALL)

    def match(self, name: str) -> str | None:
        """Names the line that leaves out ``name``."""
        found = self._regex.fullmatch(name.removeprefix(self._prefix) or ".")
        line = self._lines[found.lastindex - 1] if found and found.lastindex else "!"
        return None if line[0] == "!" else f"{shorten(line, 60)} in {self._source}"

    def match_contents(self, folder: str) -> str | None:
        """Names the line that leaves out all that ``folder`` holds."""
        return None if self._has_exceptions else self.match(f"{folder}/")

    def _group(self, line: str) -> str:
        shown = f"{self._source} has {shorten(line, 40)!r}"
        # Each star multiplies the time that a name takes not to match.
        if re.sub(r"\*{3,}", "**", line).count("*") > _MOST_STARS or len(line) > _LONGEST_PATTERN:
            raise InvalidInputError(
                f"{shown}, which is over the limit of {_MOST_STARS} stars, or of "
                f"{_LONGEST_PATTERN:,} characters. Shorten it.",
                "working_dir",
            )
        try:
            return f"({re.compile(_as_regex(line)).pattern})"
        except re.error:
            raise InvalidInputError(
                f"{shown}, whose range runs backwards. Write it as [a-z] is.", "working_dir"
            ) from None


def _as_regex(line: str) -> str:
    steps = line.removeprefix("!").removeprefix("\\").split("/")
    if not steps[0] and steps[1:]:
        del steps[0]
    elif steps[1:] in ([], [""]) and steps[0] != "**":
        steps.insert(0, "**")
    if steps[1:] and not steps[-1]:
        steps[-1] = "**"
    if steps == ["**"]:
        return ".+"
    regex = slash = ""
    for number, step in enumerate(steps, 1):
        if step != "**":
            regex += slash + ("[^/]+" if step == "*" else _TOKEN.sub(_token_regex, step))
        elif number == 1:
            regex = "(?:.+/)?"
            continue
        else:
            regex += "/.*" if number == len(steps) else "(?:/.+)?"
        slash = "/"
    covers_contents = line[0] != "!" and steps[-1] not in {"*", "**"}
    return f"{regex}(?:/.*)?" if covers_contents else regex


def _token_regex(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] == "[" and token[1:]:
        members = re.sub(r"[\\^\[&~|]", r"\\\g<0>", token[1:-1].removeprefix("!"))
        return f"[^{members}]" if token[1] == "!" else f"[{members}]"
    return {"*": "[^/]*", "?": "[^/]"}.get(token[0]) or re.escape(token[-1])


def literal_pattern(name: str) -> str:
    """The pattern for one path from the folder's top."""
    return "/" + re.sub(r"[\[\]*?\\]", r"\\\g<0>", name)
