"""Reads an entrypoint as a shell would, as far as that can be done for sure."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator

_INTERPRETER = re.compile(r"i?python[\d.]*|bash|sh")
_PLAIN_FLAG = re.compile(r"-[uOBEIPsSqvbex]+|-[WX].+")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_SCRIPT = re.compile(r"[^-/~$*?{\[`;&|<>()][^$*?{\[`;&|<>()]*\.(?:py|sh)")
_OPERATOR = re.compile(r"[;&|<>()]+")
# A launcher is followed by a script, and a wrapper by a command.
_LAUNCHERS = {"torchrun", "deepspeed", "accelerate launch", "fabric run", "colossalai run"}
_LAUNCHER_MODULES = {"torch.distributed.run", "torch.distributed.launch", "pdb", "cProfile"}
_WRAPPERS = {
    *(f"{tool} run" for tool in ("uv", "poetry", "pipenv", "pdm", "pixi", "conda", "micromamba")),
    *("env", "exec", "time", "nohup", "nice", "timeout", "stdbuf", "mpirun", "mpiexec"),
    "horovodrun",
}
_WITH_A_VALUE = {
    *("--with", "--with-requirements", "--python", "-p", "--extra", "--group", "--env-file"),
    *("--index", "--index-url", "--name", "-n", "--hostfile", "-H", "-x", "-e", "-u"),
}
# After one of these options, the script is in another folder, or there is no script.
_REDIRECTING = {
    *("-m", "--module", "--no-python", "--no_python", "--directory", "--cwd", "-C", "--chdir"),
    *("--wdir", "-wdir", "-wd", "--config-path"),
}
_MAX_WORDS = 200
_MAX_QUOTED = 100_000


def script_of(entrypoint: str) -> str | None:
    """The first command's script, as a path inside the job's folder."""
    word = _target(entrypoint)
    path = posixpath.normpath(word)
    return path if _SCRIPT.fullmatch(word) and not path.startswith("../") else None


def module_of(entrypoint: str) -> str | None:
    """Returns the module that the first command runs with ``python -m``."""
    return found[1] if (found := re.fullmatch(r"-m ([\w.]+)", _target(entrypoint))) else None


def has_open_quote(entrypoint: str) -> bool:
    """Whether a quote is surely left open. Syntax that shlex cannot read gives False."""
    if len(entrypoint) > _MAX_QUOTED or re.search(r"<<|\$['(]|`|\S#", entrypoint):
        return False
    try:
        shlex.split(f"{entrypoint}\n", comments=True)
    except ValueError:
        return True
    return False


def _target(entrypoint: str) -> str:
    lexer = shlex.shlex(
        entrypoint.replace("\\\n", "").partition("\n")[0], posix=True, punctuation_chars=True
    )
    lexer.whitespace_split = True
    words = itertools.takewhile(lambda word: not _OPERATOR.fullmatch(word), lexer)
    try:
        return _command_target(itertools.islice(words, _MAX_WORDS), is_wrapped=False)
    except ValueError:
        return ""


def _command_target(words: Iterator[str], *, is_wrapped: bool) -> str:
    word = next((word for word in words if not _ASSIGNMENT.fullmatch(word)), "")
    name = posixpath.basename(word)
    if _INTERPRETER.fullmatch(name):
        return _interpreter_target(words)
    if word.startswith("./") or (is_wrapped and word.endswith(".py")):
        return word
    if name not in _LAUNCHERS | _WRAPPERS:
        name = f"{name} {next(words, '')}"
    if name in _LAUNCHERS:
        return _launcher_target(words)
    return _wrapper_target(words) if name in _WRAPPERS else ""


def _interpreter_target(words: Iterator[str]) -> str:
    for word in words:
        if word in {"-W", "-X"}:
            next(words, "")
        elif word == "-m":
            module = next(words, "")
            return _launcher_target(words) if module in _LAUNCHER_MODULES else f"-m {module}"
        elif not _PLAIN_FLAG.fullmatch(word):
            return word
    return ""


def _launcher_target(words: Iterator[str]) -> str:
    may_be_a_value = False
    for word in words:
        if word.partition("=")[0] in _REDIRECTING:
            break
        if not word.startswith("-") and (word.endswith(".py") or not may_be_a_value):
            return word
        may_be_a_value = word.startswith("-") and "=" not in word
    return ""


def _wrapper_target(words: Iterator[str]) -> str:
    for word in words:
        if word.partition("=")[0] in _REDIRECTING:
            break
        if word in _WITH_A_VALUE:
            next(words, "")
        elif not re.match(r"-|\d", word):
            return _command_target(itertools.chain([word], words), is_wrapped=True)
    return ""
