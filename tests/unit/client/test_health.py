"""What is remarked of a running job, and how often the cluster is asked for that."""

import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.dashboard.utils import to_google_style

from rayjob_widgets.client.health import remarks
from rayjob_widgets.client.health.worker_log import WorkerLog
from rayjob_widgets.client.status.watcher import Interest
from rayjob_widgets.diagnosis import deaths
from rayjob_widgets.diagnosis.diagnose import Evidence
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.vitals import Peak, Quiet, Rank, parse_ranks, parse_vitals
from rayjob_widgets.remote.rayjob_runner.vitals.usage import (
    MAX_POINTS,
    MEMORY,
    OWN,
    Reading,
    Silence,
    UsageLog,
)
from rayjob_widgets.spec.cluster.capacity import WaitingGroup, group_shortage
from rayjob_widgets.widgets.view import resource_charts

SAMPLES = Path(__file__).parents[2] / "samples"
PLAIN = "The entrypoint is running."
GROUP = "a28c659f26cb5538dc02c96f7cd002000000"


def node_summary(*, free=8e9, loads=(0, 0), slots=(1,), rays_gpus=2, resource="GPU", step=1):
    """The GPUs follow Ray's source, which counts their memory in MiB."""
    gpus = [
        {"index": slot * step, "utilization_gpu": load, "memory_used": 1024, "memory_total": 16384}
        for slot, load in enumerate(loads)
    ]
    used = {resource: {"resourceSlots": [{"slot": str(slot), "allocation": 1} for slot in slots]}}
    raylet = {"state": "ALIVE", "nodeId": "node", "resourcesTotal": {"GPU": rays_gpus}}
    raylet["coreWorkersStats"] = [{"jobId": "02000000", "usedResources": used}]
    node = {"hostname": "a", "mem": [16e9, free], "cpu": 50, "cpus": [4, 2], "gpus": gpus}
    return {"data": to_google_style({"summary": [{**node, "raylet": raylet}]})}


async def job_on(world, node):
    async def answer(request):
        return web.json_response(node_summary(**node)) if request.path == "/nodes" else None

    world.fault = answer
    job, remote = await world.running()
    remote.info["job_id"] = "02000000"
    return job, remote


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ({}, "Reserved GPU 1 of node a has been idle for 5m."),
        ({"resource": f"GPU_group_0_{GROUP}"}, "Reserved GPU 1 of node a has been idle for 5m."),
        ({"resource": f"GPU_group_{GROUP}"}, "Reserved GPU 1 of node a has been idle for 5m."),
        ({"resource": "GPU_memory"}, PLAIN),
        ({"step": 1000}, "Reserved GPU 1000 of node a has been idle for 5m."),
        ({"slots": (0, 1)}, "2 reserved GPUs have been idle for 5m."),
        ({"loads": (0, 90)}, PLAIN),
        ({"loads": (0, None)}, PLAIN),
        ({"rays_gpus": 1, "slots": (0,)}, PLAIN),
        ({"slots": (), "free": 1e9}, "Memory on node a is 94% full (15 GB of 16 GB)."),
    ],
)
async def test_an_idle_gpu_and_full_memory(world, monkeypatch, node, reason):
    monkeypatch.setattr(remarks, "LEAST_SILENCE_SECONDS", 3600)
    job, _ = await job_on(world, node)
    with job._watcher.watched(Interest.SHOWN):
        await asyncio.sleep(200)
        assert "GPU" not in job.status.reason
        await asyncio.sleep(140)
        assert job.status.reason == reason


async def test_a_remark_goes_with_its_cause_and_the_peak_stays(world):
    job, remote = await job_on(world, node := {"free": 1e9, "loads": (0, 70)})
    with job._watcher.watched(Interest.SHOWN):
        await asyncio.sleep(30)
        assert "94% full" in job.status.reason
        node["free"] = 8e9
        await asyncio.sleep(30)
        assert job.status.reason == PLAIN
        remote.end()
        await job.wait()
    vitals, peaks = await job.inspection.vitals()
    assert resource_charts.peaks_html(peaks).endswith(
        "node a: 15 GB of 16 GB, 2 of 4 CPU · GPU 1 of node a: 70% load, 1.07 GB of 17.2 GB"
    )
    assert resource_charts.charts(vitals)[0]["lines"][0]["label"] == "all of node a"


async def test_a_job_that_is_only_waited_for_is_not_measured(world):
    job, _ = await job_on(world, {})
    waiting = asyncio.create_task(job.wait())
    await asyncio.sleep(10)
    world.seen.clear()
    await asyncio.sleep(300)
    waiting.cancel()
    assert not [request for request in world.seen if request.path == "/nodes"]


async def test_silence_is_remarked_until_the_next_line(world):
    job, remote = await job_on(world, {"slots": ()})
    with job.follow_log(), job._watcher.watched(Interest.SHOWN):
        await asyncio.sleep(5)
        remote.say("epoch 1\n")
        for _ in range(5):
            await asyncio.sleep(40)
            remote.say("\x1b[33m(autoscaler +35s)\x1b[0m Error: No available node types\n")
        assert job.status.reason == "No output for 3m."
        remote.say("epoch 2\n")
        await asyncio.sleep(20)
        assert job.status.reason == PLAIN


