"""Output files, from the job's folder to the user's."""

import json
import os
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client.results import selection
from rayjob_widgets.remote.rayjob_runner import limits, report
from rayjob_widgets.runs.report import parse_report
from rayjob_widgets.widgets.results.file_preview import preview_html
from rayjob_widgets.widgets.results.files import FilesView
from tests.support.files import contents, write_files
from tests.support.kernels import new_kernel
from tests.support.proxy import drop
from tests.support.waiting import wait_until

LARGE = "head -c 70000000 /dev/urandom > big; cp big original; echo 1 > small"


def ended(node, command, **fields):
    job = node.client.submit(rw.JobSpec(command, **fields))
    job.wait(60)
    return job


def test_outputs_come_back_after_a_failure_and_outlive_the_cluster(node, tmp_path, caplog):
    write_files(tmp_path / "code", {"old.pt": "stale", "kept.pt": "stale"})
    command = (
        "mkdir -p plots/deep; echo a > plots/deep/'é [1].png'; touch empty.pt; echo b > kept.pt; "
        "echo c > $RAYJOB_OUTPUT_DIR/notes; mkfifo plots/pipe; echo d > unasked; exit 1"
    )
    job = ended(node, command, working_dir="code", outputs=["*.pt", "./plots/", "missing/**"])
    wanted = {"empty.pt": "", "kept.pt": "b\n", "notes": "c\n", "plots/deep/é [1].png": "a\n"}
    wait_until(lambda: rw.runs.store.RunStore().all()[0].is_settled)
    node.server.stop()
    new_kernel()
    [again] = rw.history()
    assert again.files() == {name: len(text) for name, text in wanted.items()}
    assert contents(again.download("out")) == wanted
    for words in ("did not write them: old.pt", "missing/** matched no", "plain files: plots/pipe"):
        assert words in caplog.text
    assert again.spec.outputs == job.spec.outputs
    again.delete(local_only=True)
    assert not [*Path(os.environ["RAYJOB_WIDGETS_DATA_DIR"]).glob("results/*")]


def test_a_reused_id_has_only_its_own_files(node, monkeypatch):
    monkeypatch.setattr(rw.backends.ray.backend, "_SETTLING_SECONDS", 1.1)
    ended(node, "touch $RAYJOB_OUTPUT_DIR/first", submission_id="nightly").delete()
    job = ended(node, "touch $RAYJOB_OUTPUT_DIR/second", submission_id="nightly")
    assert job.files() == {"second": 0}


def test_a_preview_holds_no_secret_even_when_that_is_forgotten(node):
    def preview(job):
        (view := FilesView(print)).job = job
        shown = wait_until(lambda: view._preview.value)
        view.close()
        return shown

    job = ended(node, "echo $HF_TOKEN > a.txt", outputs=["a.txt"], env={"HF_TOKEN": "hf_abcdefgh"})
    assert "••••••" in preview(job)
    wait_until(lambda: rw.runs.store.RunStore().all()[0].is_settled)
    node.server.stop()
    new_kernel()
    assert "cannot be masked" in preview(rw.history()[0])


def test_a_running_job_says_to_wait(node):
    with pytest.raises(rw.RayJobError, match=r"Call wait\(\) first"):
        node.client.submit(rw.JobSpec("sleep 600")).download("out")


def test_a_large_file_resumes_after_cuts_and_damage(node, tmp_path):
    job, asked = ended(node, LARGE, outputs=["big", "small"]), []
    faults = [None, drop, lambda _: web.Response(body=b"x" * 32 * 1024**2), None, "outage"]

    async def misbehave(request):
        if "/files/1.0-" in (name := request.query.get("filename", "")):
            asked.append(name[-1])
            if (fault := faults.pop(0) if faults else None) == "outage":
                return web.Response(status=403)
            if fault:
                return fault(request)
        return await node.handle(request)

    node.server.fault = misbehave
    with pytest.raises(rw.RayJobError):
        job.download("out")
    assert not (tmp_path / "out/big").exists()
    assert (job.download("out") / "big").read_bytes() == (node.folder / "original").read_bytes()
    assert "".join(asked) == "011122"
    assert sorted(path.name for path in Path("out").iterdir()) == ["big", "small"]


