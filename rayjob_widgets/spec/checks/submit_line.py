"""Turns a ``ray job submit`` line into the job that it would submit."""

import re
import shlex
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.checks.pasted_text import Pasted, tidied
from rayjob_widgets.spec.job_fields import clean_field
from rayjob_widgets.spec.parsing.data_file import parse_documents

_SUBMIT = re.compile(
    r"(?:^|(?<=[;&\n]))[ \t]*(?P<variables>(?:\w+=\S{0,500} +){0,20})(?:uv run )?ray +job +submit\s"
)
_PREPARATION = re.compile(r"cd (?P<folder>\S+)|(?:export )?RAY_\w+=\S+|#.*|")
_FIELDS = {
    "--working-dir": "working_dir",
    "--runtime-env": "runtime_env",
    "--runtime-env-json": "runtime_env",
    "--submission-id": "submission_id",
    "--job-id": "submission_id",
    "--metadata-json": "metadata",
    "--entrypoint-num-cpus": "num_cpus",
    "--entrypoint-num-gpus": "num_gpus",
    "--entrypoint-memory": "memory",
    "--entrypoint-resources": "resources",
    "--entrypoint-label-selector": "label_selector",
}
_AS_JSON = {"metadata", "resources", "label_selector"}
_CLIENT_OPTIONS = {"--address", "--verify", "--headers"}
_TERMINAL_OPTIONS = {"--log-style", "--log-color"}
_SWITCHES = {"--no-wait", "-v", "--verbose"}
_HERE = re.compile(r"\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`")
_NESTED = "ray job submit would start a second job, and this one would only stand for it."
_UNWATCHED = (
    "ray job submit --no-wait would start a second job, and this one would succeed at once, "
    "however that one ends."
)


def read_pasted(text: str, *, has_folder: bool = False) -> Pasted:
    """The job that ``text`` means. It has no ``faults`` if it is fine as it is."""
    pasted = tidied(text)
    command = pasted.command.replace("\\\n", "")
    found = _SUBMIT.search(command) if "submit" in command else None
    if found is None:
        return pasted
    statements = re.split(r"&&|[;\n]", command[: found.start()])
    before = [_PREPARATION.fullmatch(statement.strip()) for statement in statements]
    if not all(before):  # It is a script that submits jobs, perhaps on purpose.
        return pasted
    options, rest = _options(command[found.end() :])
    fields = _fields(options, [match["folder"] for match in before if match and match["folder"]])
    inner = tidied(re.sub(r"(?<=\S) {2,}(?=-)", " ", rest) if "\\\n" in text else rest)
    if not inner.command:
        raise InvalidInputError(
            "This ray job submit has no command. Add it after --.", "entrypoint"
        )
    if options.keys() & _CLIENT_OPTIONS or "RAY_" in command[: found.end()]:
        pasted.notes.append("Its address and credentials are left out: they belong to the client.")
    pasted.command, pasted.fields = inner.command, pasted.fields | fields
    if "--no-wait" in options:
        pasted.faults[_UNWATCHED] = True
    else:
        pasted.faults[_NESTED] = not has_folder and "working_dir" in fields
    return pasted


def _options(text: str) -> tuple[dict[str, str], str]:
    """Each option's value, and the command as it was written."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    options, position = {}, 0
    try:
        while (word := lexer.get_token() or "").startswith("-") and word != "--":
            name, has_value, value = word.partition("=")
            if name not in {*_FIELDS, *_CLIENT_OPTIONS, *_TERMINAL_OPTIONS, *_SWITCHES}:
                raise InvalidInputError(
                    f"ray job submit has no option {shorten(name, 40)}. Remove it.", "entrypoint"
                )
            options[name] = value if has_value or name in _SWITCHES else lexer.get_token() or ""
            position = lexer.instream.tell()  # type: ignore[attr-defined]
    except InvalidInputError:
        raise
    except ValueError:
        raise InvalidInputError("A quote in this command is not closed.", "entrypoint") from None
    return options, re.sub(r"\A\s*--(?:\s|$)", "", text[position:])


def _fields(options: dict[str, str], folders: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {_FIELDS[name]: options[name] for name in options if name in _FIELDS}
    here = "".join(f"{folder.rstrip('/')}/" for folder in folders)
    for name in _AS_JSON & fields.keys():
        fields[name] = next(iter(parse_documents(fields[name], name)), None)
    if "--runtime-env" in options:
        fields["runtime_env"] = here + _HERE.sub(".", options["--runtime-env"])
    if "working_dir" in fields:
        folder = _HERE.sub(".", fields["working_dir"])
        is_relative = not re.match(r"[/~]|\w+://", folder)
        fields["working_dir"] = (here + folder).removesuffix("/.") if is_relative else folder
    if "runtime_env" in fields:
        runtime_env = clean_field("runtime_env", fields["runtime_env"])
        if "working_dir" in fields and runtime_env.pop("working_dir", None):
            fields["runtime_env"] = runtime_env  # The option wins, as with Ray's client.
        elif "--runtime-env-json" in options:
            fields["runtime_env"] = runtime_env
    return fields
