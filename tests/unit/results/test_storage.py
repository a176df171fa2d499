"""What a node keeps of its runs, and how the files of several nodes are joined and moved."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjob_widgets.remote.rayjob_runner import storage
from rayjob_widgets.remote.rayjob_runner.courier import transport
from rayjob_widgets.remote.rayjob_runner.courier.transport import Span
from rayjob_widgets.remote.rayjob_runner.outputs import Outputs, join_outputs
from tests.support.files import contents, write_files

LARGE = "x" * 2_000_000


def ended_run(logs, name, hours, files):
    (run := storage.RunFolders(logs, f"runs/{name}")).create()
    write_files(run.public, files)
    run.note_size()
    os.utime(run.private / "size", (time.time() - hours * 3600,) * 2)
    return run


def test_old_runs_lose_large_files_first_and_running_or_recent_ones_lose_none(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(storage.KEPT_VARIABLE, "0.007")
    files = {"head": "", "log/0-1": "", "driver.log": "loss=1", "files/1": LARGE, "files/2": "1"}
    ages = {"new": 0, "recent": 0.5, "old": 3, "oldest": 5, "running": 9}
    runs = {name: ended_run(tmp_path / "logs", name, hours, files) for name, hours in ages.items()}
    hold = runs["running"].hold()
    storage.prune(tmp_path / "logs", "runs/new")
    os.close(hold)

    def having(file):
        return [name for name, run in runs.items() if (run.public / file).exists()]

    assert having("files/1") == ["new", "recent", "old", "running"]
    assert having("files/2") == having("driver.log") == [*ages]
    assert having("log") == ["new", "running"]

    monkeypatch.setattr(storage, "KEPT_RUNS", 1)
    assert storage.prune(tmp_path / "logs", "runs/new") == 2 * (len(LARGE) + 7)
    assert having("driver.log") == ["new", "recent"]


def test_room_is_made_for_what_is_about_to_arrive(tmp_path, monkeypatch):
    monkeypatch.setenv(storage.KEPT_VARIABLE, "0.005")
    old = ended_run(tmp_path / "logs", "old", 2, {"files/1": LARGE})
    assert storage.prune(tmp_path / "logs", "runs/new", wanted=2_000_000) == len(LARGE)
    storage.prune(tmp_path / "logs", "runs/new", wanted=3_000_000)
    assert contents(old.public) == {}


def test_a_detached_actor_keeps_its_files_until_it_has_gone(tmp_path):
    run = storage.RunFolders(tmp_path / "logs", "runs/serving")
    hold = run.hold()
    work = write_files(run.private / "work", {"app.py": "", "written": ""})
    write_files(tmp_path / "volume", {"model": ""})
    (work / "linked").symlink_to(tmp_path / "volume")
    run.finish([work / "app.py", work / "linked/model"])
    storage.prune(tmp_path / "logs", "runs/next")
    assert (work / "app.py").exists()
    os.close(hold)
    storage.prune(tmp_path / "logs", "runs/next")
    assert sorted(path.name for path in work.iterdir()) == ["linked", "written"]
    assert (tmp_path / "volume/model").exists()


def outputs(owner, *names):
    return owner, Outputs({name: f"{owner}:{name}" for name in names}, [], [], [])


def test_a_moved_file_takes_no_name_that_is_in_use():
    joined, notes = join_outputs(
        [outputs("rank-0", "a", "d/x"), outputs("rank-1", "a/b", "d", "rank-1/mine", "new")]
    )
    assert joined.files == {
        "a": "rank-0:a",
        "d/x": "rank-0:d/x",
        "new": "rank-1:new",
        "rank-1/mine": "rank-1:rank-1/mine",
        "rank-1_/a/b": "rank-1:a/b",
        "rank-1_/d": "rank-1:d",
    }
    assert notes == ["In rank-1_/, since another node wrote the same name: a/b, d."]


@given(st.lists(st.sets(st.sampled_from(["a", "b/c", "b/d", "n/a", "n_/a"])), max_size=4))
def test_no_file_is_lost_in_a_join_even_if_nodes_have_one_name(name_sets):
    owners = [
        ("n", Outputs({name: f"{number}:{name}" for name in names}, [], [], []))
        for number, names in enumerate(name_sets)
    ]
    everything = sorted(path for _, found in owners for path in found.files.values())
    assert sorted(join_outputs(owners)[0].files.values()) == everything


def test_files_arrive_whole_in_bounded_batches_that_may_be_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "BATCH_BYTES", 4)
    files = {"empty": "", "a": "1", "long": "0123456789", "b": "22", "exact": "4444"}
    write_files(tmp_path / "from", files)
    spans = [Span(str(tmp_path / "from" / n), n, 0, len(text), True) for n, text in files.items()]
    for batch in transport.batches(spans):
        assert transport.size_of(batch) <= 4
        for _ in range(2):
            transport.write(tmp_path / "to", batch, transport.read(batch))
        whole = {n: text for n, text in contents(tmp_path / "to").items() if "." not in n}
        assert whole.items() <= files.items()
    assert contents(tmp_path / "to") == files


def test_a_file_that_shrinks_or_lacks_its_start_is_an_error(tmp_path):
    write_files(tmp_path, {"a": "123"})
    with pytest.raises(OSError, match="a became shorter"):
        transport.read([Span(str(tmp_path / "a"), "a", 0, 4, True)])
    with pytest.raises(OSError, match="The start of b is missing"):
        transport.write(tmp_path, [Span("", "b", 2, 3, True)], [b"3"])
