"""Inputs reach a job whole, and only what the cluster lacks is sent."""

import asyncio
import copy
import hashlib
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.comparison.difference import differences
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.job_client import async_client
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.remote.rayjob_runner.protocol import PART_BYTES
from rayjob_widgets.remote.rayjob_runner.staging.input_store import KEPT_VARIABLE
from rayjob_widgets.remote.rayjob_runner.staging.tickets import PACKAGE_PREFIX, STORE
from rayjob_widgets.spec.inputs import local
from tests.support.files import write_files
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

LIST = "find -L data -mindepth 1 | sort; cat data/a.txt"


def output_of(job):
    assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
    return job.logs()


def large_file(path, parts):
    with Path(path).open("wb") as file:
        for number in range(parts):
            file.write(bytes([number]) * PART_BYTES)
    return Path(path)


def test_a_folder_arrives_as_it_is(node):
    files = {
        "a.txt": "A",
        "empty.txt": "",
        "sub/é $x.txt": "A",
        ".hidden": "H",
        "run.sh": "echo ran",
    }
    write_files(folder := Path("cats"), files | {".ipynb_checkpoints/a.txt": "old"})
    (folder / "none").mkdir()
    (folder / "link").symlink_to("sub")
    (folder / "run.sh").chmod(0o755)
    job = node.client.submit(rw.JobSpec(f"{LIST}; data/run.sh", inputs={"data": folder}))
    names = {*files, "none", "sub", "link", "link/é $x.txt"}
    assert output_of(job) == "".join(f"data/{name}\n" for name in sorted(names)) + "Aran\n"
    assert [listed.id for listed in node.client.jobs()] == [job.id]
    assert list(node.memory.iterdir()) == []


def test_a_file_and_an_empty_folder_go_under_any_name(node):
    write_files(Path(), {"weights.bin": "W", "code/models/net.py": "", "code/models/base": "old"})
    Path("none").mkdir()
    inputs = {"models/base": "weights.bin", "a/b": "none"}
    spec = rw.JobSpec("cat models/base; ls a models", working_dir="code", inputs=inputs)
    assert output_of(node.client.submit(spec)).split() == ["Wa:", "b", "models:", "base", "net.py"]


def test_only_what_has_changed_is_hashed_and_sent_again(node, monkeypatch):
    write_files(Path("cats"), {"a.txt": "A"})
    large_file("cats/large", 2)
    monkeypatch.setattr(local, "_is_at_rest", lambda *_: True)
    spec = rw.JobSpec("cat data/a.txt; wc -c < data/large", inputs={"data": "cats"})
    first = node.client.submit(spec)
    assert sum(node.received) > 2 * PART_BYTES

    new_kernel()
    hashed, hash_files = [], local._hash
    monkeypatch.setattr(
        local, "_hash", lambda *given: (hashed.extend(given[1]), hash_files(*given))
    )
    node.received.clear()
    assert output_of(node.client.submit(spec)) == f"A{2 * PART_BYTES}\n"
    assert (hashed, node.received) == ([], [])

    Path("cats/a.txt").write_text("B")
    changed = node.client.submit(spec)
    assert output_of(changed) == f"B{2 * PART_BYTES}\n"
    assert (hashed, sum(node.received) < 1000) == (["a.txt"], True)
    found = loop.run(differences(async_job(first), async_job(changed)))
    assert [change.name for change in found if change.topic == "File"] == ["data (input)"]


def test_a_job_cannot_spoil_an_input_and_its_copy_goes_at_its_end(node):
    write_files(Path("cats"), {"a.txt": "A", "b.txt": "untouched"})
    spec = rw.JobSpec("cat data/a.txt; echo spoilt > data/a.txt", inputs={"data": "cats"})
    assert [output_of(node.client.submit(spec)) for _ in range(2)] == ["A", "A"]
    assert list(node.folder.glob("rayjob_widgets/*/work/data/b.txt")) == []


def test_neither_an_input_nor_a_file_of_the_image_is_an_output(node):
    write_files(node.folder, {"app/old.csv": "1"})
    write_files(Path("cats"), {"a.csv": "A"})
    spec = rw.JobSpec("cp app/old.csv data/new.csv", inputs={"data": "cats"}, outputs=["**/*.csv"])
    output_of(job := node.client.submit(spec))
    assert job.files() == {"data/new.csv": 1}


