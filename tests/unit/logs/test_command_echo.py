"""Ray's quotation of a command is told from the command's output."""

import shlex

import pytest

from rayjob_widgets.model.command_echo import without_echo

COMMAND = "cat <<'END'\n\nloss: 0.5\nEND\necho \"it's done\""
OUTPUT = "loss: 0.5\nit's done"


@pytest.mark.parametrize(
    "quoted",
    [
        COMMAND,
        f"launcher {shlex.quote(COMMAND)}",
        COMMAND.replace("\n", "\r\n"),
    ],
)
def test_all_its_lines_go_and_the_same_text_as_output_stays(quoted):
    echo = f"Running entrypoint for job a: {quoted}"
    assert without_echo(f"{echo}\n{OUTPUT}", COMMAND).strip() == OUTPUT
    assert without_echo(f"{OUTPUT}\n{echo}", COMMAND).strip() == OUTPUT
    assert without_echo(OUTPUT, COMMAND) == OUTPUT


def test_no_output_goes_where_a_shell_has_joined_the_lines():
    log = "Running entrypoint for job a: train lr=1\nstart\nlr=1"
    assert without_echo(log, "train \\\n  lr=1\n") == "start\nlr=1"
