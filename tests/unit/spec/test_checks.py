"""Mistakes that are caught before a submit."""

import os
import subprocess
import sys

import pytest

import rayjob_widgets as rw
from rayjob_widgets.spec.editing import with_package
from rayjob_widgets.spec.pip.local_settings import own_index_settings
from rayjob_widgets.spec.runtime_env import folder_of
from rayjob_widgets.spec.upload.survey import survey
from tests.support.files import write_files

pytestmark = pytest.mark.oldest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = dict.fromkeys(["src/train.py", "src/logging_tools.py", "src/model.pkl"], "")
    monkeypatch.chdir(write_files(tmp_path, {**files, "src/.gitignore": "*.pkl\nlog*"}))
    return tmp_path


@pytest.mark.parametrize(
    ("entrypoint", "fields", "field", "words"),
    [
        ("python trian.py", {}, "entrypoint", "Did you mean train.py?"),
        ("A=1 python3 -u src/train.py --lr 1", {}, "entrypoint", "named twice. Write train.py."),
        ("python main.py", {}, "entrypoint", "Save the script there"),
        ("python train.py", {"working_dir": "."}, "entrypoint", "Did you mean src/train.py?"),
        ("python logging_tools.py", {}, "entrypoint", "(log* in .gitignore)"),
        ("torchrun --standalone --nnodes 1 trian.py a.py", {}, "entrypoint", "no trian.py"),
        ("python -m torch.distributed.run --nnodes=1 trian.py", {}, "entrypoint", "no trian.py"),
        ("uv run --with torch --frozen python -X dev trian.py", {}, "entrypoint", "no trian.py"),
        ("timeout 1h uv run accelerate launch \\\n trian.py", {}, "entrypoint", "no trian.py"),
        ("mpirun -np 2 python trian.py", {}, "entrypoint", "no trian.py"),
        ("uv run trian.py", {}, "entrypoint", "no trian.py"),
        ("true", {"working_dir": "s3://bucket/code/"}, "working_dir", "only archives"),
        ("true", {"py_modules": ["https://github.com/a/b"]}, "py_modules", "HEAD.zip"),
        ("true", {"working_dir": "src/train.py"}, "working_dir", "no folder at"),
        ("true", {"pip": ["runtime_env.yaml"]}, "pip", "as runtime_env"),
        ("./run.sh", {}, "entrypoint", "There is no run.sh"),
        ("python train.py", {"excludes": ["*.py"]}, "entrypoint", "(*.py in excludes)"),
        ("true", {"pip": ["numpy=1.26"]}, "pip", "Write numpy==1.26."),
        ("true", {"pip": ["numpy=>1"]}, "pip", "with the = last"),
        ("true", {"pip": ["numpy pandas"]}, "pip", "to itself"),
        ("true", {"pip": ["a; " + "(" * 3000]}, "pip", "not a requirement"),
        ("true", {"pip": ["torch --index-url https://x/s"]}, "pip", "its own line"),
        ("true", {"pip": ["--pre torch"]}, "pip", "its own line"),
        ("true", {"pip": ["--upgrade"]}, "pip", "not an option"),
        ("true", {"pip": ["requirements.txt"]}, "pip", "is a file"),
        ("true", {"pip": ["-e ../other"]}, "pip", "cannot see ../other"),
        ("true", {"pip": "numpy==1.2 " * 40}, "pip", "no requirements file"),
        ("true", {"working_dir": "a" * 300}, "working_dir", "no folder at"),
        ("true", {"pip": ["a"] * 5001}, "pip", "over 5,000"),
        ("true", {"py_modules": ["nope"]}, "py_modules", "There is nothing at"),
        ("true", {"working_dir": "nope"}, "working_dir", "no folder at"),
    ],
)
def test_an_error_is_found_and_stops_a_submit(entrypoint, fields, field, words):
    spec = rw.JobSpec(entrypoint, **{"working_dir": "src", **fields})
    [problem] = spec.check()
    assert (problem.field, problem.is_error) == (field, True)
    assert words in problem.message
    with pytest.raises(rw.InvalidInputError) as refusal:
        rw.RayJobClient("127.0.0.1:1").submit(spec)
    assert str(refusal.value) == problem.message


@pytest.mark.parametrize(
    "entrypoint",
    [
        "python ./train.py other.py",
        "python -m other",
        "python -c 'import other.py'",
        "cd sub && python other.py",
        "python /in/the/image.py",
        "python $SCRIPT.py",
        "uv run --frozen ruff other.py",
        "uv run --directory sub python other.py",
        "torchrun -m other out.py",
        "python ../other.py",
    ],
)
def test_what_cannot_be_known_is_not_refused(entrypoint):
    pip = [
        'a[b]>=1,<2; python_version < "4"',
        "b==1 --hash=sha256:00",
        "-e .[x]",
        "--pre -f .",
        "d @ git+https://d",
    ]
    assert rw.JobSpec(entrypoint, working_dir="src", pip=pip).check() == []


