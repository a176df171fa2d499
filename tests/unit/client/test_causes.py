"""Logic reads a typed cause, whatever words a status or an error has."""

import asyncio
import shutil
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.job import async_job

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize("sample", ["without_cause", "with_cause"])
async def test_a_local_cluster_that_was_shut_down_is_not_asked_again(world, home, sample):
    shutil.copytree(SAMPLES / "lost_run_v1" / sample, home / "data/runs")
    job = async_job(rw.history()[0])
    with job.shown():
        await asyncio.sleep(60)
    assert (job.status.phase, world.seen) == (rw.Phase.LOST, [])
