"""The saved copy of a run's results, with a disk and a dashboard that fail."""

import asyncio
import errno
import json
import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client.results import transfer
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.results.value import fetch_value
from rayjob_widgets.remote.rayjob_runner.protocol import ENVELOPE, SWEEP_STATE, VALUE, run_folder
from rayjob_widgets.remote.rayjob_runner.report import ReportWriter
from rayjob_widgets.runs import results_cap
from rayjob_widgets.runs.store import RunStore

MB = 1000**2


@pytest.fixture
def end_job(world, tmp_path):
    """Ends a job that has returned 42 and written these files, and lets the tracker save it."""
    world.ray.logs = tmp_path / "logs"

    async def end(files=()):
        job = await world.submit(rw.JobSpec("python train.py"))
        folder = world.ray.logs / run_folder(job.status.job_id, job.status.nonce)
        folder.mkdir(parents=True)
        (world.ray.logs / f"job-driver-{job.status.job_id}.log").write_text("done\n")
        envelope = json.dumps({"version": 1, "type": "int", "repr": "42"}).encode()
        found = {}
        for name, content in {VALUE: pickle.dumps(42), ENVELOPE: envelope, **dict(files)}.items():
            found[name] = folder / f"output-{len(found)}"
            found[name].write_bytes(content)
        writer = ReportWriter(folder, [], [])
        writer.link(found, [], None)
        writer.copy(found, lambda *_: None)
        world.ray.jobs[job.status.job_id].end()
        await job.wait(None)
        await asyncio.sleep(5)
        return job

    return end


def afresh(job):
    """The job's results as a new kernel would find them."""
    return Results(job.results.open()._watcher)


async def value_of(job):
    return (await fetch_value(afresh(job), job.status)).load()


def lose_the_files(world):
    shutil.rmtree(world.ray.logs / "rayjob_widgets")


def saved(job):
    return RunStore().results(job.status)


def saved_value(job):
    return saved(job).path_of(saved(job).report().find(VALUE))


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))


def fail(code):
    def failing(*_, **__):
        raise OSError(code, os.strerror(code))

    return failing


async def test_a_tight_disk_takes_the_value_and_names_the_rest(world, end_job, monkeypatch, caplog):
    leave_free(monkeypatch, 100 * MB)
    job = await end_job({"model.pt": bytes(2 * MB)})
    assert caplog.text.count("is too full for model.pt") == 1
    assert "too full for model.pt" in job.results.open().unsaved
    lose_the_files(world)
    assert await value_of(job) == 42


async def test_saving_goes_on_once_there_is_room(world, end_job, monkeypatch, caplog):
    leave_free(monkeypatch, 0)
    job = await end_job()
    assert "too full for the value" in caplog.text
    leave_free(monkeypatch, 1000 * MB)
    await asyncio.sleep(60)
    lose_the_files(world)
    assert (await value_of(job), job.results.open().unsaved) == (42, "")


async def test_the_value_comes_with_no_folder_to_save_it_in(world, end_job, home, caplog):
    (home / "data").mkdir()
    (obstacle := home / "data/results").touch()
    job = await end_job()
    assert await value_of(job) == 42
    assert "Not all results of" in caplog.text
    assert "RAYJOB_WIDGETS_DATA_DIR" in caplog.text
    obstacle.unlink()
    await asyncio.sleep(60)
    lose_the_files(world)
    assert await value_of(job) == 42


async def test_a_disk_that_fills_midway_is_not_taken_for_the_network(
    world, end_job, monkeypatch, tmp_path
):
    class Full(transfer.io.FileIO):
        write = fail(errno.ENOSPC)

    full_os = SimpleNamespace(**{**vars(os), "fdopen": lambda number, _: Full(number, "r+")})
    monkeypatch.setattr(transfer, "os", full_os)
    job = await end_job({"model.pt": b"weights"})
    assert await value_of(job) == 42
    assert not [*saved(job).folder.glob("*.partial")]
    results = afresh(job)
    with pytest.raises(rw.RayJobError, match=r"Cannot write .*No space left"):
        await results.download((await results.report()).files, tmp_path / "out", overwrite=False)


@pytest.mark.parametrize("damage", [lambda good: good[:-1], lambda good: bytes(len(good))])
async def test_a_damaged_copy_is_fetched_again_or_named(world, end_job, damage):
    job = await end_job()
    good = (path := saved_value(job)).read_bytes()
    path.write_bytes(damage(good))
    assert (await value_of(job), path.read_bytes()) == (42, good)
    path.write_bytes(damage(good))
    lose_the_files(world)
    with pytest.raises(rw.RayJobError, match=r"The saved copy in .* is damaged"):
        await value_of(job)


