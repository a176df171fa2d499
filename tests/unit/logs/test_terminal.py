import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayjob_widgets.logs.view.document import Document
from rayjob_widgets.logs.view.filtered_document import FilteredDocument
from rayjob_widgets.logs.view.screen import MAX_COLUMNS
from rayjob_widgets.logs.view.selection import Selection
from rayjob_widgets.logs.view.styles import plain, spans
from rayjob_widgets.logs.view.transcript import Transcript

pytestmark = pytest.mark.oldest

SAMPLES = Path(__file__).parents[2] / "samples"
WORKER = "\x1b[36m(train pid=7)\x1b[0m "


def rows_of(*pieces):
    transcript = Transcript(block_size=50)
    for piece in pieces:
        transcript.add(piece.encode() if isinstance(piece, str) else piece)
    transcript.add(b"", final=True)
    view = Selection(transcript)
    view.scan(seconds=60)
    return [text for _, text in view.rows(0, len(view))]


def cells(rows):
    return [[(letter, css) for text, css in spans(row) for letter in text] for row in rows]


@pytest.mark.parametrize(
    ("output", "rows"),
    [
        ("a\n\nb", ["a", "", "b"]),
        ("a\r\nb\r\n", ["a", "b"]),
        ("".join(f"\r{n}%" for n in range(1001)), ["1000%"]),
        ("long text\rab", ["abng text"]),
        ("long text\rab\x1b[K", ["ab"]),
        ("abc\b\bX", ["aXc"]),
        ("one\ntwo\n\x1b[2A\x1b[2KONE\n\nthree", ["ONE", "two", "three"]),
        ("\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1", ["outer 1", "inner 1"]),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\\x1b]0;title\x07", ["link"]),
        ("\x1b[?25lhidden cursor\x07\x00\x1b(B", ["hidden cursor"]),
        ("\x1b[999999A\x1b[999999Ba", ["a"]),
        (b"bad \xff byte, cut \xe2\x96", ["bad \ufffd byte, cut \ufffd"]),
        (
            f"{WORKER}a\n{WORKER}\n{WORKER}b\n",
            ["(train pid=7) a", "(train pid=7) ", "(train pid=7) b"],
        ),
        (f"{WORKER}\rstep 1\rstep 2\n", ["(train pid=7) step 2"]),
    ],
)
def test_what_a_terminal_shows(output, rows):
    assert [plain(row) for row in rows_of(output)] == rows


def mixed(on_light, on_dark):
    return f"color:color-mix(in srgb,rgb({on_light}) var(--rjw-light),rgb({on_dark}))"


def test_a_colour_lasts_until_it_is_reset():
    red = "color:var(--rjw-ansi-1)"
    rows = rows_of("\x1b[31ma\nb\x1b[1mc\x1b[0md\n\x1b[38;2;1;2;3me\x1b[38;5;196mf")
    assert [spans(row) for row in rows] == [
        [("a", red)],
        [("b", red), ("c", f"font-weight:bold;{red}"), ("d", "")],
        [("e", mixed("1,2,3", "141,141,142")), ("f", mixed("230,0,0", "255,38,38"))],
    ]


def test_a_very_long_line_is_folded_and_kept_whole():
    rows = rows_of("x" * (2 * MAX_COLUMNS + 1) + "\nend\n")
    assert [len(row) for row in rows] == [MAX_COLUMNS, MAX_COLUMNS, 1, 3]


def test_each_workers_bar_is_one_row():
    """The sample is the log of tests/jobs/worker_bars.py on Ray 2.61."""
    rows = [plain(row) for row in rows_of((SAMPLES / "worker_bars.log").read_bytes())][5:]
    bars = [row for row in rows if "%|" in row]
    assert len(bars) == 7  # The driver's, and three for each worker.
    assert all("100%|" in bar for bar in bars)
    assert sorted(row.split(") ")[1] for row in rows if row not in bars) == [
        f"rank {rank} finished epoch {epoch}" for rank in (0, 1) for epoch in (1, 2)
    ]


tokens = [
    *("text", "é█", "\n", "\n" * 60, "\r", "\b", "\x1b[A", "\x1b[99A", "\x1b[K", "\x1b[J"),
    *("\x1b[31m", "\x1b[0m", "\x1b]0;t\x07", "\x1b", WORKER, "a: 50%|#| 1/2 [00:01<00:01]"),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(tokens), max_size=30), st.lists(st.integers(0, 300), max_size=20))
