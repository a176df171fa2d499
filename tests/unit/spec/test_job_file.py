"""A job as a file and as code, and back."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayjob_widgets as rw

pytestmark = pytest.mark.oldest

SAMPLE = Path(__file__).parents[2] / "samples/job_file_v1/job.yaml"
SECRETS = {"API_KEY": "planted-key", "LICENCE": "planted-licence", "INDEX_PASSWORD": "planted%40pw"}
SPEC = rw.JobSpec(
    "python train.py --api-key planted-key '${env:LITERAL}'",
    name="Sample run",
    working_dir=".",
    excludes=["data/"],
    includes=["data/labels.csv"],
    pip=["numpy>=1.26"],
    env={"VERSION": "1.10", "CACHE": "no", "LICENCE": "planted-licence"},
    secrets=["LICENCE"],
    pip_index_url="https://me:planted%40pw@pip.example.com/simple",
    num_cpus=0.5,
    memory=4 * 1024**3,
    runtime_env={"config": {"setup_timeout_seconds": 900}},
)


@pytest.fixture(autouse=True)
def _secrets_in_the_environment():
    with mock.patch.dict(os.environ, SECRETS):
        yield


def round_trips(spec, folder):
    (folder / "job.yaml").write_text(spec.to_yaml(), "utf-8")
    names = {}
    exec(spec.to_python(), names)
    return rw.JobSpec.from_file(folder / "job.yaml"), names["spec"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_format_1_still_opens_however_saved(tmp_path, encoding, newline):
    (tmp_path / "job.yml").write_bytes(SAMPLE.read_text().replace("\n", newline).encode(encoding))
    assert rw.JobSpec.from_file(tmp_path / "job.yml") == SPEC


def test_secrets_are_written_as_references(tmp_path):
    assert "planted" not in SPEC.to_yaml() + SPEC.to_python() + repr(SPEC)
    assert round_trips(SPEC, tmp_path) == (SPEC, SPEC)
    del os.environ["LICENCE"]
    with pytest.raises(rw.InvalidInputError, match="variable LICENCE, which is not set"):
        rw.JobSpec.from_file(SAMPLE)


TEXT = st.lists(
    st.sampled_from(
        [*"$ \n\t'\"\\#:é😀\x85{}", "${env:A}", "planted-key", "no", "1.0", "null", "~"]
    )
).map("".join)


@given(TEXT, TEXT)
def test_any_text_survives(tmp_path, command, value):
    env = {"A": value, "API_KEY": "planted-key"}
    spec = rw.JobSpec(f"x{command}", env=env, runtime_env={"extra": [value, 1, 2.5, True, None]})
    assert round_trips(spec, tmp_path) == (spec, spec)
    assert "planted" not in spec.to_yaml() + spec.to_python()


def test_json_with_tabs_and_escapes(tmp_path):
    data = {"version": 1, "entrypoint": "echo 😀 \\ud83d", "env": {"LR": 1e-5}, "num_gpus": None}
    (tmp_path / "job.json").write_text(json.dumps(data, indent="\t"))
    expected = rw.JobSpec("echo 😀 \\ud83d", env={"LR": "1e-05"})
    assert rw.JobSpec.from_file(tmp_path / "job.json") == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a job file"),
        ("entrypoint: x", "begins with `version: 3`"),
        ("version: 4\nentrypoint: x", "Upgrade"),
        ("version: 1", "Give a command"),
        ("version: 1\nentrypoint: x\nworkdir: .", "Did you mean working_dir"),
        ("version: 1\nentrypoint: x\nentrypoint: y", "twice"),
        ("version: 1\nentrypoint: x\nmemory: 4", "job.yaml: .*Add a unit"),
        ("version: 1\nenv: {A_TOKEN: planted", "not valid YAML or JSON at line"),
        ("version: 1\npip: &a [x, *a]", "alias"),
        pytest.param("[" * 100_000, "20 levels", id="deep"),
        pytest.param("- a\n" * 100_000, "20,000 values", id="long"),
        pytest.param("#" * 3_000_000, "2 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(rw.InvalidInputError, match=words) as refusal:
        rw.JobSpec.from_file(tmp_path / "job.yaml")
    assert "planted" not in str(refusal.value)