async def test_a_workers_log_is_continued_and_a_gap_is_marked(world):
    tails = iter([b"a\nb\n", b"", b"a\nb\nc\n", b"oops\n", b"y\nz\n", b"oops\n"])

    async def read(*_):
        return next(tails)

    log = WorkerLog(None, read)
    first, second, third = [(await log.news()).decode() for _ in range(3)]
    assert first.endswith("a\nb\n")
    assert second.startswith("c\n")
    assert "Standard error" in second
    assert "left out" in third


def test_a_pause_that_has_come_twice_is_usual():
    silence = Silence(0)
    for at in (600, 1200):
        silence.note_output(at)
    assert not remarks.is_unusual(Quiet(**silence.as_json(1900)))
    assert remarks.is_unusual(Quiet(**silence.as_json(2200)))


@pytest.mark.parametrize(("bursts", "is_remarked"), [(1, False), (9, True)])
def test_ranks_that_only_said_hello_are_not_called_silent(bursts, is_remarked):
    quiets = [Quiet(1, 1, 99), Quiet(300, 1, bursts)]
    ranks = [Rank(number, 7, "node", None, quiet) for number, quiet in enumerate(quiets)]
    assert bool(remarks.on_ranks(ranks, {})) == is_remarked


@settings(max_examples=20)
@given(st.integers(0, 4999))
def test_a_long_run_is_thinned_and_keeps_its_spike(spike):
    log = UsageLog()
    for step in range(5000):
        log.add(step * 2, [Reading("memory", "job", 9 if step == spike else 1)])
    [series] = parse_vitals(json.dumps(log.as_json()).encode()).series
    assert len(series.points) <= MAX_POINTS
    assert max(value for _, value in series.points) == series.peak == 9


@pytest.mark.parametrize(
    ("bundles", "said"),
    [
        ([{"CPU": 4}] * 2, None),
        ([{"CPU": 6}], "room for 0: the largest has 4 CPU."),
        ([{"CPU": 4}] * 3, "and the cluster has 8 CPU."),
    ],
)
def test_a_placement_group_on_two_nodes(bundles, said):
    reason = group_shortage(WaitingGroup(bundles), [{"CPU": 4}] * 2)
    assert reason.endswith(said) if said else reason is None


def test_rays_own_kill_for_memory():
    death = Evidence.of(plain((SAMPLES / "out_of_memory.log").read_text()), 1).death
    assert deaths.describe(death, "", "") == (
        "Worker (pid 13211) was killed by Ray, as its node ran out of memory "
        "(3.08GB of 23.54GB were in use, 1.76GB by this worker)."
    )


@pytest.mark.parametrize(
    ("own", "node", "had_spare"),
    [
        (14e6, None, True),
        (2e9, None, False),
        (2e9, 3e9, True),
        (14e6, 7.5e9, False),
        (6e9, 2e9, False),  # It grew after the node's last sample.
        (None, 1e9, False),
    ],
)
def test_a_kill_is_blamed_on_memory_unless_the_peaks_were_low(own, node, had_spare):
    owners = [(OWN, own, None), ("node head", node, 8e9)]
    peaks = [Peak(quantity=MEMORY, owner=o, peak=p, limit=most) for o, p, most in owners if p]
    assert remarks.had_spare_memory(peaks) is had_spare


def test_a_runners_vitals_and_ranks_of_version_1():
    vitals = parse_vitals((SAMPLES / "vitals_v1/vitals.json").read_bytes())
    assert remarks.on_peaks(vitals.peaks).endswith(
        "144 MB for the job, and 1.06 GB of 25.3 GB on node head."
    )
    ranks = parse_ranks((SAMPLES / "vitals_v1/ranks.json").read_bytes())
    assert [rank.exit_code for rank in ranks] == [0, 1]


@pytest.mark.parametrize(
    ("later", "is_output"),
    [
        ("\rtrain:  10%|█  | 1/10 [09:59<00:09, 0.1it/s]\x1b[A\n", False),
        ("\r(pid=7) Running Dataset: a. 1.2MiB object store: : 0.00 row [09:59, ? row/s]", False),
        ("\rtrain:  20%|██ | 2/10 [09:59<00:09, 0.1it/s]", True),
        ("\rval:  10%|█  | 1/10 [09:59<00:09, 0.1it/s]", True),
        ("\rtrain:  10%|█  | 1/10 [09:59<00:09, 0.1it/s]\nsaving\n", True),
    ],
)
def test_a_bar_counts_as_output_only_if_it_advances(later, is_output):
    silence = Silence(0)
    first = "\rtrain:  10%|█  | 1/10 [00:01<00:09, 1it/s]\n"
    first += "(pid=7) Running Dataset: a. 0.0B object store: : 0.00 row [00:01, ? row/s]"
    silence.note_text(1, first.encode())
    silence.note_text(600, later.encode())
    assert silence.as_json(600)["seconds"] == (0 if is_output else 599)
