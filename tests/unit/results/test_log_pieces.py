"""The runner's own pieces, followed on a virtual clock."""

import asyncio
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayjob_widgets as rw
from rayjob_widgets.remote.rayjob_runner import log_pieces, protocol
from tests.support.jobs import numbered
from tests.support.proxy import LOG_ROUTE
from tests.support.virtual_time import until
from tests.unit.client.test_following import rate_over, tailing


class Served:
    def __init__(self, logs, job_id):
        self.path = logs / f"job-driver-{job_id}.log"
        self.path.touch()
        self.folder = logs / protocol.run_folder(job_id, "")
        self.folder.mkdir(parents=True)
        self.pieces = log_pieces.LogPieces(self.path, self.folder)
        self.pieces.update()

    def say(self, text):
        with self.path.open("ab") as log:
            log.write(text.encode())
        self.pieces.update()


async def served_job(world, folder, **fields):
    world.ray.logs = folder
    job, remote = await world.running(rw.JobSpec("python train.py", **fields))
    return job, remote, Served(folder, job.status.job_id)


async def test_a_bar_inside_a_long_line_is_cheap_and_the_end_needs_no_audit(world, tmp_path):
    job, remote, log = await served_job(world, tmp_path)
    log.say("x" * 3_000_000)
    async with tailing(job) as pieces:
        await until(lambda: pieces)
        assert (await rate_over(world, 30, lambda: log.say(f"\r|{'#' * 90}|")))[1] < 30_000
        await asyncio.sleep(5)
        requests, size = await rate_over(world, 30)
        assert (requests <= 1.1, size < 300) == (True, True)
        log.say("done\n")
        log.pieces.update(has_ended=True)
        remote.end()
        await job.wait()
    assert await job.logs() == log.path.read_bytes().decode()
    assert world.log_bytes() < 50_000


async def test_a_flood_is_fetched_with_bounded_waste_within_the_shared_rate(world, tmp_path):
    job, _, log = await served_job(world, tmp_path)
    async with tailing(job) as pieces:
        requests, _ = await rate_over(world, 10, lambda: log.say("the same line\n" * 5000))
        await until(lambda: sum(map(len, pieces)) == log.path.stat().st_size)
    assert requests <= 21
    assert world.log_bytes() < 1.5 * log.path.stat().st_size


async def test_a_secret_is_masked_across_two_pieces(world, tmp_path):
    job, _, log = await served_job(world, tmp_path, env={"HF_TOKEN": "hf_abcdefgh"})
    for text in ("x" * 5000 + "hf_abc", "defgh" + "y" * 5000):
        log.say(text)
        await job.logs()
    assert await job.logs() == f"{'x' * 5000}{'*' * 11}{'y' * 5000}"


@pytest.mark.parametrize("fault", ["far behind", "killed", "overwritten"])
async def test_rays_own_file_makes_up_for_what_the_runner_lacks(
    world, tmp_path, monkeypatch, fault
):
    monkeypatch.setattr(log_pieces, "LARGEST_PIECE", 20_000)
    monkeypatch.setattr(log_pieces, "_LARGEST_MERGED", 20_000)
    monkeypatch.setattr(log_pieces, "KEPT_BYTES", 100_000)
    job, remote, log = await served_job(world, tmp_path)
    log.say(numbered(0, 9000))
    await job.logs()
    if fault == "far behind":
        log.say(numbered(9000, 40_000))
        assert sum(path.stat().st_size for path in log.folder.glob("log/*")) <= 100_000
    else:
        log.path.write_text(numbered(0, 9001) if fault == "killed" else "other\n" * 20_000)
    if fault != "killed":
        log.pieces.update(has_ended=True)
    remote.end()
    assert (await job.logs()).endswith(log.path.read_text())
    assert world.requests(LOG_ROUTE)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([10, 3000, 5000, 70_000]), min_size=1, max_size=60))
def test_pieces_tile_the_log_and_waste_little(tmp_path_factory, sizes):
    log = Served(tmp_path_factory.mktemp("logs"), "job")
    ends = [0]
    for number, size in enumerate(sizes):
        log.say(chr(48 + number) * size)
        ends.append(ends[-1] + size)
    bounds, whole = log.pieces._bounds, log.path.read_bytes()
    names = [protocol.piece_name(*pair) for pair in pairwise(bounds)]
    tail = (log.folder / "head").read_bytes().rpartition(b"\n")[0]
    assert b"".join((log.folder / name).read_bytes() for name in names) + tail == whole
    assert len([*log.folder.glob("log/*")]) == len(names) < 30
    for held in ends:
        again = held - max(bound for bound in bounds if bound <= held)
        assert again <= log_pieces.SMALLEST_PIECE + (len(whole) - held) / 2
