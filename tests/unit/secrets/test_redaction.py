import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayjob_widgets as rw
from rayjob_widgets.secrets.redaction import redacted
from rayjob_widgets.widgets.core.secret_mask import SecretMask

SECRETS = ["abcabc", "abcabcX", "first line\nsecond line", "tny"]


def redact(chunks, has_ended=True):
    async def source():
        for chunk in chunks:
            yield chunk.encode()

    async def join():
        return b"".join([piece async for piece in redacted(source(), SECRETS, has_ended=has_ended)])

    return asyncio.run(join()).decode()


def test_secrets_become_stars_of_the_same_length():
    assert redact(["abcabcX abcabc second line tny"]) == "******* ****** *********** tny"
    assert redact(["key: abca"], has_ended=False) == "key: "


@given(st.lists(st.sampled_from(["a", "bc", "abc", "X", "\n", " ", "first", " line"])))
def test_where_a_log_is_split_makes_no_difference(chunks):
    whole = redact(["".join(chunks)])
    assert redact(chunks) == whole
    assert len(whole) == len("".join(chunks))
    for count in range(len(chunks)):
        assert whole.startswith(redact(chunks[:count], has_ended=False))


def test_a_commands_secrets_are_hidden_and_return_each_to_its_place():
    command = "HF_TOKEN=planted-1 a --token planted-2 && b --token 'planted-3' --max-tokens 100000"
    mask = SecretMask()
    hidden = mask.hide(command + " --token planted-4")
    assert "planted" not in hidden
    assert "100000" in hidden
    assert mask.reveal(mask.hide(hidden), "entrypoint") == command + " --token planted-4"


@pytest.mark.parametrize(
    ("entrypoint", "env"),
    [
        *(
            ("x", {name: "planted-1"})
            for name in ("secretKey", "OPENAI_KEY_2", "BASIC_AUTH", "DBPASS")
        ),
        ("x", {"DATABASE": "Server=a;Password=planted;Port=1"}),
        ("curl 'https://example.com/x?a=1&X-Amz-Signature=planted'", {}),
        ("x --wandb-key planted-1 --password 'abcdef&planted' --token \"my planted one\"", {}),
    ],
)
def test_more_forms_of_secret_are_masked(entrypoint, env):
    spec = rw.JobSpec(entrypoint, env=env)
    assert "planted" not in f"{spec} {spec.to_yaml()} {spec.to_python()}"


def test_plain_words_are_not_taken_for_secrets():
    command = "python train.py --sort-key accuracy abfss://data@example.com/data"
    spec = rw.JobSpec(command, env={"SPLIT_KEY": "train", "DB": "postgresql://postgres@db/x"})
    assert "{env:" not in spec.to_yaml()
    assert "•" not in repr(spec)


@pytest.mark.parametrize(
    ("field", "typed"),
    [
        *(("env", f"{start}HF_TOKEN=planted") for start in ("# ", "%env ", "set ", "A=1 ")),
        ("env", '"HF_TOKEN": "planted"'),
        ("env", "HF_TOKEN planted"),
        ("secrets", "planted9=="),
        ("pip_index_url", "https://me:planted/a@example.com/simple"),
    ],
)
def test_a_mistyped_secret_does_not_stay_in_the_form(field, typed):
    form = rw.SubmitForm(rw.LocalCluster().client(), rw.JobSpec("x"))
    widget = form._fields.by_name[field]
    widget.input.value = typed
    assert widget._mask.reveal(widget.input.value, field) == typed
    assert "planted" not in str([child.get_state() for child in widget.children])
    form.close()
