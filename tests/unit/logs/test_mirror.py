"""The resume logic, against a file that grows between and during reads."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayjob_widgets.logs.storage.log_file import LogFile, Segment
from rayjob_widgets.logs.storage.mirror import Mirror
from rayjob_widgets.logs.storage.replay import Replay, splice
from rayjob_widgets.logs.storage.window import Tuning
from tests.support.jobs import numbered

SMALL = Tuning(read_whole_below=40, fingerprint=16, search_step=64, overlap=4)


class Remote:
    """Answers as Ray does: `lines` counts LF, and an unterminated last line too."""

    def __init__(self, tuning=SMALL):
        self.data = b""
        self.cut_after = None
        self.chunk_size = 7
        self.sent = 0
        self.rewinds = []
        self.file = LogFile()
        self.mirror = Mirror(Segment(self.file, 0), self._fetch, self.rewinds.append, tuning)

    @property
    def copy(self):
        return self.file.read(0, self.file.size)

    def read(self, **options):
        with suppress(ConnectionError):
            return asyncio.run(self.mirror.read(**options))

    def catch_up(self, most_requests=40):
        for _ in range(most_requests):
            if (read := self.read()) and read.caught_up:
                return
        pytest.fail("never caught up")

    @asynccontextmanager
    async def _fetch(self, lines):
        start = 0
        if lines:
            parts = self.data.removesuffix(b"\n").rsplit(b"\n", lines)
            start = len(parts[0]) + 1 if len(parts) > lines else 0
        yield self._chunks(self.data[start:])

    async def _chunks(self, answer):
        for at in range(0, len(answer), self.chunk_size):
            if self.cut_after is not None and at >= self.cut_after:
                raise ConnectionError
            self.sent += len(answer[at : at + self.chunk_size])
            yield answer[at : at + self.chunk_size]


def lines(start, stop):
    return b"".join(b"line %d\n" % number for number in range(start, stop))


cuts = st.none() | st.integers(0, 200)
any_output = st.lists(
    st.sampled_from([b"tick\n", b"tock\n", b"\n", b"\r", b"\xff", b"x" * 30]), max_size=30
)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 400), cuts), max_size=15))
def test_distinct_output_is_always_an_exact_prefix(steps):
    remote, source = Remote(), lines(0, 1000)
    for growth, remote.cut_after in steps:
        remote.data = source[: len(remote.data) + growth]
        remote.read()
        assert remote.data.startswith(remote.copy)
    remote.cut_after = None
    remote.catch_up()
    assert (remote.copy, remote.rewinds) == (remote.data, [])


@settings(max_examples=200)
@given(st.lists(st.tuples(any_output, cuts), max_size=15))
def test_any_output_is_exact_after_an_audit(steps):
    remote = Remote()
    for pieces, remote.cut_after in steps:
        remote.data += b"".join(pieces)
        remote.read()
    remote.cut_after = None
    remote.catch_up()
    assert remote.read(whole=True).caught_up
    assert remote.copy == remote.data


@pytest.mark.parametrize("period", [1, 2, 7, 40])
def test_output_that_keeps_repeating_needs_no_audit(period):
    remote, rng = (
        Remote(Tuning(read_whole_below=40, fingerprint=16, overlap=4)),
        random.Random(1),
    )
    source = b"start\n" + lines(0, period) * (2000 // period)
    remote.data = source[:800]
    remote.catch_up()
    while remote.data != source:
        remote.data = source[: len(remote.data) + rng.randrange(900)]
        remote.catch_up()
        assert remote.copy == remote.data


def test_a_block_that_repeats_unseen_is_repaired_and_reported():
    remote, block = Remote(), lines(0, 100)
    remote.data = b"start\n" + block
    remote.catch_up()
    remote.data += block + b"end\n"
    remote.catch_up()
    assert remote.copy == b"start\n" + block + b"end\n"
    assert not remote.mirror.is_verified
    remote.read(whole=True)
    assert (remote.copy, remote.rewinds) == (remote.data, [len(b"start\n" + block)])


def test_a_big_log_is_not_read_again_at_each_poll():
    remote = Remote(Tuning())
    remote.chunk_size, remote.data = 65536, lines(0, 500_000)
    remote.catch_up()
    remote.sent = 0
    for poll in range(50):
        remote.data += lines(500_000 + 10 * poll, 500_010 + 10 * poll)
        remote.catch_up(most_requests=1)
    assert remote.copy == remote.data
    assert remote.sent < len(remote.data) / 50


def test_a_link_that_cuts_every_long_answer_still_gets_it_all():
    remote = Remote(Tuning())
    remote.chunk_size, remote.cut_after, remote.data = 8192, 200_000, lines(0, 200_000)
    remote.catch_up(most_requests=200)
    assert remote.copy == remote.data


def test_a_replay_skips_what_was_read_exactly():
    async def chunks():
        yield b"a\nb\n"
        yield b"c\nd\n"

    file = LogFile()
    file.append(b"a\r\nb\rc")
    replay = Replay(file)
    for _ in range(2):
        asyncio.run(replay.read(chunks()))
    assert file.read(0, 100) == b"a\r\nb\rc\nd\n"


@pytest.mark.parametrize(
    ("held", "kept", "expected"),
    [
        (range(300), range(200, 500), 500),
        (range(300), range(100, 200), 300),
        (range(9), range(9), 9),
    ],
)
def test_a_rotated_copy_is_spliced_without_doubling(held, kept, expected):
    async def chunks():
        yield numbered(kept.start, kept.stop).encode()

    file = LogFile()
    file.append(numbered(held.start, held.stop).encode())
    for _ in range(2):
        asyncio.run(splice(Segment(file, 0), chunks()))
    assert file.read(0, file.size).decode() == numbered(0, expected)
