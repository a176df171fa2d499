"""What people paste, and the files that they already have."""

import shutil

import pytest

import rayjob_widgets as rw
from rayjob_widgets.spec.checks.submit_line import read_pasted
from tests.support.files import write_files
from tests.support.waiting import wait_until

RUNTIME_ENV = """\
working_dir: .
pip: [tqdm]
env_vars: {VERSION: 1.10, DEBUG: no}
config: {setup_timeout_seconds: 30}
"""
MANIFEST = """\
apiVersion: v1
kind: ConfigMap
data: {a: b}
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: sample}
spec:
  entrypoint: python train.py
  entrypointNumCpus: 0.5
  entrypointResources: '{"TPU": 1}'
  runtimeEnvYAML: |
    pip: [tqdm]
  rayClusterSpec:
    headGroupSpec: &group {rayStartParams: {}, replicas: 1}
    workerGroupSpecs: [{<<: *group, replicas: 2}]
---
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = {"train.py": "", "runtime_env.yaml": RUNTIME_ENV, "rayjob.yaml": MANIFEST}
    monkeypatch.chdir(write_files(tmp_path, files))
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "!python train.py --lr 1",
        "! python train.py --lr 1",
        "%run train.py --lr 1",
        "%run -i -t train --lr 1",
        "PS C:\\code> python train.py --lr 1",
        "%%bash\npython train.py --lr 1",
        "$ python train.py --lr 1",
        "(venv) me@box:~/code$ python train.py --lr 1\nloss=0.1",
        "> python train.py --lr 1",
        "```bash\n$ python train.py --lr 1\n```",
        "`python train.py --lr 1`",
        '"python train.py --lr 1"',
        "\u201cpython train.py --lr 1\u201d",
        "python\xa0train.py \u2014lr 1\u200b",
        'entrypoint="python train.py --lr 1",',
        'CMD ["python", "train.py", "--lr", "1"]',
        "train.py --lr 1",
        "ray job submit -- python train.py --lr 1",
        "!ray job submit --no-wait python train.py --lr 1",
        "ray job submit \\\r\n  --no-wait \\ \n  -- 'python train.py --lr 1'",
    ],
)
def test_the_command_is_found_in_what_was_pasted(text):
    [problem] = rw.JobSpec(text, working_dir=".").check()
    assert "Write JobSpec('python train.py --lr 1')." in problem.message


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --title '\u201cquoted\u201d \u2014dash'",
        "! grep -q nan log.txt",
        "> out.txt echo hi",
        "awk '{print}' <in.txt >out.txt; echo ${HOME} '<b>'",
        '"./my program"',
        "`which python` train.py",
        "echo ray job submit --no-wait",
        "for n in 1 2; do\nray job submit -- python train.py\ndone",
        "cat <<END\n\u201cText\u201d\nEND",
        "entrypoint=a; echo $entrypoint",
        "python train.py  # it's short",
        "python train.py --name \"it's\" --other it\\'s",
        "cat <<END\nIt's text\nEND",
    ],
)
def test_an_ordinary_command_is_left_alone(text):
    assert rw.JobSpec(text, working_dir=".").check() == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("python train.py --data <path-to-data>", "<path-to-data> looks like a blank"),
        ("python train.py\n  --lr 1", "has no backslash"),
        ("python train.py --lr {lr}", "No parameter is named lr"),
        ("python train.py --name it's", "A quote in the command is not closed"),
        ('python train.py --name "first run', "A quote in the command is not closed"),
    ],
)
def test_an_unfinished_command_is_warned_of(text, words):
    [problem] = rw.JobSpec(text, working_dir=".").check()
    assert (words in problem.message, problem.is_error) == (True, False)


def test_a_submit_line_becomes_its_fields():
    line = (
        "export RAY_ADDRESS=http://ray.example.com\ncd code && ray job submit --working-dir=$PWD "
        """--runtime-env-json '{"env_vars": {"HF_TOKEN": "planted"}}' --entrypoint-num-gpus 1 """
        """--entrypoint-resources '{"TPU": 2}' --no-wait -- python train.py --name "a  b" $X"""
    )
    pasted = read_pasted(line)
    spec = rw.JobSpec(pasted.command, **pasted.fields)
    assert spec == rw.JobSpec(
        'python train.py --name "a  b" $X',
        working_dir="code",
        runtime_env={"env_vars": {"HF_TOKEN": "planted"}},
        num_gpus=1,
        resources={"TPU": 2},
    )
    with pytest.raises(rw.InvalidInputError, match=r"working_dir='code'.*address") as refusal:
        rw.RayJobClient("127.0.0.1:1").submit(rw.JobSpec(line))
    assert "planted" not in str(refusal.value)


def test_a_notebooks_cell_becomes_its_fields():
    pasted = read_pasted("%pip install -q torch 'numpy<2'\n%env SEED=1\n!python train.py")
    assert pasted.fields == {"pip": ["torch", "numpy<2"], "env": {"SEED": "1"}}
    assert pasted.command == "python train.py"


@pytest.mark.parametrize(
    ("text", "words"), [("import ray\nray.init()", "Python code"), (MANIFEST, "manifest")]
)
def test_what_is_no_command_is_named(text, words):
    [problem] = rw.JobSpec(text).check()
    assert problem.is_error
    assert words in problem.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_runtime_env_file(project, encoding):
    (project / "runtime_env.yaml").write_bytes(RUNTIME_ENV.replace("\n", "\r\n").encode(encoding))
    assert rw.JobSpec("true", runtime_env="runtime_env.yaml").runtime_env == {
        "working_dir": ".",
        "pip": ["tqdm"],
        "env_vars": {"VERSION": "1.10", "DEBUG": "no"},
        "config": {"setup_timeout_seconds": 30},
    }


def test_a_manifest_loads_and_says_what_did_not(caplog):
    assert rw.JobSpec.from_file("rayjob.yaml") == rw.JobSpec(
        "python train.py",
        name="sample",
        num_cpus=0.5,
        resources={"TPU": 1},
        runtime_env={"pip": ["tqdm"]},
    )
    assert "Only the manifest's job is loaded" in caplog.text


def test_a_file_in_the_wrong_place_is_named_for_what_it_is(project):
    write_files(project, {"c.yaml": "apiVersion: ray.io/v1\nkind: RayCluster"})
    with pytest.raises(rw.InvalidInputError, match="manifest of RayCluster"):
        rw.JobSpec.from_file("c.yaml")
    with pytest.raises(rw.InvalidInputError, match=r"runtime_env='runtime_env\.yaml'"):
        rw.JobSpec.from_file("runtime_env.yaml")
    with pytest.raises(rw.InvalidInputError, match="is a Kubernetes manifest"):
        rw.JobSpec("true", runtime_env="rayjob.yaml")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_script_is_looked_for_in_an_archive(project, kind):
    write_files(project, {"in/code/main.py": "", "in/train.py": ""})
    archive = shutil.make_archive("packed", kind, "in")

    def messages(script):
        return [
            problem.message
            for problem in rw.JobSpec(f"python {script}", working_dir=archive).check()
        ]

    assert messages("train.py") == []
    assert "Did you mean train.py?" in messages("trian.py")[0]
    assert "cd code &&" in messages("main.py")[0]
    (project / archive).write_text("<html>")
    assert "cannot be unpacked" in messages("train.py")[0]


def test_the_form_takes_a_submit_line_and_each_kind_of_file(scripted):
    form = rw.SubmitForm(rw.RayJobClient(scripted.address))
    line = "ray job submit --runtime-env runtime_env.yaml --no-wait -- python train.py"
    form._fields.entrypoint.input.value = line
    fields = {"working_dir": ".", "pip": ["tqdm"], "env": {"VERSION": "1.10", "DEBUG": "no"}}
    fields["runtime_env"] = {"config": {"setup_timeout_seconds": 30}}
    assert form.spec == rw.JobSpec("python train.py", **fields)
    form._on_load("rayjob.yaml")
    wait_until(lambda: "Only the manifest" in form._feedback.value)
    assert (form.spec.name, form.spec.pip, form.spec.env) == ("sample", ("tqdm",), {})
    form._on_load("runtime_env.yaml")
    wait_until(lambda: form.spec.env == fields["env"])
    assert (form.spec.name, form.spec.entrypoint) == ("sample", "python train.py")
    form.close()


def test_a_problem_clears_when_its_cause_does(scripted, project):
    (project / "checkpoints").mkdir()
    spec = rw.JobSpec("python new.py", working_dir=".")
    form = rw.SubmitForm(rw.RayJobClient(scripted.address), spec)
    error, warning = (form._fields.by_name[name].remarks for name in ("entrypoint", "working_dir"))
    wait_until(lambda: "There is no new.py" in error.value and "checkpoints" in warning.value)
    (project / "new.py").touch()
    wait_until(lambda: not error.value)
    (project / "checkpoints").rmdir()
    wait_until(lambda: not warning.value)
    form.close()
