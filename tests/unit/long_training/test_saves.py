"""A folder is copied between two saves, and never in the middle of one."""

import io
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from rayjob_widgets.remote.rayjob_runner.staging import saves
from rayjob_widgets.remote.rayjob_runner.staging.saves import QUIET_SECONDS, SaveWatcher
from rayjob_widgets.remote.rayjob_runner.staging.snapshots import take_snapshot
from tests.support.files import write_files

LOOK_SECONDS = 0.25


class Folder:
    def __init__(self, path, monkeypatch):
        self.path, self.now, self._writes = path, 0, 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now)
        monkeypatch.setattr(saves, "time", clock)
        self.watcher = SaveWatcher(path)

    def write(self, *names):
        self._writes += 1  # The size changes too, since file times are coarse.
        write_files(self.path, dict.fromkeys(names, "x" * self._writes))

    def settles_within(self, seconds):
        for _ in range(round(seconds / LOOK_SECONDS)):
            self.now += LOOK_SECONDS
            self.watcher.look()
            if self.watcher.is_settled():
                return True
        return False


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return Folder(tmp_path, monkeypatch)


def test_a_pause_between_the_files_of_one_save_is_waited_out(folder):
    for name in ("model.pt", "optimizer.pt"):
        folder.write(name)
        assert not folder.settles_within(QUIET_SECONDS - 1)
    assert folder.settles_within(2)


def test_an_open_file_holds_the_copy_back_and_is_named(folder):
    with (folder.path / "model.pt").open("wb"):
        assert not folder.settles_within(25)
        assert folder.watcher.obstacle() == "model.pt is open for writing"
    with (folder.path / "model.pt").open("rb"):
        assert folder.settles_within(1)


def test_hugging_faces_mark_holds_the_copy_back(folder):
    folder.write(
        "checkpoint-5/model.safetensors", mark := "checkpoint-5/checkpoint-is-incomplete.txt"
    )
    assert not folder.settles_within(25)
    (folder.path / mark).unlink()
    assert folder.settles_within(QUIET_SECONDS + 1)


def test_logs_that_grow_all_the_time_hold_nothing_back(folder):
    folder.write("model.pt", "runs/events.out.tfevents.1")
    with (folder.path / "metrics.csv").open("ab", buffering=0) as log:
        assert any(log.write(b"1\n") and folder.settles_within(1) for _ in range(QUIET_SECONDS + 1))


def test_a_job_that_saves_often_is_copied_between_two_saves_within_half_a_minute(folder):
    while folder.now < 30:
        folder.write("model.pt")
        assert not folder.settles_within(0.5)
        folder.write("optimizer.pt")
        if folder.settles_within(3):
            return
    pytest.fail("It was never copied.")


def test_nodes_that_save_often_come_to_copy_the_same_saves(tmp_path, monkeypatch):
    def copied_saves(name, first):
        (tmp_path / name).mkdir()
        folder, copied = Folder(tmp_path / name, monkeypatch), []
        for save in range(first, 40):
            folder.now = 2 * save
            folder.write("shard")
            if folder.settles_within(2):
                folder.watcher.note_copy(folder.watcher.stamps)
                copied.append(save)
        return copied

    assert copied_saves("a", 0)[-3:] == copied_saves("b", 3)[-3:] == [16, 24, 32]


def test_one_long_save_is_not_taken_for_many(folder):
    for shard in range(20):
        with (folder.path / f"shard-{shard}").open("wb"):
            assert not folder.settles_within(2)
        assert not folder.settles_within(1)


def test_a_save_is_cut_if_its_writer_died_with_the_file_open(folder):
    with (folder.path / "model.pt").open("wb") as file:
        writer = subprocess.Popen(["sleep", "60"], stdout=file)
    folder.settles_within(1)
    writer.kill()
    writer.wait()
    folder.settles_within(1)
    assert folder.watcher.may_be_cut()


@pytest.mark.parametrize(("last", "is_cut"), [(["a"], True), (["a", "b"], False)])
def test_a_save_is_cut_if_it_has_fewer_files_than_all_before(folder, last, is_cut):
    for _ in range(3):
        folder.write("a", "b")
        folder.settles_within(2)
    folder.write(*last)
    folder.settles_within(0.25)
    assert folder.watcher.may_be_cut() is is_cut


@pytest.mark.parametrize(("length", "is_cut"), [(0, True), (40, True), (None, False)])
def test_an_emptied_file_and_half_a_zip_are_cut(folder, length, is_cut):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "weights")
    folder.write("model.pt")
    folder.settles_within(QUIET_SECONDS + 1)
    folder.watcher.note_copy(folder.watcher.stamps)
    (folder.path / "model.pt").write_bytes(whole.getvalue()[:length])
    folder.settles_within(0.25)
    assert folder.watcher.may_be_cut() is is_cut


def test_a_snapshot_is_dropped_if_the_job_saves_meanwhile(folder):
    folder.write("a", "b")
    stamps = saves.stamps_in(folder.path)
    assert take_snapshot(folder.path, stamps, {}, lambda *_: folder.write("a")) is None


@pytest.mark.parametrize(
    ("name", "size", "is_cut"),
    [
        ("shard-1-of-5.pkl", 90_000, True),
        ("shard-1-of-5.pkl", 99_900, False),
        ("shard-3-of-5.pkl", 20_000, True),
        ("shard-3-of-5.pkl", 50_000, False),
        ("best.json", 3, False),
        ("_SUCCESS", 0, False),
    ],
)
def test_a_file_is_cut_if_it_is_smaller_than_it_or_its_like_was(folder, name, size, is_cut):
    sizes = {"shard-1-of-5.pkl": 100_000, "shard-2-of-5.pkl": 50_000, "best.json": 30}
    write_files(folder.path, {name: "x" * size for name, size in sizes.items()})
    folder.settles_within(QUIET_SECONDS + 1)
    folder.watcher.note_copy(folder.watcher.stamps)
    (folder.path / name).write_bytes(bytes(size))
    folder.settles_within(0.25)
    assert folder.watcher.has_a_cut_file() is is_cut


@pytest.mark.parametrize("before", [[], ["config.json", "last.pt"]])
def test_an_empty_file_is_cut_though_nothing_was_copied_yet(folder, before):
    folder.write(*before)
    folder.settles_within(1)
    (folder.path / "last.pt").write_bytes(b"")
    folder.settles_within(0.25)
    assert folder.watcher.has_a_cut_file()
