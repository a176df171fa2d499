"""Copies of a log: from a pod that has lost its start, and to the notebook's folder."""

import asyncio
import errno
from contextlib import closing
from pathlib import Path

import pytest

from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.logs.storage.log_file import LogFile, Segment
from rayjob_widgets.logs.storage.replay import splice, with_lf_endings
from tests.support.jobs import numbered


async def pieces(*chunks):
    for chunk in chunks:
        yield chunk


def spliced(held, rest):
    with closing(LogFile()) as file:
        (log := Segment(file, 0)).append(held.encode())
        asyncio.run(splice(log, pieces(rest.encode())))
        return log.tail(log.size).decode()


@pytest.mark.parametrize(("start", "end"), [(10, 300), (190, 300), (10, 200), (10, 50)])
def test_an_overlap_is_kept_once(start, end):
    assert spliced(numbered(0, 200), numbered(start, end)) == numbered(0, max(end, 200))


def test_a_gap_is_marked():
    before, found, after = spliced(numbered(0, 5), numbered(9, 12)).partition("Output is missing")
    assert found
    assert before.startswith(numbered(0, 5))
    assert after.endswith(numbered(9, 12))


@pytest.mark.parametrize(("keeps", "expected"), [(True, b"a\nb\rc\n"), (False, b"a\nb\nc\n")])
def test_a_line_ending_may_span_two_chunks(keeps, expected):
    async def join():
        chunks = with_lf_endings(pieces(b"a\r", b"\nb\r", b"c\r\n"), keeps_lone_returns=keeps)
        return b"".join([chunk async for chunk in chunks])

    assert asyncio.run(join()) == expected


def test_an_export_stays_in_the_folder_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for content in (b"first", b"second"):
        assert asyncio.run(export_log([content], "../a job")).startswith("Saved ")
    assert {path.read_bytes() for path in tmp_path.glob(".._a_job*.log")} == {b"first", b"second"}


def test_a_failed_export_says_why_and_leaves_no_part(tmp_path, monkeypatch):
    def chunks():
        yield b"start"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.chdir(tmp_path)
    assert asyncio.run(export_log(chunks(), "job")).endswith("No space left on device.")
    assert list(Path().iterdir()) == []
