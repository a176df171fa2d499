"""What a job gets in another way, or what we wrote, stays out of its upload, visibly."""

from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.spec.job_files import scan
from rayjob_widgets.spec.upload import packaging
from rayjob_widgets.widgets.form import review
from rayjob_widgets.widgets.form.field import Field
from rayjob_widgets.widgets.form.remedies import VolumeOffer
from rayjob_widgets.widgets.form.submit_form import SubmitForm
from tests.support.files import write_files
from tests.support.waiting import wait_until


def uploaded(**fields):
    return sorted(scan(rw.JobSpec("true", working_dir=".", **fields), Path.cwd()).hashes)


def sparse(name, megabytes):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("wb") as file:
        file.truncate(megabytes * 10**6)


def test_downloads_and_saved_logs_stay_out_until_they_are_the_users(node):
    Path("train.py").touch()
    spec = rw.JobSpec("touch a b", working_dir=".", outputs=["a", "b"])
    (job := node.client.submit(spec)).wait()
    job.download("out")
    loop.run(export_log([b"line"], "run"))
    assert uploaded() == ["train.py"]
    [warning] = spec.check()
    assert "downloads and saved logs: out/a, out/b, run.log. List in includes" in warning.message
    assert uploaded(includes=["out/a"]) == ["out/a", "train.py"]
    Path("out/b").write_text("edited")
    assert uploaded() == ["out/b", "train.py"]


def test_inputs_and_local_checkpoints_stay_out(node):
    write_files(Path(), {"train.py": "", "cats/a": "", "data/b": "", "ckpt/state": ""})
    fields = {"inputs": {"data": "cats"}, "checkpoints": "ckpt"}
    assert uploaded(**fields) == ["train.py"]
    hidden, left_out = rw.JobSpec("true", working_dir=".", **fields).check()
    assert hidden.message.startswith("The input data takes the place")
    assert left_out.message.startswith("ckpt/ is not uploaded")


def test_a_folder_that_is_too_large_names_its_data_but_not_its_code(node):
    write_files(Path(), {"src/train.py": ""})
    sparse("src/a.bin", 20)
    sparse("tables/2026/b.csv", 600)
    inputs = {"tables": "tables", "src/a.bin": "src/a.bin"}
    with pytest.raises(rw.InvalidInputError, match="can go as inputs") as refusal:
        node.client.submit(rw.JobSpec("true", working_dir="."))
    assert f"inputs={inputs}" in str(refusal.value)
    assert uploaded(inputs=inputs) == ["src/train.py"]


@pytest.mark.parametrize("name", ["big.bin", "epoch=3-step=90.bin"])
def test_one_button_in_the_form_makes_them_inputs(node, name):
    sparse(f"code/{name}", 600)
    form = SubmitForm(node.client, rw.JobSpec("true", working_dir="code"))
    button = form._review.inputs_offer.children[0]
    wait_until(lambda: button.description == f"Send {name} as an input")
    wait_until(lambda: "can go under Inputs." in form._fields.folder.remarks.value)
    button.click()
    assert (form.spec.inputs, form.spec.check()) == ({name: f"code/{name}"}, [])
    form.close()


def test_the_form_follows_a_folder_that_grows_and_shrinks(node, monkeypatch):
    monkeypatch.setattr(review, "_LEAST_REST_SECONDS", 0.01)
    monkeypatch.setattr(packaging, "MAX_PACKAGE_BYTES", 10_000)
    write_files(Path(), {"train.py": ""})
    form = SubmitForm(node.client, rw.JobSpec("python train.py", working_dir="."))
    folder, entrypoint = form._fields.folder, form._fields.entrypoint.input
    wait_until(lambda: "(1 file" in folder.summary)
    sparse("big.bin", 110)
    entrypoint.value = "python later.py"
    wait_until(lambda: "(2 files" in folder.summary)

    entrypoint.value = "python train.py"
    form._submit.click()
    wait_until(lambda: "when compressed" in folder.remarks.value)
    Path("big.bin").unlink()
    wait_until(lambda: "(1 file" in folder.summary and not folder.remarks.value)
    form.close()


@pytest.mark.parametrize(
    ("typed", "mounts"), [("", "work:/mnt/work"), ("a:/a, work:/w", "a:/a, work:/w")]
)
def test_choosing_a_claim_mounts_it_and_keeps_the_checkpoints_there(typed, mounts):
    volumes, output_volume = (Field(name, name, "") for name in ("name", "output_volume"))
    volumes.text = typed
    (menu := VolumeOffer(volumes, output_volume)).offer({"Shared (work)": "work:/mnt/work"})
    menu.value = "Shared (work)"
    assert (volumes.text, output_volume.text) == (mounts, mounts.rpartition(":")[2])
