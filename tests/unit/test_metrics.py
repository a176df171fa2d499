import math
from array import array
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjob_widgets.logs.analysis.metrics import MetricParser
from rayjob_widgets.logs.analysis.series import SeriesSet, thinned

WORKER = "\x1b[36m(loop pid=21424, ip=10.0.0.1)\x1b[0m "
BAR = "\rEpoch 1/3:  12%|█▎        | 1/8 [00:00<00:01,  6.64it/s, loss=0.667]"
LINES = [
    ("loss=0.31 acc = 96.5%", [{"loss": 0.31, "acc": 96.5}]),
    ("Epoch 3/3 - loss: 0.07 - val_loss: 1e-3.", [{"epoch": 3, "loss": 0.07, "val_loss": 0.001}]),
    ("{'loss': 0.08, 'learning_rate': 1.5e-05}", [{"loss": 0.08, "learning_rate": 1.5e-05}]),
    ("{'loss': '0.5', 'epoch': '2'}", [{"loss": 0.5, "epoch": 2}]),
    ('{"step":24,"train/loss":-2,"time":1798000000.5}', [{"step": 24, "train/loss": -2}]),
    ("\x1b[1mloss\x1b[0m=tensor(0.25, device='cuda:0')", [{"loss": 0.25}]),
    (f"{BAR}\x1b[A\n{BAR}", [{"loss": 0.667}]),
    ('\repochs:  67%|██▋ | 2/3 [00:03<00:01,  1.21s/it]{"step": 24}', [{"step": 24}]),
    (
        "Train Loss: 1, Val Loss: 2, Test Error: 5%",
        [{"Train Loss": 1, "Val Loss": 2, "Test Error": 5}],
    ),
    ('{"train":{"loss":3},"val":{"loss":5}}', [{"loss": 3, "loss (2)": 5}]),
    ("[0]\ttrain-rmse:0.40\tvalid_1's l2: 0.5", [{"train-rmse": 0.4, "valid_1's l2": 0.5}]),
    ("loss=0.1:  10%|█ | 10/100 [00:01<00:07, 9it/s, v_num=3]", [{"loss": 0.1}]),
    ("2026-12-25 05:34:44,518 INFO loss=2", [{"loss": 2}]),
    ("pid=123 port: 8265 run_id=7 at http://head:8265/a?x=1 host=10.0.0.1 eta: 00:31", []),
    ("date: 2026-12-25 size: 4.0GiB rows: 24,000 state: information train: 5it [00:01]", []),
    ("Running entrypoint for job a: python train.py lr=0.1", []),
    ("2026-12-25 05:32:12,531\tINFO worker.py:214 -- Tasks: 3", []),
    ('  File "a.py", line 1\n    fit(lr=0.1)\nValueError: bad lr=0.1\n  loss=3', [{"loss": 3}]),
]


def parse(*chunks):
    parser = MetricParser()
    return [r for chunk in chunks for r in parser.feed(chunk)] + parser.feed(b"", final=True)


@pytest.mark.parametrize(("text", "expected"), LINES)
@pytest.mark.parametrize("worker", [None, "loop pid=21424, ip=10.0.0.1"])
def test_the_usual_forms(text, expected, worker):
    log = "".join(f"{WORKER if worker else ''}{line}\n" for line in text.split("\n"))
    reports = parse(log.encode())
    assert [report.values for report in reports] == expected
    assert all(report.worker == worker for report in reports)


def test_the_bars_of_real_workers_are_no_metrics():
    log = (Path(__file__).parent.parent / "samples/worker_bars.log").read_bytes()
    assert {name for report in parse(log) for name in report.values} <= {"loss"}


@given(st.lists(st.integers(0, 2000), max_size=20))
def test_where_the_log_is_split_makes_no_difference(cuts):
    log = "".join(f"{text}\n{WORKER}{text}\n" for text, _ in LINES).encode()
    cuts = [0, *sorted(cuts), len(log)]
    assert parse(*(log[a:b] for a, b in zip(cuts, cuts[1:], strict=False))) == parse(log)  # noqa: RUF007


def test_series_are_by_rank_with_the_axis_that_every_report_gives():
    series = SeriesSet()
    series.add(parse(b"rank=1 step=5 loss=1\nrank=1 step=6 loss=NaN\nacc=1\nstep=1 acc=2\n"))
    assert list(series) == [("loss", "rank 1"), ("acc", None)]
    assert list(series["loss", "rank 1"].axes["step"]) == [5, 6]
    assert math.isnan(series["loss", "rank 1"].values[1])
    assert not series["acc", None].advances_in("step")


def test_settings_do_not_crowd_out_a_metric():
    series = SeriesSet()
    series.add(
        parse(b"".join(b"label%d=1\n" % number for number in range(500)) + b"loss=2\nloss=1\n")
    )
    assert list(series["loss", None].values) == [2, 1]


def test_thinning_a_million_points_keeps_spikes_and_gaps():
    values = array("d", [1.0]) * 1_000_000
    values[123_456], values[123_457], values[123_458] = 99, math.nan, -5
    points = thinned(range(len(values)), values, buckets=200)
    assert len(points) < 610
    assert {(0, 1), (123_456, 99), (123_457, None), (123_458, -5), (999_999, 1)} <= set(points)
