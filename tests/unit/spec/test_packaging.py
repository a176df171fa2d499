import os
import random
import zipfile
from types import SimpleNamespace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.spec import job_files
from rayjob_widgets.spec.upload import packaging, survey
from tests.support.files import write_files

pytestmark = pytest.mark.oldest


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", {"train.py": "print(1)"})


@pytest.fixture
def prepared(project, tmp_path_factory):
    def prepare(**fields):
        files = job_files.scan(rw.JobSpec("x", runner=False, **fields), project)
        packed = job_files.pack(files, tmp_path_factory.mktemp("zip"))
        return SimpleNamespace(runtime_env=packed.files.runtime_env, packages=packed.packages)

    return prepare


def names(prepared):
    with zipfile.ZipFile(prepared.packages[0]) as archive:
        return set(archive.namelist())


def test_the_name_follows_content_alone(project, prepared):
    first = prepared(working_dir=".").runtime_env
    os.utime(project / "train.py", (0, 0))
    assert prepared(working_dir=str(project)).runtime_env == first
    (project / "train.py").chmod(0o755)
    second = prepared(working_dir=".").runtime_env
    (project / "train.py").write_text("print(2)")
    third = prepared(working_dir=".").runtime_env
    assert len({env["working_dir"] for env in (first, second, third)}) == 3


def test_odd_entries_do_not_stop_the_upload(project, prepared, tmp_path):
    write_files(project, {".git/HEAD": "", "données/é.csv": "1", "__pycache__/a.pyc": ""})
    (project / "loop").symlink_to(project)
    (project / "self").symlink_to(project / "self")
    (project / "broken").symlink_to("nowhere")
    (project / "outside").symlink_to(write_files(tmp_path / "outside", {"b.py": ""}))
    (project / "empty").mkdir()
    os.mkfifo(project / "pipe")
    assert names(prepared(working_dir=".")) == {
        "train.py",
        "données/é.csv",
        "outside/b.py",
        "empty/",
    }


def test_a_folder_over_the_limit_names_the_culprit(project, prepared):
    (project / "weights").mkdir()
    with (project / "weights/model.bin").open("wb") as file:
        file.truncate(survey.MAX_BYTES + 1)
    with pytest.raises(rw.InvalidInputError, match=r"500 MiB.*weights/ \(524 MB\).*\.rayignore"):
        prepared(working_dir=".")


def test_an_archive_over_the_limit_is_refused(project, prepared, monkeypatch):
    monkeypatch.setattr(packaging, "MAX_PACKAGE_BYTES", 10_000)
    (project / "noise.bin").write_bytes(random.Random(0).randbytes(20_000))
    with pytest.raises(rw.InvalidInputError, match=r"when compressed.*noise\.bin"):
        prepared(working_dir=".")


def test_the_archive_keeps_modes_and_names(project, prepared):
    write_files(project, {"é/run.sh": "one two"})
    (project / "é/run.sh").chmod(0o700)
    os.utime(project / "é/run.sh", (0, 0))  # Before any date that a ZIP file can hold.
    with zipfile.ZipFile(prepared(working_dir=".").packages[0]) as archive:
        assert archive.read("é/run.sh") == b"one two"
        assert archive.getinfo("é/run.sh").external_attr >> 16 == 0o100755


def test_a_rebuilt_wheel_gets_a_new_name(project, prepared):
    wheel = project / "tools-1.0-py3-none-any.whl"
    uris = set()
    for content in (b"one", b"two"):
        wheel.write_bytes(content)
        uris.update(prepared(py_modules=[wheel]).runtime_env["py_modules"])
    assert len(uris) == 2


def test_remote_uris_and_other_keys_pass_through(prepared):
    given = {
        "working_dir": "s3://bucket/code.zip",
        "py_modules": ["https://example.com/m.zip"],
        "config": {"setup_timeout_seconds": 5},
        "anything": [1],
    }
    result = prepared(runtime_env=given)
    assert (result.runtime_env, result.packages) == (given, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_requirements_however_saved(project, prepared, encoding, newline):
    text = "# café\n--extra-index-url https://e.example.com/s\n\n"
    text += "a>=1,<2  # why\nb==1 \\\n --hash=x\n-r sub/more.txt"
    (project / "requirements.txt").write_bytes(text.replace("\n", newline).encode(encoding))
    write_files(project, {"sub/more.txt": "c\n-r ../requirements.txt\n"})
    assert prepared(pip="requirements.txt").runtime_env["pip"]["packages"][:-1] == [
        "--extra-index-url https://e.example.com/s",
        "a>=1,<2",
        "b==1  --hash=x",
        "c",
    ]


def test_where_a_requirements_file_is_looked_for(project, prepared):
    write_files(project, {"r.txt": "outer", "job/r.txt": "inner"})
    ours = prepared(working_dir="job", pip="r.txt")
    rays = prepared(runtime_env={"working_dir": "job", "pip": "r.txt"})
    assert ours.runtime_env["pip"]["packages"] == ["inner"]
    assert rays.runtime_env["pip"]["packages"] == ["outer"]
    with pytest.raises(rw.InvalidInputError, match=r"job/no\.txt or .*project/no\.txt"):
        prepared(working_dir="job", pip="no.txt")


def test_a_given_index_beats_the_one_in_the_file(prepared):
    pip = ["--index-url https://file.example.com/s", "a"]
    assert prepared(pip=pip).runtime_env["pip"]["packages"][:2] == pip
    packages = prepared(pip=pip, pip_index_url="https://u:pw@x.example.com").runtime_env["pip"]
    assert packages["packages"][0] == "a"
    assert "pw" not in str(packages)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"working_dir": "nope"}, "no folder at"),
        ({"runtime_env": {"pip": {"pip_check": True}}}, "needs the key 'packages'"),
        ({"pip": ["a"], "runtime_env": {"conda": "base"}}, "one installer"),
        ({"runtime_env": {"worker_process_setup_hook": print}}, "cannot be sent"),
        ({"pip": ["-c train.py"]}, "cannot see the constraints file"),
    ],
)
def test_what_cannot_be_sent_is_refused(prepared, fields, words):
    with pytest.raises(rw.InvalidInputError, match=words):
        prepared(**fields)
