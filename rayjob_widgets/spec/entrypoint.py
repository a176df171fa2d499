"""Finds the script that an entrypoint runs, where that can be known for sure."""

import posixpath
import re
import shlex

_INTERPRETER = re.compile(r"(?:.*/)?(?:python[\d.]*|bash|sh)")
_PLAIN_FLAG = re.compile(r"-[uOBEIPsSqvbex]+")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_SCRIPT = re.compile(r"[^-/~$*?{\[`;&|<>()][^$*?{\[`;&|<>()]*\.(?:py|sh)")


def script_of(entrypoint: str) -> str | None:
    """The first command's script, as a path inside the job's folder."""
    lexer = shlex.shlex(entrypoint.partition("\n")[0], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        word = next((each for each in lexer if not _ASSIGNMENT.fullmatch(each)), "")
        if _INTERPRETER.fullmatch(word):
            word = next((each for each in lexer if not _PLAIN_FLAG.fullmatch(each)), "")
        elif not word.startswith("./"):
            return None
    except ValueError:
        return None
    path = posixpath.normpath(word)
    return path if _SCRIPT.fullmatch(word) and not path.startswith("../") else None
