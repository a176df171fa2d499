"""What a node keeps of inputs is bounded, and what is in use stays."""

import hashlib
import os
import shutil

import pytest

from rayjob_widgets.remote.rayjob_runner.staging.input_store import KEPT_VARIABLE, InputStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv(KEPT_VARIABLE, "0.0000035")  # Three parts and a half.
    return InputStore(tmp_path)


def digest_of(letter):
    return hashlib.sha256(letter.encode() * 1000).hexdigest()


def add(store, name, letters, *, age=1000, in_use=()):
    """An input with one part of 1,000 bytes for each letter."""
    parts = {digest_of(letter): letter.encode() * 1000 for letter in letters}
    store.reserve(
        {name: [{"name": "", "parts": [[sha, 1000] for sha in parts]}]}, 0, lambda: in_use
    )
    for digest, content in parts.items():
        store.add(digest, [content])
    store.mark_whole(name)
    os.utime(path := store._path(name), (then := path.stat().st_mtime - age, then))


def kept(store):
    return sorted(path.read_text()[0] for path in store.parts.iterdir())


def test_the_oldest_goes_but_for_the_parts_that_it_shares(store):
    add(store, "old", "ab", age=2000)
    add(store, "newer", "bc")
    add(store, "newest", "d")
    assert (kept(store), store.entries("old")) == (["b", "c", "d"], None)
    assert store.entries("newer")


def test_a_changed_input_keeps_the_parts_of_the_one_that_it_replaces(store):
    add(store, "old", "abc")
    store.reserve({"new": [{"parts": [[digest_of(letter), 1000] for letter in "ad"]}]})
    assert kept(store) == ["a"]


@pytest.mark.parametrize(("age", "in_use"), [(1000, ["old"]), (0, [])])
def test_an_input_in_use_stays(store, age, in_use):
    add(store, "old", "abc", age=age)
    with pytest.raises(OSError, match="do not fit beside those in use"):
        add(store, "new", "d", in_use=in_use)
    assert kept(store) == ["a", "b", "c"]


def test_the_disk_must_have_room_for_the_jobs_own_copy_too(store, tmp_path):
    with pytest.raises(OSError, match="GB of disk free, and the inputs need"):
        store.reserve({"new": []}, shutil.disk_usage(tmp_path).free)
