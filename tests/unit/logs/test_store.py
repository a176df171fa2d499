import dataclasses
import os
import shutil
import stat
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.logs.storage.record import LogRecord
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.state import JobState
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.stored_json import job_digest

SAMPLES = Path(__file__).parents[2] / "samples"
START = datetime(2026, 1, 2, tzinfo=UTC)


def record(job_id="job", started_at=START):
    status = JobState(
        job_id=job_id,
        name=job_id,
        address="http://head:8265",
        entrypoint="x",
        phase=rw.Phase.RUNNING,
        reason="",
        started_at=started_at,
    )
    return LogRecord(status)


def content(saved):
    return saved.file.read(0, saved.file.size)


def save(data, *arguments):
    saved = LogStore().open(record(*arguments))
    saved.file.append(data)
    saved.close()


@pytest.mark.parametrize("sample", ["saved_log_v1", "saved_log_v2"])
def test_each_format_still_opens(cache, sample):
    """Its cluster was a local one on port 1, where nothing listens."""
    shutil.copytree(SAMPLES / sample, cache)
    job = rw.RayJobClient("http://127.0.0.1:1").job("sample")
    status = job.status()
    assert (status.phase, status.exit_code, status.is_saved_copy) == (rw.Phase.FAILED, 3, True)
    assert (status.name, status.duration) == ("Sample run", timedelta(seconds=90))
    assert job.logs() == "\x1b[31mred\x1b[0m\r\n█ \ufffd\n"


def test_listing_runs_does_not_replace_the_record_of_one_that_has_just_begun(cache, monkeypatch):
    read_logs = LogStore.beyond

    def begin_a_run(store, counts):
        shutil.copytree(SAMPLES / "saved_log_v2", cache)
        [log] = read_logs(store, counts)
        RunStore().add(RunRecord(status=log.record.status, stops_at_start=True))
        return [log]

    monkeypatch.setattr(LogStore, "beyond", begin_a_run)
    assert [run.stops_at_start for run in RunStore().all()] == [True]


def test_only_the_owner_can_read(cache):
    save(b"private")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.rglob("*")]}
    assert modes == {0o700, 0o600}


def kept(job_id):
    return [copy.record for copy in LogStore().copies(job_digest("http://head:8265", job_id))]


def test_a_second_writer_makes_no_copy_and_takes_over_from_the_first(cache):
    first = LogStore().open(record())
    first.file.append(b"shared ")
    second = LogStore().open(record())
    first.file.append(b"one")
    second.file.append(b"one two")
    assert (content(first), content(second)) == (b"shared one", b"shared one two")
    assert [path.read_bytes() for path in cache.glob("*/output.log")] == [b"shared one"]
    first.close()
    second.close()
    assert [path.read_bytes() for path in cache.glob("*/output.log")] == [b"shared one two"]


def test_a_second_writer_that_is_behind_cuts_nothing(cache):
    first, second = LogStore().open(record()), LogStore().open(record())
    first.file.append(b"one two")
    second.file.append(b"one")
    first.close()
    second.close()
    assert content(LogStore().open(record())) == b"one two"


def test_a_read_only_cache_is_read(cache, monkeypatch):
    """Modes do not stop root, so the system call is refused instead."""
    save(b"kept")

    def read_only(opener, is_writing):
        def refusing(path, mode="r", *arguments, **options):
            if is_writing(mode) and str(path).startswith(str(cache)):
                raise OSError(30, "Read-only file system")
            return opener(path, mode, *arguments, **options)

        return refusing

    monkeypatch.setattr(os, "open", read_only(os.open, lambda flags: flags & os.O_ACCMODE))
    monkeypatch.setattr(Path, "open", read_only(Path.open, lambda mode: "+" in mode))
    saved = LogStore().open(record())
    saved.file.append(b", and more")
    assert content(saved) == b"kept, and more"
    saved.close()
    assert next(cache.glob("*/output.log")).read_bytes() == b"kept"


def test_runs_of_a_reused_id_are_kept_apart(cache):
    later = START + timedelta(hours=1)
    save(b"the first run", "job", START)
    save(b"second", "job", later)
    assert {copy.status.started_at for copy in kept("job")} == {START, later}
    assert content(LogStore().open(record())) == b"the first run"


@pytest.mark.parametrize("damage", [b"", b'{"version": 1, "sta', b'{"version": 3}', b"[]", b"\xff"])
def test_a_record_that_cannot_be_read_is_left_alone(cache, damage):
    save(b"old")
    [path] = cache.glob("*/job.json")
    path.write_bytes(damage)
    assert content(LogStore().open(record())) == b""
    assert (path.read_bytes(), path.with_name("output.log").read_bytes()) == (damage, b"old")


def test_a_log_shorter_than_its_record_is_not_complete(cache):
    saved = LogStore().open(record())
    saved.file.append(b"whole")
    saved.save(dataclasses.replace(saved.record, complete_size=5))
    saved.close()
    os.truncate(next(cache.glob("*/output.log")), 3)
    assert not LogStore().open(record()).is_complete


def test_the_oldest_go_first_and_open_ones_stay(cache, monkeypatch):
    monkeypatch.setenv("RAYJOB_WIDGETS_CACHE_SIZE", "2.5 MB")
    names = ["open", "oldest", "older", "newest"]
    for age, name in enumerate(names):
        before = set(cache.glob("*/output.log"))
        save(b"x" * 10**6, name)
        os.utime((set(cache.glob("*/output.log")) - before).pop(), (age, age))
    held = LogStore().open(record("open"))
    LogStore().trim()
    assert [name for name in names if kept(name)] == [
        "open",
        "newest",
    ]
    held.close()


def test_a_log_that_outgrows_the_cap_evicts_no_other(cache, monkeypatch, caplog):
    monkeypatch.setenv("RAYJOB_WIDGETS_CACHE_SIZE", "2.5 MB")
    save(b"x" * 10**6, "small")
    huge = LogStore().open(record("huge"))
    for _ in range(6):
        huge.file.append(b"x" * 500_001)
        LogStore().trim()
    huge.close()
    LogStore().trim()
    assert (len(kept("small")), kept("huge")) == (1, [])
    assert "larger than the cache" in caplog.text


def test_without_a_usable_cache_the_log_is_still_followed(cache, caplog):
    cache.parent.write_text("a file where the folder should be")
    saved = LogStore().open(record())
    saved.file.append(b"text")
    assert content(saved) == b"text"
    assert "will not be kept" in caplog.text


def test_a_full_disk_leaves_a_prefix_and_following_goes_on(cache):
    class NearlyFull:
        def __init__(self, file):
            self.file = file

        def __getattr__(self, name):
            return getattr(self.file, name)

        def write(self, data):
            if self.file.tell() >= 6:
                raise OSError(28, "No space left on device")
            return self.file.write(data[:2])

    saved = LogStore().open(record())
    saved.file.append(b"abcd")
    saved.file._saved = NearlyFull(saved.file._saved)
    saved.file.append(b"efghij")
    assert content(saved) == b"abcdefghij"
    saved.close()
    assert content(LogStore().open(record())) == b"abcdef"


def test_when_no_disk_has_room_the_error_says_so(cache):
    code = """
import resource
from tests.unit.logs.test_store import LogStore, record
saved = LogStore().open(record())
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
saved.file.append(b"x" * 2000)
"""
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=SAMPLES.parents[1]
    )
    assert "RayJobError: The log cannot be written to disk" in run.stderr
