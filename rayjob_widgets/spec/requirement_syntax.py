"""Refuses a line of requirements that pip would not understand."""

import re

from packaging.requirements import InvalidRequirement, Requirement

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.spec.masking import mask_text

_MAX_CHARACTERS = 4000
# Options, URLs, paths, archives and variables are for pip to judge.
_LEFT_TO_PIP = re.compile(r"^[-./~]|://|\$\{|\.(?:whl|zip|tar\.\w+)\b|^[\w.-]+/")
_OWN_OPTIONS = re.compile(r"\s--(?:hash|config-settings|global-option)\b.*")


def check_requirement(line: str, where: str) -> str:
    text = _OWN_OPTIONS.sub("", line)
    if _LEFT_TO_PIP.search(text):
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
