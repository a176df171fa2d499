"""What the form says of a job that is still being typed."""

import pytest

from rayjob_widgets.widgets.form.spec_fields import SpecFields


def problems_while_typing(entrypoint):
    fields = SpecFields()
    fields.by_name["entrypoint"].take_draft(entrypoint)
    return fields.read_draft()[1]


@pytest.mark.parametrize("typed", ["", " \n", "python train.py"])
def test_a_blank_or_sound_entrypoint_is_no_problem(typed):
    assert problems_while_typing(typed) == []


@pytest.mark.parametrize(
    ("typed", "cause"), [("train --token •••", "secret was edited"), ("python a\0.py", "NUL")]
)
def test_any_other_fault_in_the_entrypoint_shows(typed, cause):
    [problem] = problems_while_typing(typed)
    assert problem.field == "entrypoint"
    assert cause in problem.message