async def test_a_copy_that_cannot_be_read_for_now_stays(world, end_job, monkeypatch):
    job = await end_job()
    path, real_open = saved_value(job), Path.open
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", fail(errno.EIO))
        patch.setattr(
            Path,
            "open",
            lambda p, *a, **k: (fail(errno.EIO) if p == path else real_open)(p, *a, **k),
        )
        assert await value_of(job) == 42
        lose_the_files(world)
        with pytest.raises(rw.RayJobError, match="cannot be read: Input/output error"):
            await value_of(job)
    assert await value_of(job) == 42


@pytest.mark.parametrize("name", ["report.json", "files/1.0-0", "files/1.1-0"])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(200, "text/html"), (200, "text/plain"), (404, "text/html"), (403, "text/html")],
)
async def test_a_proxys_page_only_delays_saving(world, end_job, name, status, kind):
    async def page(request):
        if request.query.get("filename", "").endswith(name):
            return web.Response(status=status, text="<h1>Back soon</h1>", content_type=kind)
        return None

    world.fault = page
    job = await end_job()
    await asyncio.sleep(300)
    world.fault = None
    await asyncio.sleep(700)
    lose_the_files(world)
    assert await value_of(job) == 42


async def test_a_route_that_stays_closed_is_given_up_aloud(world, end_job, caplog):
    async def closed(request):
        is_report = request.query.get("filename", "").endswith("report.json")
        return web.Response(status=405) if is_report else None

    world.fault = closed
    job = await end_job()
    await asyncio.sleep(5000)
    assert RunStore().get(job.status).is_settled
    assert "Not all results of" in caplog.text


async def test_one_file_that_never_arrives_whole_holds_back_no_other(world, end_job):
    async def garble(request):
        is_first = request.query.get("filename", "").endswith("files/1.2-0")
        return web.Response(body=b"x") if is_first else None

    world.fault = garble
    job = await end_job({"a": b"a", "b": b"bb"})
    await asyncio.sleep(60)
    assert [saved(job).has(saved(job).report().find(name)) for name in "ab"] == [False, True]


async def test_the_cap_removes_old_large_files_and_keeps_records(
    world, end_job, monkeypatch, home, caplog, tmp_path
):
    monkeypatch.setenv("RAYJOB_WIDGETS_RESULTS_SIZE", "5 MB")
    jobs = [
        await end_job({"model.pt": bytes(2 * MB), SWEEP_STATE: bytes(MB + 1)}) for _ in range(3)
    ]
    model, state = map(saved(jobs[0]).report().find, ["model.pt", SWEEP_STATE])
    assert [saved(job).has(model) for job in jobs] == [False, False, True]
    assert all(saved(job).has(state) for job in jobs)
    assert "were removed, to stay within the cap of 5 MB" in caplog.text
    lose_the_files(world)
    assert ([await value_of(job) for job in jobs], len(RunStore().all())) == ([42] * 3, 3)
    with pytest.raises(rw.RayJobError, match="RAYJOB_WIDGETS_RESULTS_SIZE"):
        await afresh(jobs[0]).download([model], tmp_path / "out", overwrite=False)


async def test_a_file_over_the_cap_is_named_and_evicts_nothing(world, end_job, monkeypatch, caplog):
    monkeypatch.setenv("RAYJOB_WIDGETS_RESULTS_SIZE", "3 MB")
    first = await end_job({"model.pt": bytes(2 * MB)})
    await end_job({"huge.pt": bytes(4 * MB)})
    assert "huge.pt would pass the cap of 3 MB" in caplog.text
    assert saved(first).has(saved(first).report().find("model.pt"))


async def test_a_save_under_the_cap_visits_no_other_run(world, end_job, monkeypatch):
    await end_job()
    visits = []
    monkeypatch.setattr(results_cap.ResultsCap, "_files", lambda _: visits.append(1) or [])
    assert saved_value(await end_job()).exists()
    assert not visits


async def test_a_mistyped_cap_is_named_and_removes_nothing(world, end_job, monkeypatch, caplog):
    monkeypatch.setenv("RAYJOB_WIDGETS_RESULTS_SIZE", "plenty")
    assert saved_value(await end_job()).exists()
    assert "RAYJOB_WIDGETS_RESULTS_SIZE is ignored" in caplog.text
