"""No trial is lost in silence: at a wait, an exit, a delete, or a dashboard's odd answer."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client.async_sweep import AsyncSweep
from rayjob_widgets.client.comparison.live import LiveRuns
from rayjob_widgets.client.comparison.ranking import result_rows
from rayjob_widgets.client.connection import close_connections
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.job_list import key_of
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.sweep_facts import Retry
from rayjob_widgets.remote.rayjob_runner import child_job, dashboard
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from rayjob_widgets.remote.rayjob_sweep import SWEEP_KEY, trial
from rayjob_widgets.widgets.table.job_table import JobTable
from tests.support.kernels import forget_everything
from tests.support.proxy import LOG_ROUTE
from tests.support.scripted_sweep import add_sweep
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _log_folder(world, tmp_path):
    world.ray.logs = tmp_path


async def opened(world, sweep_id="sweep"):
    return AsyncSweep(await world.client().job(sweep_id))


async def losses(world, sweep_id="sweep"):
    trials = await (await opened(world, sweep_id)).checked_trials()
    return [row.get("loss") for row in await result_rows(trials)]


async def restart_both(world):
    await forget_everything()
    world.ray.jobs.clear()
    shutil.rmtree(world.ray.logs)


async def add_retried(world):
    add_sweep(world.ray, "first", 3, failed=[2])
    await asyncio.sleep(5)
    add_sweep(world.ray, "retry", 3, retry=Retry("first", (2,)))
    await asyncio.sleep(5)


@pytest.mark.parametrize("as_job", [False, True])
async def test_a_wait_saves_every_trial(world, caplog, as_job):
    add_sweep(world.ray, "sweep", 20)
    sweep = await opened(world)
    await (sweep.job if as_job else sweep).wait()
    await restart_both(world)
    assert await losses(world) == [number + 1.5 for number in range(20)]
    assert not caplog.text


async def test_a_wait_for_a_retry_saves_the_trials_that_it_takes_over(world):
    await add_retried(world)
    await (await opened(world, "retry")).wait()
    await restart_both(world)
    assert await losses(world, "retry") == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("timeout", [None, 5])
async def test_a_wait_and_an_exit_say_how_many_trials_are_not_saved(world, caplog, timeout):
    async def fail_two(request):
        name = request.query.get("filename", "")
        if request.path == LOG_ROUTE and name.endswith(("-trial-2.log", "-trial-3.log")):
            return web.Response(status=503)
        return None

    add_sweep(world.ray, "sweep", 4)
    world.fault = fail_two
    assert (await (await opened(world)).wait(timeout)).phase == "SUCCEEDED"
    assert "of 2 trials of sweep are not saved yet" in caplog.text
    await close_connections()
    assert "of 2 runs were not saved whole (sweep)" in caplog.text


async def test_an_exit_is_silent_about_what_is_saved_or_still_runs(world, caplog):
    add_sweep(world.ray, "sweep", 3)
    await opened(world)
    await world.running()
    await close_connections()
    assert not caplog.text
    await restart_both(world)
    assert await losses(world) == [1.5, 2.5, 3.5]


async def test_failed_trials_are_counted_from_the_state_and_not_from_the_log(world):
    add_sweep(world.ray, "sweep", 3, failed=[2])
    (world.ray.logs / "job-driver-sweep.log").write_text("Trial status: 7 ERROR | 7 FAILED\n")
    assert (await (await opened(world)).wait()).reason == "Succeeded; 1 of 3 trials failed."


async def test_a_sweep_that_succeeded_without_its_state_has_lost_trials(world):
    add_sweep(world.ray, "sweep", 2)
    shutil.rmtree(world.ray.logs / run_folder("sweep", ""))
    assert (await (await opened(world)).wait()).reason == "Succeeded; 2 of 2 trials were lost."


async def test_a_sweeps_own_log_gives_no_metrics(world):
    add_sweep(world.ray, "sweep", 2)
    world.ray.jobs["sweep"].say("Trial 1 started: lr=0.1\nTrial 2 started: lr=0.2\n")
    assert await (await opened(world)).job.metrics() == []


async def test_saving_many_logs_does_not_go_through_the_cache_for_each(world, monkeypatch):
    trims, trim = [], LogStore.trim
    monkeypatch.setattr(LogStore, "trim", lambda store: trims.append(trim(store)))
    add_sweep(world.ray, "sweep", 10)
    await (await opened(world)).wait()
    assert len(trims) == 1


@pytest.mark.parametrize("how", ["delete", "forget"])
async def test_a_sweep_that_was_retried_is_deleted_only_after_its_retry(world, how):
    await add_retried(world)
    if how == "forget":  # It asks no cluster, so the retry must be on record.
        await opened(world, "retry")
    first = (await opened(world, "first")).job
    with pytest.raises(rw.RayJobError, match="Delete retry first"):
        await getattr(first, how)()
    assert await losses(world, "retry") == [1.5, 2.5, 3.5]
    await getattr((await opened(world, "retry")).job, how)()
    await getattr(first, how)()
    assert rw.history() == []


def test_the_table_deletes_a_sweep_together_with_its_retry(scripted, tmp_path):
    scripted.ray.logs = tmp_path
    add_sweep(scripted.ray, "first", 3, failed=[2])
    scripted.ray.skew = 5
    add_sweep(scripted.ray, "retry", 3, retry=Retry("first", (2,)))
    client = rw.RayJobClient(scripted.address)
    table = JobTable(jobs := [client.job("first"), client.job("retry")])
    table._on_request({"type": "delete", "keys": [key_of(async_job(job).status) for job in jobs]})
    wait_until(lambda: scripted.ray.jobs == {})
    table.close()


@pytest.mark.parametrize("is_id_reused", [False, True])
async def test_a_retry_says_which_trials_went_with_the_earlier_sweep(world, caplog, is_id_reused):
    await add_retried(world)
    first = world.ray.jobs.pop("first")
    if is_id_reused:
        world.ray.add("first", entrypoint=first.info["entrypoint"], metadata={})
    assert await losses(world, "retry") == [2.5]
    assert "2 of the 3 trials of retry are left out" in caplog.text
    await (live := LiveRuns(lambda: None)).runs([(await opened(world, "retry")).job])
    assert "2 of the 3 trials" in live.notes[0]


async def test_the_leaderboard_is_read_again_if_the_sweep_ends_while_it_is_drawn(world):
    info = add_sweep(world.ray, "sweep", 2).info
    at_the_end = dict(info)
    info.update(status="PENDING", end_time=None, driver_node_id=None)
    sweep, live = await opened(world), LiveRuns(lambda: None)
    assert [run.phase for run in await live.runs([sweep.job])] == ["QUEUED"] * 2
    info.update(at_the_end)
    await sweep.wait()
    assert live.pause is not None
    assert [run.phase for run in await live.runs([sweep.job])] == ["SUCCEEDED"] * 2
    assert live.pause is None


class Head:
    """What the coordinator sees of a dashboard. It has each job once that is submitted."""

    def __init__(self, monkeypatch):
        self.now, self.info, self.is_denying, self.refusal = 0, None, False, None
        monkeypatch.setattr(child_job, "time", SimpleNamespace(monotonic=lambda: self.now))
        planned = {"request": {"entrypoint": "true", "metadata": {}}}
        self.trial = trial.Trial(self, "sweep", 1, planned, {"metadata": {SWEEP_KEY: "s"}}, [])
        self.trial.start()

    def job(self, _job_id):
        return None if self.is_denying else self.info

    def submit(self, request):
        if self.refusal or self.info:
            raise self.refusal or OSError("It already exists.")
        self.info = {"status": "RUNNING", "metadata": request["metadata"]}

    def status_after(self, seconds):
        for _ in range(3 * seconds):
            self.now += 1 / 3
            self.trial.follow()
        return self.trial.status


def test_a_trial_outlasts_a_head_that_denies_it_but_not_its_deletion(monkeypatch):
    head = Head(monkeypatch)
    for _ in range(3):
        head.is_denying = True
        assert head.status_after(20) != "FAILED"
        head.is_denying = False
        assert head.status_after(1) == "RUNNING"
    head.info = None
    assert head.status_after(31) == "FAILED"
    assert "deleted" in head.trial.info["message"]


@pytest.mark.parametrize(
    ("refusal", "seconds", "status"),
    [
        (OSError("500"), 20, "RUNNING"),
        (OSError("500"), 31, "FAILED"),
        (dashboard.BadRequestError("400"), 2, "FAILED"),
    ],
)
def test_a_refused_submit_is_repeated_unless_it_is_invalid(monkeypatch, refusal, seconds, status):
    head = Head(monkeypatch)
    head.refusal = refusal
    if head.status_after(seconds) != "FAILED":
        head.refusal = None
        head.status_after(1)
    assert head.trial.status == status
