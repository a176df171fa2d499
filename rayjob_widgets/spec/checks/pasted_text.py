"""Finds the command in text from a notebook, a README, a chat or a Dockerfile."""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from rayjob_widgets.spec.pip.typed_packages import parse_packages

_FENCE = re.compile(r"(?:```|~~~)(?:[\w-]{0,20} ?\r?\n)?(.+?)(?:```|~~~)|`([^`\n]+ [^`\n]+)`", re.S)
_LABEL = re.compile(r"(?:entrypoint ?(?:: |= ?(?=[\"']))|(?:CMD|ENTRYPOINT) )(.+?),?")
_PROMPT = re.compile(
    r"(?:\([\w.-]{1,60}\) )?"
    r"(?:\[?[\w.-]{1,60}@[^$#%\n]{1,100}[$#%]|[$%\u276f\u279c]|(?:ba)?sh-[\d.]+[$#]"
    r"|PS [A-Z]:[^>\n]{1,200}>) +"
)
_PROGRAM = r"(?:i?python[\d.]*|torchrun|accelerate|deepspeed|uv|ray|pip3?|bash|sh)\s"
_QUOTED_REPLY = re.compile(rf"(?:>|>>>|In \[\d*\]:) +(?=[!%]|{_PROGRAM})")
_NOTEBOOK_LINE = re.compile(rf"!(?=[\w./])|! +(?={_PROGRAM})|%(?=(?:run|pip|env|cd|time) )")
# These flags are IPython's own, and mean something else to Python.
_RUN = re.compile(r"^run +(?:-[inetG]+ +)*(?P<target>\S+)")
_PIP_INSTALL = re.compile(r"(?:python[\d.]* -m |uv )?pip3? install [^;&|]+")
_IN_QUOTES = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*")""")
_TYPOGRAPHY = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        ("[\u200b-\u200d\u2060\ufeff]", ""),
        ("[\xa0\u2002-\u200a\u202f]", " "),
        ("\r\n?", "\n"),
        (r"\\[ \t]+\n", "\\\\\n"),
        ("(?<= )[\u2013\u2212](?=[A-Za-z](?: |$)|[\\d.])", "-"),
        ("(?<= )(?:[\u2013\u2014]-?|-[\u2013\u2014])(?=[A-Za-z])|(?<= )\u2014(?= python)", "--"),
        ("(?<![^ =])[\u201c\u201d]([^\u201c\u201d\n]*)[\u201c\u201d]", r'"\1"'),
        ("(?<![^ =])[\u2018\u2019]([^\u2018\u2019\n]*)[\u2018\u2019]", r"'\1'"),
    ]
]
_LOOSE_FLAG = re.compile(r"(?<!\\)\n(?=[ \t]{0,40}--\w)")
_LONGEST = 100_000


@dataclass
class Pasted:
    command: str
    # Further arguments of a JobSpec.
    fields: dict[str, Any] = field(default_factory=dict)
    # Each fault of the text as it was pasted, and whether it is sure to fail.
    faults: dict[str, bool] = field(default_factory=dict)
    # A sentence for each setting that the fields cannot hold.
    notes: list[str] = field(default_factory=list)

    def change(self, command: str, fault: str, *, is_sure: bool = True) -> None:
        if (command := command.strip()) and command != self.command:
            self.command, self.faults[fault] = command, is_sure


def outside_quotes(command: str) -> str:
    return " ".join(_IN_QUOTES.split(command[:_LONGEST])[::2])


def tidied(text: str) -> Pasted:
    pasted = Pasted(text.strip())
    if len(text) > _LONGEST:
        return pasted
    fenced = _FENCE.fullmatch(pasted.command)
    if fenced and (fenced[1] or re.match(_PROGRAM, fenced[2])):
        pasted.change(fenced[1] or fenced[2], "The command stands in Markdown's backticks.")
    _plain_characters(pasted)
    if labelled := _LABEL.fullmatch(pasted.command):
        pasted.change(labelled[1], "The command has the label that it had in its file.")
    _unquote(pasted)
    _drop_prompts(pasted)
    _from_notebook(pasted)
    if re.match(r"[\w-][\w.-]*\.py(?:\s|$)", pasted.command):
        fault = "A script's name alone is looked up among programs."
        pasted.change(f"python {pasted.command}", fault, is_sure=False)
    return pasted


def _plain_characters(pasted: Pasted) -> None:
    """Replaces typographic characters, except in quotes, where they may be meant."""
    if "<<" in pasted.command:
        return
    pieces = _IN_QUOTES.split(pasted.command)
    for pattern, plain in _TYPOGRAPHY:
        pieces[::2] = [pattern.sub(plain, piece) for piece in pieces[::2]]
    fault = "The command has typographic dashes or quotes, or stray spaces, which a shell misreads."
    pasted.change("".join(pieces), fault, is_sure=False)
    pieces[::2] = [_LOOSE_FLAG.sub(r" \\\n", piece) for piece in pieces[::2]]
    fault = "A line begins with an option, and the line before it has no backslash at its end."
    pasted.change("".join(pieces), fault, is_sure=False)


def _unquote(pasted: Pasted) -> None:
    try:
        if pasted.command.startswith('["'):
            words = shlex.join(json.loads(pasted.command))
            pasted.change(words, "The command is a list, and a shell needs one line.")
        elif _IN_QUOTES.fullmatch(pasted.command):
            [inner] = shlex.split(pasted.command)
            if re.match(r"[\w.=-]+ ", inner) and not inner.endswith(".ipynb"):
                pasted.change(inner, "The command stands in quotes, so it is taken as one name.")
    except (ValueError, TypeError, RecursionError):
        pass


def _drop_prompts(pasted: Pasted) -> None:
    prompt = next((p for p in (_PROMPT, _QUOTED_REPLY) if p.match(pasted.command)), None)
    if prompt:
        lines = pasted.command.split("\n")
        kept = [
            line[found.end() :] if (found := prompt.match(line)) else line.removeprefix("> ")
            for before, line in zip(["", *lines], lines, strict=False)
            if prompt.match(line) or before.endswith("\\")
        ]
        if len(kept) < len([line for line in lines if line.strip()]):
            pasted.notes.append("The lines without a prompt are taken as output, and left out.")
        pasted.change("\n".join(kept), "The command begins with a terminal's prompt.")


def _as_python(run: re.Match[str]) -> str:
    target = run["target"]
    return f"python {target}.py" if re.fullmatch(r"\w[\w/-]*", target) else f"python {target}"


def _from_notebook(pasted: Pasted) -> None:
    fault = "The command has a notebook's ! or %, which a shell does not read so."
    pasted.change(re.sub(r"\A%%(?:bash|sh)\b.*\n", "", pasted.command), fault)
    lines = pasted.command.replace("\\\n", "").split("\n")
    code = [line for line in lines if line.strip() and not line.startswith("#")]
    if not (code and _NOTEBOOK_LINE.match(code[0])):
        return
    commands, packages = [], list[str]()
    for line in code:
        mark = _NOTEBOOK_LINE.match(line)
        command = line[mark.end() :] if mark else line
        if _PIP_INSTALL.fullmatch(command) and line is not code[-1]:
            packages += parse_packages(command)
        elif line.startswith("%env "):
            name, value = [*re.split(r"[= ]", command[4:].strip(), maxsplit=1), ""][:2]
            pasted.fields.setdefault("env", {})[name] = value
        else:
            commands.append(_RUN.sub(_as_python, command).removeprefix("time "))
    pasted.fields |= {"pip": packages} if packages else {}
    pasted.change(" && ".join(commands), fault)
