"""Says why the shell could not run a command, from what dash or bash printed."""

import difflib
import re

from rayjob_widgets.diagnosis.rules import Diagnosis, Rule, first_reason
from rayjob_widgets.formatting import shorten

# A shell gives its own name, or else its script's with a line number.
_SHELL = r"^(?:\S*sh: (?:(?:line )?\d+: )?|[^\s:]+: (?:line )?\d+: )"
_QUOTE = r"['\u2018\u2019]?"
_NOT_FOUND = re.compile(
    r"^[^\s:]+: (?:(?:line )?\d+: )?(?:exec: )?(?P<name>.+): (?:command )?not found$"
    rf"|(?:{_SHELL}|env: |failed to run command ){_QUOTE}(?P<path>[^:\n]+?){_QUOTE}: No such file",
    re.MULTILINE,
)
_LINE_ENDINGS = "The script has Windows line endings. Save it with Unix ones (LF)."
RULES = (
    Rule(
        rf"(?:\\r{_QUOTE}|\^M|\r): (?:(?:command )?not found|No such file|bad inter)", _LINE_ENDINGS
    ),
    Rule(
        r"(\S{1,200}): (?:\S{1,200}: bad interpreter|cannot execute: required file not found)",
        "The first line of {0} names a program that the cluster lacks, or ends as on Windows. "
        "Begin it with #!/bin/sh or #!/usr/bin/env python, and save it with Unix line endings.",
    ),
    Rule(
        r"(?:source|\.): ([^/\s]{1,200}): (?:file )?not found",
        "sh looks for {0} among programs, and not in the job's folder. Write . ./{0}",
    ),
    Rule(
        _SHELL + r"(\S{1,200}): (?:Is a directory|Permission denied)",
        "{0} is not executable on the cluster. Put python or bash before it, or run chmod +x on "
        "it here, which Ray 2.47 does not keep.",
    ),
    Rule(
        r"(\S{1,200}): (?:cannot execute binary file|Exec format error)",
        "{0} is built for another system or processor. Use a build for the cluster's.",
    ),
)
_BY_NAME = (
    Rule(
        r"^(source)$",
        "The command runs in sh, which has no {0}. Write . ./FILE in its place, or wrap the whole "
        "command in bash -c '…'.",
    ),
    Rule(
        r"^(\[\[|declare|shopt|pushd|popd|let|function|mapfile|time)$",
        "The command runs in sh, which has no {0}. Wrap it in bash -c '…', or start the script "
        "with bash.",
    ),
    Rule(
        r"^([!%$>].*)",
        "{0} begins with a notebook's or a terminal's mark, which is no part of the command. "
        "Remove it.",
    ),
    Rule(r"(.+ .+)", '"{0}" was taken as one name. Remove the quotes around it, or retype it.'),
    Rule(
        r"^(-.*)",
        "{0} was taken as a command. End the line before it with a backslash, and no space after.",
    ),
    Rule(r"^(import|from)$", "The shell read Python code ({0}). Put python before the script."),
    Rule(r"^([^/]+\.py)$", "{0} is no program. Write python {0}"),
    Rule(r"^([^/]+\.sh)$", "{0} is no program. Write bash {0}"),
    Rule(r"(.*/.*)", "The cluster has no {0}, or lacks the program that its first line names."),
    Rule(
        r"^(conda|mamba|activate|workon|pyenv|module)$",
        "The cluster's shell has no {0}. Leave that step out, and list the job's packages.",
    ),
    Rule(r"^([A-Z_][A-Z\d_]*)$", "{0} was taken as a command. Write {0}=value, with no spaces."),
    Rule(r"^(python[\d.]*|py)$", "The cluster has no command {0}. Write python or python3."),
    Rule(
        r"^(nvidia-smi|nvcc|git|gcc|g\+\+|make|curl|wget|unzip|ffmpeg|sudo|apt(?:-get)?|docker"
        r"|java|mpirun|srun|sbatch|bash)$",
        "The job's node has no {0}, which has to come with the cluster's image.",
    ),
)
_PACKAGES = {
    **{name: name for name in ("accelerate", "deepspeed", "papermill", "pytest", "uv", "poetry")},
    **{name: name for name in ("tensorboard", "mlflow", "wandb", "vllm", "jupyter", "dvc")},
    **dict.fromkeys(["hf", "huggingface-cli"], "huggingface_hub"),
    "torchrun": "torch",
}


def shell_failure(end: str) -> Diagnosis | None:
    """``end`` is the log's last lines."""
    landmark = end.rpartition("\n")[2]
    if reason := first_reason(RULES, end):
        return Diagnosis(reason, landmark)
    if (name := missing_command(end)) is None:
        return None
    if reason := first_reason(_BY_NAME, name):
        return Diagnosis(reason, landmark)
    missing = f"The command {shorten(name, 100)} was not found."
    if package := _PACKAGES.get(name):
        return Diagnosis(f"{missing} Add the package {package}.", landmark, package)
    similar = difflib.get_close_matches(name[:40], ["python", *_PACKAGES], n=1, cutoff=0.75)
    fix = "Check its name, and that a package or the cluster's image has it."
    return Diagnosis(f"{missing} {f'Did you mean {similar[0]}?' if similar else fix}", landmark)


def missing_command(end: str) -> str | None:
    """Returns the first command that was not found, since later errors may follow from it."""
    found = _NOT_FOUND.search(end)
    return found and (found["name"] or found["path"])
