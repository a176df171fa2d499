import dataclasses
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayjob_widgets as rw
from rayjob_widgets.secrets.detection import is_secret
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.spec.job_fields import job_variables
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.parsing import typed_text
from rayjob_widgets.spec.pip import typed_packages


def test_values_take_their_normal_form():
    spec = rw.JobSpec(
        " python a.py ",
        working_dir=Path("src"),
        py_modules=json,
        env={"EPOCHS": 3},
        pip_trusted_hosts="https://user:pw@a.example.com:8443/simple, b.example.com",
        pip_extra_index_urls="https://a.example.com/s https://b.example.com/s",
    )
    assert spec.entrypoint == "python a.py"
    assert spec.working_dir == "src"
    assert spec.py_modules == (json.__path__[0],)
    assert spec.env == {"EPOCHS": "3"}
    assert spec.pip_trusted_hosts == ("a.example.com:8443", "b.example.com")
    assert len(spec.pip_extra_index_urls) == 2
    assert dataclasses.replace(spec) == spec


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("memory", "4Gi", 4 * 1024**3),
        ("memory", "4 GB", 4 * 10**9),
        ("memory", "1.5gib", 3 * 2**29),
        ("memory", "500M", 5 * 10**8),
        ("memory", 8e9, 8 * 10**9),
        ("num_cpus", "500m", 0.5),
        ("num_cpus", " 2 ", 2),
        ("num_gpus", ".25", 0.25),
    ],
)
def test_quantities(field, written, value):
    assert getattr(rw.JobSpec("x", **{field: written}), field) == value


@pytest.mark.parametrize(
    ("arguments", "field", "words"),
    [
        ({"entrypoint": " "}, "entrypoint", "Give a command"),
        ({"entrypoint": ["python", "a.py"]}, "entrypoint", "takes text"),
        ({"memory": 4}, "memory", "Add a unit"),
        ({"memory": "500m"}, "memory", "ambiguous"),
        ({"memory": "lots"}, "memory", "not a size"),
        ({"num_cpus": -1}, "num_cpus", "not an amount"),
        ({"num_cpus": "1,5"}, "num_cpus", "not an amount"),
        ({"num_gpus": float("nan")}, "num_gpus", "not an amount"),
        ({"env": ["A=1"]}, "env", "takes a dict"),
        ({"env": {"A": None}}, "env", "text or a number"),
        ({"env": {"A=B": "1"}}, "env", "'='"),
        ({"pip_index_url": "pip.example.com"}, "pip_index_url", "must be a URL"),
        ({"pip": ["a"], "runtime_env": {"pip": ["b"]}}, "pip", "Keep one"),
        (
            {"pip_index_url": "https://a.example.com", "env": {"PIP_INDEX_URL": "https://b"}},
            "pip_index_url",
            "set twice",
        ),
    ],
)
def test_a_bad_value_names_its_field_and_the_fix(arguments, field, words):
    with pytest.raises(rw.InvalidInputError, match=words) as raised:
        rw.JobSpec(**{"entrypoint": "x", **arguments})
    assert raised.value.field == field


@pytest.mark.parametrize(
    "job_id", ["a/b", "a?b#c%d", "{a}", "x" * 300, "é" * 101, "..", " a", "a\nb", "a\\b", 7]
)
def test_ids_that_ray_mishandles_are_refused(job_id):
    with pytest.raises(rw.InvalidInputError, match="job id"):
        rw.JobSpec("x", submission_id=job_id)


@pytest.mark.parametrize(
    ("name", "entrypoint", "stem"),
    [
        (None, "python src/train_net.py --lr 1", "train-net"),
        (None, "python -m pkg.main", "pkg-main"),
        (None, "nvidia-smi", "job"),
        ("My Run #2", "python a.py", "my-run-2"),
        ("学習", "python a.py", "job"),
    ],
)
def test_generated_ids_are_readable(name, entrypoint, stem):
    assert new_job_id(name, entrypoint).rpartition("-")[0] == stem


def test_index_fields_become_pips_variables():
    spec = rw.JobSpec(
        "x",
        pip_index_url="https://a.example.com/s",
        pip_extra_index_urls=["https://b.example.com/s", "https://c.example.com/s"],
        pip_trusted_hosts=["a.example.com"],
    )
    assert job_variables(spec) == {
        "PIP_INDEX_URL": "https://a.example.com/s",
        "PIP_EXTRA_INDEX_URL": "https://b.example.com/s https://c.example.com/s",
        "PIP_TRUSTED_HOST": "a.example.com",
    }


