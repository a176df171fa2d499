import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayjob_widgets as rw
from rayjob_widgets.spec.params import fill_in
from tests.support.kernels import new_kernel


@settings(max_examples=40)
@given(st.text(" '\"$`\\(){}#;*\né-x", max_size=8))
def test_a_value_stays_one_word_of_text(value):
    command = """# it's\nprintf '%s|' {x} "<{x}>" '<{x}>' \\"{x} ${x} {y} '{}'"""
    printed = subprocess.check_output(
        ["sh", "-c", fill_in(command, {"x": value})], text=True, env={}
    )
    assert printed == f'{value}|<{value}>|<{value}>|"{value}|{{y}}|{{}}|'


@pytest.mark.parametrize(
    "command", ["cat <<E\n{x}\nE", 'echo "$(echo {x})"', "echo `{x}`", "# {x}"]
)
def test_a_value_is_refused_where_no_quoting_is_safe(command):
    assert "0.5" in fill_in(command, {"x": 0.5})
    assert "cannot be quoted" in rw.JobSpec(command, params={"x": "a\n$(b)"}).check()[0].message


def test_a_commands_parameters_are_checked():
    assert rw.JobSpec("a {x}", params={"x": np.float32(0.5)}).params == {"x": 0.5}
    assert "has no {lr}" in rw.JobSpec("a {rl}", params={"lr": 1}).check()[0].message
    assert "named n" in rw.JobSpec("a {lr} {n} ${x}", params={"lr": 1}).check()[0].message
    assert rw.JobSpec("a {token}", params={"token": "abcdefgh"}).check()[0].is_error
    with pytest.raises(rw.InvalidInputError, match="Save it to a file"):
        rw.JobSpec("a {x}", params={"x": np.zeros(3)})


def test_a_spec_keeps_the_values_that_it_was_given():
    spec = rw.JobSpec(dict, params={"config": (config := {"lr": 1})})
    config["lr"] = 2
    assert spec.params == {"config": {"lr": 1}}


@pytest.mark.parametrize(
    ("entrypoint", "values"),
    [("a {v} {m} {lr}", ["3.10", "0,1", 0.5]), ("a.ipynb", [3.1, "0,1", 0.5])],
)
def test_the_form_gives_a_command_what_was_typed(node, entrypoint, values):
    form = rw.SubmitForm(node.client, rw.JobSpec(entrypoint))
    form._fields.by_name["params"].text = "v=3.10\nm='0,1'\nlr=0.5"
    assert [*form.spec.params.values()] == values
    form._fields.by_name["params"].text = "lr=0.1, epochs=3"
    assert not form._fields.by_name["params"].check()
    form.close()


def test_a_job_runs_again_with_other_parameters_after_a_restart(node):
    node.client.submit(rw.JobSpec("echo {lr} {tag}", params={"lr": 0.1, "tag": "a b"})).wait(60)
    new_kernel()
    [job] = rw.history()
    again = job.resubmit(params={"lr": 0.3})
    assert (again.wait(60).entrypoint, again.params) == (
        "echo 0.3 'a b'",
        {"lr": 0.3, "tag": "a b"},
    )
    with pytest.raises(rw.InvalidInputError, match=r"no \{rl\}"):
        job.resubmit(params={"rl": 1})
