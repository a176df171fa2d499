"""Refuses a line of requirements that pip would not understand."""

import itertools
import re

from packaging.requirements import InvalidRequirement, Requirement

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.masking import mask_text

OPTIONS_WITH_A_VALUE = {
    *("-c", "--constraint", "-e", "--editable", "-f", "--find-links", "-i", "--index-url", "-r"),
    *("--requirement", "--extra-index-url", "--trusted-host", "--no-binary", "--only-binary"),
    *("--use-feature", "--all-releases", "--only-final", "--pypi-url"),
}
_OPTIONS = (*OPTIONS_WITH_A_VALUE, "--pre", "--prefer-binary", "--no-index", "--require-hashes")
_MAX_CHARACTERS = 4000
# URLs, paths, archives and variables are for pip to judge.
_LEFT_TO_PIP = re.compile(r"^[./~]|://|\$\{|\.(?:whl|zip|tar\.\w+)\b|^[\w.-]+/")
_OWN_OPTIONS = re.compile(r"\s--(?:hash|config-settings|global-option)\b.*")
_FILE_NAME = re.compile(r"\S+\.(?:txt|lock)|pyproject\.toml")
_YAML_FILE = re.compile(r"\S+\.ya?ml")


def check_requirement(line: str, where: str) -> str:
    text = _OWN_OPTIONS.sub("", line)
    if problem := _misplacement(text):
        raise InvalidInputError(f"{shorten(mask_text(text), 60)!r}{where} {problem}", "pip")
    if text.startswith("-") or _LEFT_TO_PIP.search(text):
        return line
    try:
        if len(text) <= _MAX_CHARACTERS:
            Requirement(text)
            return line
    except (InvalidRequirement, RecursionError):
        pass
    raise InvalidInputError(
        f"{shorten(mask_text(text), 60)!r}{where} is not a requirement. {_advice(text)}", "pip"
    )


def _misplacement(text: str) -> str | None:
    """Describes a line that pip would silently ignore, or mistake for a package's name."""
    words = text.split()
    if not text.startswith("-"):
        if any(word.startswith("--") for word in words):
            return "mixes a package with an option, which pip would ignore. Give each its own line."
        if _YAML_FILE.fullmatch(text) and re.search(r"(?i)env|conda|ray|job|/", text):
            return (
                "is a file of settings. Give Ray's own as runtime_env, and a conda file as "
                'runtime_env={"conda": FILE}. The form loads either under Code.'
            )
        if _FILE_NAME.fullmatch(text):
            return "is a file. Give a requirements file alone, or as -r FILE."
        return None
    if not text.startswith(_OPTIONS):
        return "is not an option that pip reads among requirements. Remove it."
    pairs = itertools.pairwise(words)
    has_stray = any(a not in OPTIONS_WITH_A_VALUE and not b.startswith("-") for a, b in pairs)
    if has_stray and not re.search(r"^(?:-e|--editable)|[\"']", text):
        return "mixes an option with a package, which pip would ignore. Give each its own line."
    return None


def _advice(text: str) -> str:
    if match := re.fullmatch(
        r"([\w.-]{1,80}(?:\[.{0,80}\])?)(?:\s*=\s*|\s+)(\d[\w.*]{0,40})(?:=.*)?", text
    ):
        return f"Write {match[1]}=={match[2]}."
    if re.search(r"=>|=<", text):
        return "Write >= or <=, with the = last."
    if re.fullmatch(r"[\w.-]+(?:[\s,]+[A-Za-z][\w.-]*)+", text[:200]):
        return "Give each package a line, or an item of the list, to itself."
    return "Write one such as numpy, or numpy>=1.26,<3."
