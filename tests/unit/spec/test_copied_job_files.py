"""A job file that has been through a chat or a web page."""

import pytest

import rayjob_widgets as rw

TEXT = "version: 3\nentrypoint: echo a\xa0b\nenv:\n  A: b\npip:\n  - tqdm\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "job.yaml").write_bytes(text.encode())
        return rw.JobSpec.from_file(path)

    return load


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        f"```yaml\n{TEXT}```\n",
        f"\n~~~\n{TEXT}~~~",
        TEXT.replace(": ", ":\xa0"),
        TEXT.replace("  ", "\xa0\xa0").replace("- ", "-\xa0"),
    ],
)
def test_it_is_read_and_its_values_stay_as_they_are(load, text, ending):
    spec = load(text.replace("\n", ending))
    assert (spec.entrypoint, spec.env, list(spec.pip)) == ("echo a\xa0b", {"A": "b"}, ["tqdm"])


def test_words_around_a_fence_are_named_as_the_cause(load):
    with pytest.raises(rw.InvalidInputError, match="Markdown fence, with more text outside"):
        load(f"Here it is:\n```\n{TEXT}```\n")