def test_where_the_bytes_are_split_makes_no_difference(pieces, splits):
    data = "".join(pieces).encode()
    edges = [0, *sorted(splits), None]
    parts = [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    assert cells(rows_of(*parts)) == cells(rows_of(data))


@pytest.fixture
def document():
    document = Document()
    for start in range(0, 30_000, 1000):
        text = "".join(
            f"{WORKER}Value\x1b[1mError {n}\x1b[0m\n" if n % 5000 == 7 else f"step {n}\n"
            for n in range(start, start + 1000)
        )
        document.transcript.add(text.encode())
    return document


@pytest.fixture
def filtered(document):
    return FilteredDocument(document)


def scanned(filtered):
    while not filtered.is_current:
        filtered.scan()
    return filtered


def test_search_counts_and_steps_through_the_whole_log(filtered):
    filtered.search("valueerror", is_regex=False)
    assert len(scanned(filtered).hits) == 6
    assert filtered.find(-1, backwards=False) == (0, 7)
    assert filtered.find(7, backwards=False) == (1, 5007)
    assert filtered.find(7, backwards=True) == (5, 25_007)
    assert filtered.find(25_007, backwards=False) == (0, 7)
    filtered.search(r"^step \d*999$", is_regex=True)
    assert len(scanned(filtered).hits) == 30
    filtered.search("Step", is_regex=False)
    assert scanned(filtered).find(0, backwards=False) is None


def test_filters_keep_row_numbers_and_narrow_the_search(document, filtered):
    filtered.filter(errors_only=True, worker=next(iter(document.transcript.workers)))
    filtered.search("5007", is_regex=False)
    assert [row for row, _ in scanned(filtered).rows.rows(0, 99)] == list(range(7, 30_000, 5000))
    assert (len(filtered.hits), filtered.find(-1, backwards=False)) == (3, (0, 1))
    assert len(scanned(FilteredDocument(document)).rows) == 30_000


@pytest.mark.parametrize(("pattern", "words"), [("(", "Not a valid"), (r"(a|aa)+$", "too long")])
def test_a_bad_pattern_is_reported(document, filtered, pattern, words):
    document.transcript.add(b"a" * 200 + b"!\n")
    filtered.search(pattern, is_regex=True)
    assert words in scanned(filtered).search_error


ERROR_LINES = [
    *("Segmentation fault (core dumped)", "NCCL error in: ProcessGroupNCCL.cpp", "[error] no disk"),
    *("python: error while loading shared libraries: libcudnn.so.8", "CUDA out of memory."),
    *("Bus error", "E0101 12:00:00.1 7 gcs.cc:1] died", "terminate called after throwing"),
    "Traceback (most recent call last):",
    *('  File "a.py", line 1, in <module>', "    train(batch)", "    ^^^^^^^^^^^^", "KeyError: 7"),
    *(f'{WORKER}  File "b.py", line 2, in step', f"{WORKER}    return 1 / n"),
]
PLAIN_LINES = ["    indented", "val_error=0.25", "error: 0.125", "{'error': 0.5}", "0 errors"]


@pytest.mark.parametrize("block_size", [*range(60, 120, 7), 100_000])
def test_errors_only_keeps_each_error_and_its_source(block_size):
    document = Document()
    document.transcript = Transcript(block_size)
    for line in [*PLAIN_LINES, *ERROR_LINES, "after", *PLAIN_LINES, *["filler"] * 200]:
        document.transcript.add(f"{line}\n".encode())
    filtered = FilteredDocument(document)
    filtered.filter(errors_only=True, worker=None)
    assert [plain(text) for _, text in scanned(filtered).rows.rows(0, 99)] == list(
        map(plain, ERROR_LINES)
    )


@pytest.mark.parametrize(
    ("code", "on_light", "on_dark"),
    [("5;231", 102, 255), ("2;255;255;255", 102, 255), ("5;16", 0, 140), ("5;232", 8, 132)],
)
def test_white_and_black_are_legible_in_both_themes(code, on_light, on_dark):
    [(_, css)] = spans(f"\x1b[38;{code}mtext")
    assert re.findall(r"rgb\((\d+),", css) == [str(on_light), str(on_dark)]


def test_ray_trains_list_of_its_workers_names_no_further_ones():
    (transcript := Transcript()).add((SAMPLES / "train_ranks.log").read_bytes(), final=True)
    assert [*transcript.workers] == [
        "(TrainController pid=5020)",
        "(RayTrainWorker pid=5124)",
        "(RayTrainWorker pid=5152)",
    ]