def test_a_cut_upload_goes_on_where_it_was(node):
    async def refuse_the_third_part(request):
        if not (request.path.endswith("-9.zip") and PACKAGE_PREFIX in request.path):
            return await node.handle(request)
        await asyncio.to_thread(wait_until, lambda: len(list(node.logs.glob(parts))) == 2)
        return web.Response(status=403)

    parts = f"{STORE}/parts/{'?' * 64}"

    spec = rw.JobSpec("sha256sum < data", inputs={"data": large_file("large", 3)})
    node.server.fault = refuse_the_third_part
    with pytest.raises(rw.UnauthorizedError):
        node.client.submit(spec)
    assert rw.history() == []
    node.server.fault, node.received[:] = node.handle, []
    assert hashlib.sha256(Path("large").read_bytes()).hexdigest() in output_of(
        node.client.submit(spec)
    )
    assert sum(node.received[1:]) == PART_BYTES


def test_a_cancelled_upload_has_shown_progress_and_leaves_nothing_running(node):
    steps, spec = [], rw.JobSpec("true", inputs={"data": large_file("large", 3)})

    async def submit_and_cancel():
        def note(step):
            steps.append(step)
            if step.endswith("50%"):
                task.cancel()

        task = asyncio.create_task(
            async_client(node.client).submit(spec, Path.cwd(), Feedback(note))
        )
        await asyncio.wait([task])
        return task.cancelled()

    assert loop.run(submit_and_cancel())
    assert "Sending 101 MB of inputs… 0%" in steps
    wait_until(lambda: all("end_time" in job.info for job in list(node.jobs.values())))
    assert (rw.history(), list(node.memory.iterdir())) == ([], [])


def test_a_file_that_changes_on_its_way_is_refused(node):
    async def change_it(request):
        if request.path.endswith("-order.zip"):
            Path("a.txt").write_text("B")  # noqa: ASYNC240
        return await node.handle(request)

    Path("a.txt").write_text("A")
    node.server.fault = change_it
    with pytest.raises(rw.InvalidInputError, match="changed while it was sent"):
        node.client.submit(rw.JobSpec("true", inputs={"data": "a.txt"}))


def test_a_head_without_room_refuses_before_any_data_is_sent(node):
    node.env[KEPT_VARIABLE] = "0.001"
    Path("large").write_bytes(os.urandom(2_000_000))
    with pytest.raises(rw.InvalidInputError, match=r"keeps at most 0\.001 GB of inputs"):
        node.client.submit(rw.JobSpec("true", inputs={"data": "large"}))
    assert sum(node.received) < 1000


def test_a_sweep_sends_its_inputs_once(node):
    Path("a.txt").write_text("A")
    spec = rw.JobSpec("cat data; echo {n}", inputs={"data": "a.txt"})
    sweep = node.client.submit_sweep(spec, {"n": [1, 2]})
    assert [output_of(trial) for trial in sweep.jobs] == ["A1\n", "A2\n"]
    assert node.received[1:] == [1]


@pytest.mark.parametrize("by_id", [False, True])
def test_an_earlier_jobs_outputs_go_by_reference(node, by_id):
    earlier = node.client.submit(rw.JobSpec("mkdir m; echo W > m/weights", outputs=["m"]))
    earlier.wait()
    new_kernel()
    origin = f"job://{earlier.id}" if by_id else node.client.job(earlier.id)
    job = node.client.submit(rw.JobSpec("cat base/m/weights", inputs={"base": origin}))
    assert (output_of(job), node.received[1:]) == ("W\n", [])
    assert rw.history()[0].spec.inputs == {"base": f"job://{earlier.id}"}


def test_outputs_that_the_cluster_has_lost_go_from_their_saved_copy(node):
    earlier = node.client.submit(rw.JobSpec("echo W > weights", outputs=["weights"]))
    earlier.wait()
    earlier.download("once")
    shutil.rmtree(node.logs / "rayjob_widgets")
    job = node.client.submit(rw.JobSpec("cat base/weights", inputs={"base": earlier}))
    assert (output_of(job), node.received[1:]) == ("W\n", [2])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("exit 1", "has not succeeded: it is FAILED"),
        ("sleep 60", "Wait for it"),
        ("true", "has none"),
    ],
)
def test_an_earlier_job_without_outputs_is_named(node, command, words):
    earlier = node.client.submit(rw.JobSpec(command))
    if "sleep" not in command:
        earlier.wait()
    with pytest.raises(rw.InvalidInputError, match=f"input base .*{earlier.id}.*{words}"):
        node.client.submit(rw.JobSpec("true", inputs={"base": earlier}))


