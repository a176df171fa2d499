"""The head has one whole checkpoint for each run, whichever of its nodes dies when."""

import hashlib
from collections import defaultdict
from types import SimpleNamespace

import pytest

from rayjob_widgets.remote.rayjob_runner.layout import Staging
from rayjob_widgets.remote.rayjob_runner.staging import depot, volume
from rayjob_widgets.remote.rayjob_runner.staging.depot import Depot, News
from rayjob_widgets.remote.rayjob_runner.staging.volume import VolumeFolder
from rayjob_widgets.remote.rayjob_runner.storage import KEPT_VARIABLE, read_json


class Head:
    def __init__(self, logs, monkeypatch):
        self.logs, self.now = logs, 1000
        # From when to when each node's folder has been as it has staged it.
        self._spans = defaultdict(lambda: [0, 0])
        monkeypatch.setattr(depot, "time", SimpleNamespace(time=lambda: self.now))
        self.folder = logs / "rayjob_widgets/run-checkpoint"

    def attempt(self, number):
        staging = Staging({}, "ckpt", None, None, "rayjob_widgets/run", number, "", "", "")
        (joined := Depot(self.logs, staging)).join()
        return joined

    def tell(self, attempt, node, *, is_saving=False, has_ended=False, span=None, **files):
        self.now += 1
        start, end = self._spans[node]
        self._spans[node] = span or [self.now if files else start, end if is_saving else self.now]
        ages = [self.now - moment for moment in self._spans[node]]
        changes = {
            name: text and self.send(attempt, node, name, text) for name, text in files.items()
        }
        return attempt.tell(
            News(node, node == "a", is_saving, *ages, changes, None, has_ended, None)
        )

    def send(self, attempt, node, name, text):
        digest = hashlib.sha256(text.encode()).hexdigest()
        for lacking in attempt.make_room(node, {digest: len(text)}):
            (self.folder / "files" / lacking).write_text(text)
        return {"name": name, "parts": [[digest, len(text)]]}

    @property
    def manifest(self):
        return read_json(self.folder / "manifest.json") or {"entries": []}

    @property
    def kept(self):
        entries = self.manifest["entries"]
        return {e["name"]: (self.folder / "files" / e["parts"][0][0]).read_text() for e in entries}


@pytest.fixture
def head(tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    return Head(tmp_path / "logs", monkeypatch)


def test_a_node_that_dies_in_mid_copy_leaves_the_one_before(head):
    head.tell(first := head.attempt(1), "a", model="1")
    head.send(first, "a", "model", "2")
    head.attempt(2)
    assert head.kept == {"model": "1"}


def test_a_removed_file_goes_and_so_do_its_parts(head):
    head.tell(attempt := head.attempt(1), "a", old="1", same="2")
    head.tell(attempt, "a", old=None, new="3")
    attempt.close()
    assert head.kept == {"new": "3", "same": "2"}
    assert len(list((head.folder / "files").iterdir())) == 2


def test_an_earlier_attempt_can_no_longer_write(head):
    head.tell(first := head.attempt(1), "a", model="1")
    head.attempt(2)
    with pytest.raises(OSError, match="later attempt"):
        head.tell(first, "a", model="2")
    assert head.tell(first, "a", model=None).has_ended
    assert head.kept == {"model": "1"}


def test_shards_of_two_saves_are_never_mixed(head):
    attempt = head.attempt(1)
    head.tell(attempt, "b", is_saving=True)
    head.tell(attempt, "a", shard0="1")
    assert head.kept == {}
    head.tell(attempt, "b", shard1="1")
    head.tell(attempt, "a")
    assert head.kept == {"shard0": "1", "shard1": "1"}

    head.tell(attempt, "a", shard0="2")  # The other node has died, and says no more.
    for _ in range(90):
        head.tell(attempt, "a")
    assert "never all between two saves" in head.manifest["problem"]
    head.tell(attempt, "a", has_ended=True)
    head.tell(head.attempt(2), "c")
    assert (head.kept, head.manifest["problem"]) == ({"shard0": "1", "shard1": "1"}, None)


@pytest.mark.parametrize(
    ("span", "kept"), [([992, 995], {"shard0": "1", "shard1": "1"}), ([994, 997], {})]
)
def test_nodes_that_save_again_already_count_if_they_copied_in_the_same_pause(head, span, kept):
    head.tell(attempt := head.attempt(1), "b", is_saving=True)
    head.tell(attempt, "a", shard0="1", is_saving=True, span=[990, 993])
    head.tell(attempt, "b", shard1="1", is_saving=True, span=span)
    assert head.kept == kept


def test_a_node_that_has_never_saved_holds_nothing_up_for_long(head):
    head.tell(attempt := head.attempt(1), "b")
    head.tell(attempt, "a", model="1")
    for _ in range(6):
        head.tell(attempt, "a", is_saving=True)
    assert head.kept == {"model": "1"}


def test_a_checkpoint_that_does_not_fit_leaves_the_one_before(head, monkeypatch):
    monkeypatch.setenv(KEPT_VARIABLE, "0.000002")
    head.tell(attempt := head.attempt(1), "a", model="1")
    with pytest.raises(OSError, match="keeps at most"):
        head.tell(attempt, "a", model="2" * 3000)
    assert head.kept == {"model": "1"}


def test_an_attempt_waits_for_the_one_that_still_writes_to_the_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(volume, "_BEAT_SECONDS", 0.01)
    old, new = (VolumeFolder(str(tmp_path / "run"), writer) for writer in ("old", "new"))
    old.acquire(None, pytest.fail)
    waits = []
    new.acquire(None, lambda: waits.append(None) or (len(waits) == 3 and old.release()))
    assert len(waits) == 3
    monkeypatch.setattr(volume, "_DEAD_SECONDS", 0.05)
    new._released.set()  # As if its node had died.
    VolumeFolder(str(tmp_path / "run"), "third").acquire(None, lambda: None)
    assert [lease.name.partition("-")[0] for lease in (tmp_path / "run.writers").iterdir()] == [
        "third"
    ]