def test_with_the_node_gone_the_rest_is_written_and_a_volume_serves(node, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "SMALL_BYTES", 3)
    volume = tmp_path / "volume"
    job = ended(node, "echo large > a; echo 1 > b", outputs=["a", "b"], output_volume=volume)
    assert contents(volume) == {f"{job.id}/a": "large\n", f"{job.id}/b": "1\n"}
    wait_until(lambda: rw.runs.store.RunStore().all()[0].is_settled)
    shutil.rmtree(node.logs / "rayjob_widgets")
    assert contents(job.download("first")) == {"a": "large\n", "b": "1\n"}
    (volume / job.id / "a").write_text("LARGE\n")
    with pytest.raises(rw.RayJobError, match=rf"Could not fetch a\. .*{job.id} on its volume"):
        job.download("second")
    assert contents(tmp_path / "second") == {"b": "1\n"}


def test_no_local_file_is_overwritten_unasked_or_reached_through_a_link(node, tmp_path):
    job = ended(node, "mkdir d; echo new | tee a b d/c", outputs=["a", "b", "d"])
    folder = write_files(tmp_path / "out", {"b": "mine"})
    with pytest.raises(rw.InvalidInputError, match="different files named b"):
        job.download(folder)
    assert contents(folder) == {"b": "mine"}
    assert job.download(folder, overwrite=True) == job.download(folder) == folder
    assert contents(folder) == dict.fromkeys(["a", "b", "d/c"], "new\n")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/d").symlink_to(tmp_path)
    with pytest.raises(rw.InvalidInputError, match="A link would put d/c outside"):
        job.download("linked", overwrite=True)


@pytest.mark.parametrize(
    "name", ["../up", "/etc/x", "a/../../b", "a\\b", "C:x", "a\nb", "", "a//b", "\udcff"]
)
def test_an_unsafe_name_is_left_out_and_said(name):
    files = [{"name": file_name, "size": 0, "parts": []} for file_name in (name, "good")]
    found = parse_report(json.dumps({"version": 1, "files": files}).encode())
    assert [file.name for file in found.files] == ["good"]
    assert "not safe" in found.notes[0]


def test_outputs_past_the_limit_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OUTPUT_BYTES", 5)
    write_files(tmp_path, {"a": "123", "b": "123", "c": "1"})
    report.ReportWriter(tmp_path, [], []).link({name: tmp_path / name for name in "abc"}, [], {})
    found = parse_report((tmp_path / "report.json").read_bytes())
    assert [file.name for file in found.files] == ["a", "c"]
    assert "over the limit" in found.notes[0]
    assert found.notes[0].endswith(": b.")


@pytest.mark.parametrize(
    ("crowd", "rare"),
    [
        ("images/{n}.png", "model.pt"),
        ("images/{n}.png", "plots/loss.png"),
        ("out/{hash}.png", "out/z/model.pt"),
        ("{hash}/a.json", "z/model.pt"),
        ("embedding-{n}.pt", "model.pt"),
        ("a/{n}/b", "a/z"),
        ("{hash}.pt", "named-in-full.pt"),
        ("{hash}.pickle", ".rayjob/result.pickle"),
    ],
)
@pytest.mark.parametrize("limit", ["MAX_OUTPUT_FILES", "MAX_OUTPUT_BYTES"])
def test_a_crowd_of_outputs_displaces_no_file_of_another_kind(monkeypatch, limit, crowd, rare):
    monkeypatch.setattr(limits, limit, 10)
    names = [crowd.format(n=n, hash=sha256(b"%d" % n).hexdigest()) for n in range(50)]
    chosen = limits.within_limits(dict.fromkeys([*names, rare], 1), ["*", "./named-in-full.pt"])
    assert rare in chosen
    assert len(chosen) == 10


@pytest.mark.parametrize("pattern", ["/tmp/model.pt", "../a", "~/a", "$OUT/a", " "])
def test_an_output_outside_the_folder_is_refused(pattern):
    with pytest.raises(rw.InvalidInputError, match="RAYJOB_OUTPUT_DIR"):
        rw.JobSpec("true", outputs=[pattern])


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("a.html", b"<script>hf_secret</script>", "&lt;script&gt;••••••"),
        ('"><b>.svg', b"<svg onload=x>", '<img src="data:image/svg+xml;base64,'),
        ("a.csv", "a;<b>\r\né;2\r\n".encode("utf-16"), "<th>&lt;b&gt;</th></tr><tr><td>é</td>"),
        ("a.csv", b"n\n" + b"1\n" * 31, "The first 30 rows."),
        ("a.pt", b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0\xff", "no preview"),
    ],
)
def test_a_preview_is_inert(name, content, shown):
    html = preview_html(name, len(content), content, ["hf_secret"])
    assert shown in html
    assert "<b>" not in html