def test_the_original_inputs_run_again_until_the_cluster_has_lost_them(node, caplog):
    Path("a.txt").write_text("A")
    job_id = node.client.submit(rw.JobSpec("cat data", inputs={"data": "a.txt"})).id
    new_kernel()
    Path("a.txt").write_text("B")
    job = node.client.job(job_id)
    assert output_of(job.resubmit()) == "A"
    assert "have changed since: data (input)" in caplog.text
    assert output_of(job.resubmit(files="current")) == "B"
    shutil.rmtree(node.logs / STORE)
    with pytest.raises(rw.InvalidInputError, match="no longer has"):
        job.resubmit()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": "data"}, "takes a dict"),
        ({"inputs": {"../up": "a"}}, "not inside"),
        ({"inputs": {"/data": "a"}}, "not inside"),
        ({"inputs": {".": "a"}}, "not inside"),
        ({"inputs": {"a\nb": "a"}}, "not printable"),
        ({"inputs": {"data": 3}}, "path of a file"),
        ({"inputs": {"data": "s3://bucket/cats"}}, "is a URL"),
        ({"inputs": {"data": "a", "./data": "b"}}, "same name"),
        ({"inputs": {"data": "a", "data/more": "b"}}, "lies inside"),
        ({"inputs": {"ckpt": "a"}, "checkpoints": "ckpt/"}, "given twice"),
        ({"checkpoints": "/mnt/ckpt"}, "output_volume"),
        ({"restarts": -1}, "restarts"),
        ({"restarts": 101}, "limit of 100"),
    ],
)
def test_a_bad_field_is_refused(fields, words):
    with pytest.raises(rw.InvalidInputError, match=words):
        rw.JobSpec("true", **fields)


@pytest.mark.parametrize("field", [{"inputs": {"a": "."}}, {"checkpoints": "c"}, {"restarts": 1}])
def test_each_needs_the_runner(field):
    assert "needs the runner" in rw.JobSpec("true", runner=False, **field).check()[0].message


def test_what_cannot_be_sent_is_refused_at_once(node):
    spec = rw.JobSpec("true", inputs={"data": "cats"})
    assert "no file or folder is at" in spec.check()[0].message
    Path("cats").mkdir()
    Path("cats/loop").symlink_to(".")
    with pytest.raises(rw.InvalidInputError, match="loop: it is a link that loops"):
        node.client.submit(spec)
    Path("cats/loop").unlink()
    with Path("cats/huge").open("wb") as sparse:
        sparse.truncate(51 * 1000**3)
    with pytest.raises(rw.InvalidInputError, match="limit of 50 GB"):
        node.client.submit(spec)


def test_the_fields_survive_a_job_file_and_code(tmp_path):
    handle = SimpleNamespace(id="train-1", download=None, resubmit=None)
    inputs = {"tokens": "~/corpus/tokens.bin", "base": handle}
    spec = rw.JobSpec("python train.py", inputs=inputs, checkpoints="ckpt", restarts=3)
    sample = Path(__file__).parents[2] / "samples/job_file_v3/job.yaml"
    assert (spec.to_yaml(), rw.JobSpec.from_file(sample)) == (sample.read_text(), spec)
    exec(spec.to_python(), made := {})
    assert made["spec"] == spec == copy.deepcopy(replace(spec))
    assert "~/corpus/tokens.bin" in repr(spec)


def test_an_input_that_hides_a_file_of_the_folder_is_warned_of(node, caplog):
    write_files(Path(), {"code/data": "old", "code/own": "own", "cats": "new"})
    spec = rw.JobSpec("cat data", working_dir="code", inputs={"data": "cats", "own": "code/own"})
    assert output_of(node.client.submit(spec)) == "new"
    assert "input data takes the place" in caplog.text
    assert "input own takes the place" not in caplog.text


@pytest.mark.parametrize("empty", [{}, {"status": 500, "text": "Server got itself in trouble"}])
def test_an_empty_answer_for_a_file_that_has_just_appeared_is_asked_again(node, empty):
    async def answer_empty_once(request):
        name = request.query.get("filename")
        response = await node.handle(request)
        if name and name not in seen and response.status == 200:
            seen.add(name)
            return web.Response(**empty)
        return response

    Path("cats").write_text("cats")
    seen, node.server.fault = set(), answer_empty_once
    job = node.client.submit(rw.JobSpec("cat data", inputs={"data": "cats"}))
    node.server.fault = node.handle
    assert seen
    assert output_of(job) == "cats"
