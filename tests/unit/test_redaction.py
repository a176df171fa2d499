import asyncio

from hypothesis import given
from hypothesis import strategies as st

from rayjob_widgets.logs.redaction import redacted
from rayjob_widgets.widgets.vault import Vault

SECRETS = ["abcabc", "abcabcX", "first line\nsecond line", "tiny"]


def redact(chunks, has_ended=True):
    async def source():
        for chunk in chunks:
            yield chunk.encode()

    async def join():
        return b"".join([each async for each in redacted(source(), SECRETS, has_ended=has_ended)])

    return asyncio.run(join()).decode()


def test_secrets_become_stars_of_the_same_length():
    assert redact(["abcabcX abcabc second line tiny"]) == "******* ****** *********** tiny"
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
    vault = Vault(is_command=True)
    hidden = vault.hide(command + " --token planted-4")
    assert "planted" not in hidden
    assert "100000" in hidden
    assert vault.reveal(vault.hide(hidden), "entrypoint") == command + " --token planted-4"