def test_the_repr_holds_no_secret():
    spec = rw.JobSpec(
        "python a.py --key hunter22",
        env={"HF_TOKEN": "hunter22", "EPOCHS": "3"},
        pip=["x @ git+https://ghp_abc@example.com/x.git"],
        pip_index_url="https://me:p@ss@pip.example.com/simple",
        runtime_env={"env_vars": {"DB_PASSWORD": "xyz"}},
    )
    for secret in ("hunter22", "ghp_abc", "p@ss", "ss@", "xyz"):
        assert secret not in repr(spec)
    assert "'EPOCHS': '3'" in repr(spec)


@pytest.mark.parametrize(
    "variable",
    [
        *("HF_TOKEN=hf_abcdef", "aws_secret_access_key=abc/def", "WANDB_API_KEY=0123456789abcdef"),
        *("PGPASSWORD=hunter", "DB_PASSWORD=123456", "API_TOKEN=12345678"),
    ],
)
def test_what_counts_as_secret(variable):
    assert is_secret(*variable.split("="))


@pytest.mark.parametrize(
    "variable",
    [
        *("TOKENIZERS_PARALLELISM=false", "MAX_TOKENS=100000", "PATH=/usr/bin", "MONKEY=banana"),
        *("MAX_TOKEN_COUNT=100000", "TOKEN_BUDGET=250000", "TOKEN_DROPOUT=0.100000"),
        *("PAD_TOKEN=<|pad|>", "SORT_KEY=val_loss", "HF_TOKEN_PATH=/home/token", "USE_AUTH=true"),
    ],
)
def test_ordinary_settings_are_not_secrets(variable):
    assert not is_secret(*variable.split("="))


def test_a_name_can_be_declared_no_secret():
    fields = {"entrypoint": "run --split-token abcdefgh", "env": {"LEAD_TOKEN": "ijklmnop"}}
    assert not {"abcdefgh", "ijklmnop"} & set(re.findall(r"\w+", repr(rw.JobSpec(**fields))))
    shown = repr(rw.JobSpec(**fields, not_secrets=["LEAD_TOKEN", "--split-token"]))
    assert {"abcdefgh", "ijklmnop"} <= set(re.findall(r"\w+", shown))


def test_gits_own_user_is_no_secret():
    assert mask_text("git+ssh://git@example.com/a@v1") == "git+ssh://git@example.com/a@v1"


@pytest.mark.parametrize(
    ("typed", "packages"),
    [
        (" reqs/dev.txt ", "reqs/dev.txt"),
        ("numpy pandas", ["numpy", "pandas"]),
        ("numpy>=1,<3, ray[data,tune]", ["numpy>=1,<3", "ray[data,tune]"]),
        ("numpy >= 1.2 tqdm", ["numpy >= 1.2", "tqdm"]),
        ("!pip install -qU --pre a -i https://x/s", ["--pre", "a", "-i https://x/s"]),
        ("pip install -r requirements.txt", ["-r requirements.txt"]),
        ("requirements.txt ruamel.yaml", ["-r requirements.txt", "ruamel.yaml"]),
        ("%pip install -U 'a>=1' b", ["a>=1", "b"]),
        ('a; python_version < "3.12"\n-r more.txt', ['a; python_version < "3.12"', "-r more.txt"]),
    ],
)
def test_typed_packages(typed, packages):
    assert typed_packages.parse_packages(typed) == packages


def test_typed_variables():
    text = "\ufeff# note\r\nexport A=1\r\n\r\nB = 'two words'\nC=\nD=$A"
    assert typed_text.parse_variables(text) == {"A": "1", "B": "two words", "C": "", "D": "$A"}
    expanded = typed_text.parse_variables("A=/a\nB=${A}/b\nC='${A}'\nD=${OTHER}")
    assert list(expanded.values()) == ["/a", "/a/b", "${A}", "${OTHER}"]
    assert typed_text.parse_variables(typed_text.format_variables(expanded)) == expanded
    with pytest.raises(rw.InvalidInputError, match="may hold two variables"):
        typed_text.parse_variables("A=1 B=2")
    with pytest.raises(rw.InvalidInputError, match="Line 3 is not NAME=value"):
        typed_text.parse_variables("A=1\n\noops\n")


@given(st.dictionaries(st.from_regex(r"[A-Z_]{1,5}", fullmatch=True), st.text(" a#'\"\\\n$=é")))
def test_variables_survive_the_form(variables):
    assert typed_text.parse_variables(typed_text.format_variables(variables)) == variables