def test_checking_needs_no_other_import():
    code = "import rayjob_widgets as rw; assert rw.JobSpec('true').check() == []"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_warnings(project):
    write_files(project, {"src/checkpoints/a.pt": "", "elsewhere/b": ""})
    (project / "src/data").symlink_to(project / "elsewhere")
    spec = rw.JobSpec("true", working_dir="src", pip_index_url="http://pip.example.com/simple")
    problems = [*spec.check(), *rw.JobSpec("python src/train.py").check()]
    assert not any(problem.is_error for problem in problems)
    expected = ["Trust pip.example.com", "checkpoints/", "copies: data/", "No folder is uploaded"]
    assert all(words in str(problem) for words, problem in zip(expected, problems, strict=True))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"runtime_env": {"env": {"A": "1"}}}, "Did you mean env_vars?"),
        ({"runtime_env": {"workingdir": "."}}, "Did you mean working_dir?"),
        ({"pip": ["six @ file:///home/conda/six_1/work", "a @ file:///b"]}, "Write six==VERSION"),
        ({"runtime_env": {"conda": {"dependencies": ["pip", {"pip": ["-r r.txt"]}]}}}, "-r r.txt"),
        ({"env": {"SMALL": "a", "PROMPT": "a" * 140_000}}, "the largest is PROMPT"),
        ({"entrypoint": "python -m logging_tools", "working_dir": "src"}, "log* in .gitignore"),
    ],
)
def test_what_ray_would_ignore_or_fail_on_is_warned_of(fields, words):
    [problem] = rw.JobSpec(**{"entrypoint": "true", **fields}).check()
    assert words in problem.message
    assert not problem.is_error


def test_a_pin_of_another_ray(scripted):
    client = rw.RayJobClient(scripted.address)
    assert rw.JobSpec("true", pip=["ray[train]>=2.9", "ray-tools==1", "ray"]).check(client) == []
    spec = rw.JobSpec("true", pip=["Ray[default] == 2.12.0 --hash=sha256:00"])
    with pytest.raises(rw.InvalidInputError, match=r"ray==2.12.0 differs .* Ray 2.61.0. Remove"):
        client.submit(spec)


def test_the_survey_names_each_rule_and_includes_beat_them(project):
    files = ["env/pyvenv.cfg", ".git/HEAD", ".kube/config", "checkpoint-5/a", "logs/a", "logs/keep"]
    write_files(
        project / "src", {**dict.fromkeys(files, ""), "checkpoints/__init__.py": "x" * 9000}
    )
    includes = ["model.pkl", "logs/keep", "./logging_tools.py"]
    spec = rw.JobSpec("python logging_tools.py", working_dir="src", includes=includes)
    found = survey(folder_of(spec, project))
    assert {rule: str(tally) for rule, tally in found.skipped.items()} == {
        "version control": ".git/",
        "credentials": ".kube/",
        "checkpoints": "checkpoint-5/",
        "environments": "env/",
        "log* in .gitignore": "logs/a",
    }
    assert found.files == 6
    assert found.largest.startswith("checkpoints/ (9 kB), ")
    assert not any(problem.is_error for problem in spec.check())


def test_an_unreadable_file_is_named(monkeypatch):
    """Its mode alone would not stop root, as which tests may run."""
    monkeypatch.setattr(os, "access", lambda path, _: not path.endswith("train.py"))
    [problem] = rw.JobSpec("true", working_dir="src").check()
    assert "train.py: Permission denied" in problem.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dotenv_file_however_saved(project, encoding):
    text = '# note\r\nexport A=1\r\nB = "two words" # why\r\nC="two\r\nlines"\r\n'
    (project / ".env").write_bytes(text.encode(encoding))
    expected = {"A": "1", "B": "two words", "C": "two\nlines"}
    assert rw.JobSpec("x", env=".env").env == rw.JobSpec("x", env=text).env == expected
    with pytest.raises(rw.InvalidInputError, match=r"Cannot read .*other\.env"):
        rw.JobSpec("x", env="other.env")


def test_this_machines_pip_settings(project, monkeypatch):
    conf = "[global]\nindex_url = https://a.example.com\ntrusted-host = a\n[install]\n"
    conf += "extra-index-url =\n  file:///wheels\n  https://b.example.com\n"
    monkeypatch.setenv(
        "PIP_CONFIG_FILE", str(write_files(project, {"pip.conf": conf}) / "pip.conf")
    )
    monkeypatch.setenv("PIP_TRUSTED_HOST", "b c")
    assert own_index_settings() == {
        "pip_index_url": ["https://a.example.com"],
        "pip_extra_index_urls": ["https://b.example.com"],
        "pip_trusted_hosts": ["b", "c"],
    }


def test_a_package_is_added_wherever_the_others_are():
    assert with_package(rw.JobSpec("x", pip="r.txt"), "a").pip == ("-r r.txt", "a")
    assert with_package(rw.JobSpec("x", runtime_env={"pip": ["b"]}), "a").pip == ("b", "a")
    with_uv = with_package(rw.JobSpec("x", runtime_env={"uv": ["b"]}), "a")
    assert with_uv.runtime_env == {"uv": {"packages": ["b", "a"]}}
