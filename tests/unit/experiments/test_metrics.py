import math
from array import array
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjob_widgets.metrics.charts import ChartSet, Curves
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.metrics.provenance import text_with
from rayjob_widgets.metrics.readings import Readings
from rayjob_widgets.metrics.series import LINE, thinned
from rayjob_widgets.metrics.tune import failed_trials

SAMPLES = Path(__file__).parents[2] / "samples"
WORKER = "\x1b[36m(loop pid=21424, ip=10.0.0.1)\x1b[0m "
BAR = "\rEpoch 1/3:  12%|█▎        | 1/8 [00:00<00:01,  6.64it/s, loss=0.667]"
LINES = [
    ("loss=0.31 acc = 96.5%", [{"loss": 0.31, "acc": 96.5}]),
    ("Epoch 3/3 - loss: 0.07 - val_loss: 1e-3.", [{"epoch": 3, "loss": 0.07, "val_loss": 0.001}]),
    ("{'loss': 0.08, 'learning_rate': 1.5e-05}", [{"loss": 0.08, "learning_rate": 1.5e-05}]),
    ("{'loss': '0.5', 'epoch': '2'}", [{"loss": 0.5, "epoch": 2}]),
    ('{"step":24,"train/loss":-2,"time":1798000000.5}', [{"step": 24, "train/loss": -2}]),
    ("\x1b[1mloss\x1b[0m=tensor(0.25, device='cuda:0')", [{"loss": 0.25}]),
    (f"{BAR}\x1b[A\n{BAR}", [{"epoch": 1, "loss": 0.667}]),
    ('\repochs:  67%|██▋ | 2/3 [00:03<00:01,  1.21s/it]{"step": 24}', [{"step": 24}]),
    (
        "Train Loss: 1, Val Loss: 2, Test Error: 5%",
        [{"Train Loss": 1, "Val Loss": 2, "Test Error": 5}],
    ),
    ('{"train":{"loss":3},"val":{"loss":5}}', [{"train loss": 3, "val loss": 5}]),
    (
        "Test set: Average loss: 0.1, Accuracy: 9740/10000 (97%)",
        [{"Average loss": 0.1, "Accuracy": 97.4}],
    ),
    ("acc: 3/4 tokens: 5/9", [{"acc": 0.75}]),
    ("step 2,000 RMSE: 1,234.56 sizes=64,128", [{"step": 2000, "RMSE": 1234.56}]),
    (
        "Loss 6.5e+00 (7.25e+00)\tAcc@1   0.00 (  0.10)",
        [{"Loss": 6.5, "Loss (mean)": 7.25, "Acc@1": 0, "Acc@1 (mean)": 0.1}],
    ),
    ("a.py:3: UserWarning: old\n  warn(text, stacklevel=1)", []),
    ("acc: 45 (90.0%)", [{"acc": 45}]),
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
    log = (SAMPLES / "worker_bars.log").read_bytes()
    assert {name for report in parse(log) for name in report.values} <= {"epoch", "loss"}


@given(st.lists(st.integers(0, 2000), max_size=20))
def test_where_the_log_is_split_makes_no_difference(cuts):
    log = "".join(f"{text}\n{WORKER}{text}\n" for text, _ in LINES).encode()
    cuts = [0, *sorted(cuts), len(log)]
    assert parse(*(log[a:b] for a, b in zip(cuts, cuts[1:], strict=False))) == parse(log)  # noqa: RUF007


@given(st.lists(st.tuples(st.sampled_from(LINES), st.booleans(), st.integers(1, 70)), max_size=8))
def test_a_run_of_like_lines_is_read_as_each_would_be_alone(runs):
    lines = [b"Epoch 2\n"] + [
        (WORKER * is_workers + text.replace("1", str(n * 7 % 23)) + "\n").encode()
        for (text, _), is_workers, count in runs
        for n in range(count)
    ]
    together, apart = (Readings(parse(*parts)).rows() for parts in ([b"".join(lines)], lines))
    assert repr(together) == repr(apart)  # A fraction of 0 is NaN.


def charts_of(log):
    """By name: the axis, and each line's points by its label."""
    series = list(Readings(parse(log if isinstance(log, bytes) else log.encode())).series())
    return {
        chart["name"]: (chart["axis"], {line["label"]: line["points"] for line in chart["lines"]})
        for chart in ChartSet([Curves("", 0, series)]).drawn()
    }


# Each is printed for n from 1 to 4, with a = 1 / n / 2 and b = 2 + a.
TRAINERS = [
    ("step:{n} loss {a}", "step", {"loss": "a"}),
    ("iter {n}: loss {a}, time 12.5ms, mfu {b}%", "iteration", {"loss": "a", "mfu": "b"}),
    (
        "step {n} | policy loss: {a} | value loss: {b}",
        "step",
        {"policy loss": "a", "value loss": "b"},
    ),
    (
        "[train] step={n} loss={a}\n[val] step={n} loss={b}",
        "step",
        {"train loss": "a", "val loss": "b"},
    ),
    ("Epoch {n}\nloss: {a}\nAvg loss: {b}", "epoch", {"loss": "a", "Avg loss": "b"}),
    (
        "Epoch {n}/4\ntrain Loss: {a} Acc: {a}\nval Loss: {b} Acc: {b}",
        "epoch",
        {"train Loss": "a", "train Acc": "a", "val Loss": "b", "val Acc": "b"},
    ),
    (
        "Epoch {n} Train loss: {a} acc: {a} | Val loss: {b} acc: {b}",
        "epoch",
        {"Train loss": "a", "Train acc": "a", "Val loss": "b", "Val acc": "b"},
    ),
    (
        '{{"step": {n}, "f1": {a}, "split": "train"}}\n{{"step": {n}, "f1": {b}, "split": "dev"}}',
        "step",
        {"f1": "a", "dev f1": "b"},
    ),
    (
        "step={n} loss={a}\nWe have now gone through the test data: step={n} loss={b}",
        "step",
        {"loss": "a", "test loss": "b"},
    ),
    (
        "epoch={n} loss={a}\nepoch={n} loss={b} acc={b}",
        "epoch",
        {"loss": "a", "loss (with acc)": "b", "acc": "b"},
    ),
    ("loss  acc  epoch\n{a}  {b}  {n}", "epoch", {"loss": "a", "acc": "b"}),
    ("| Training Loss | Step |\n| {a} | {n} |", "step", {"Training Loss": "a"}),
    (
        "Epoch   Training Loss   Validation Loss\n{n}   {a}   {b}",
        "epoch",
        {"Training Loss": "a", "Validation Loss": "b"},
    ),
    ("step={n} tokens_seen={n}000 loss={a}", "step", {"loss": "a"}),
    (
        "---\n| rollout/ |   |\n|   ep_rew_mean | {a} |\n| time/ |   |\n|   time_elapsed | {n} |\n"
        "|   total_timesteps | {n} |\n---",
        "step",
        {"ep_rew_mean": "a"},
    ),
    (
        "Epoch {n}/4\nTraining\nloss: {a} acc: {a}\n-- Validation --\nloss: {b}\nacc: {b}",
        "epoch",
        {"loss": "a", "acc": "a", "Validation loss": "b", "Validation acc": "b"},
    ),
    ("Test:\nacc={b} step={n}\nstep={n} loss={a}", "step", {"acc": "b", "loss": "a"}),
    (
        "Epoch {n}\nTrain Loss: {a}\n\t Val. Loss: {b}",
        "epoch",
        {"Train Loss": "a", "Val. Loss": "b"},
    ),
    ("ep {n} tr_loss {a}", "epoch", {"tr_loss": "a"}),
    ("Epoch [{n}/4], Loss: {a}", "epoch", {"Loss": "a"}),
    ("[{n}]\ttrain-auc:{a}\teval-auc:{b}", "iteration", {"train-auc": "a", "eval-auc": "b"}),
    ("{n}:\tlearn: {a}\ttotal: 50ms\tremaining: 1.2s", "iteration", {"learn": "a"}),
    ("Iteration {n}, loss = {a}", "iteration", {"loss": "a"}),
    ("lr=0.1 batch_size=32 layers=2\nstep={n} loss={a}", "step", {"loss": "a"}),
    ('{{"step": {n}, "any name at all": {a}}}', "step", {"any name at all": "a"}),
    ("\r 50%|█ | {n}/8 [00:01<00:01, 9it/s, loss={a}]" * 3, "iteration", {"loss": "a"}),
]


@pytest.mark.parametrize(("form", "axis", "expected"), TRAINERS)
def test_a_trainers_lines_become_the_right_curves(form, axis, expected):
    values = {n: {"a": 1 / n / 2, "b": 2 + 1 / n / 2} for n in range(1, 5)}
    assert charts_of("".join(form.format(n=n, **v) + "\n" for n, v in values.items())) == {
        name: (axis, {"": [(n, point[key]) for n, point in values.items()]})
        for name, key in expected.items()
    }


def test_ray_train_has_each_report_once_by_rank_and_ray_data_has_none():
    by_rank = {f"rank {r}": [(n, (1 + r) / (n + 3)) for n in range(8)] for r in (0, 1)}
    assert charts_of((SAMPLES / "train_ranks.log").read_bytes()) == {"loss": ("epoch", by_rank)}


def test_ray_tunes_log_alone_gives_its_trials_and_no_chart_of_the_best_so_far():
    log, parser = (SAMPLES / "tune_search.log").read_bytes(), MetricParser()
    parser.feed(log, final=True)
    trials = list(parser.tune.trials(None).values())
    assert [(trial.params["lr"], trial.phase) for trial in trials[-2:]] == [
        ("0.5", "SUCCEEDED"),
        ("0.6", "FAILED"),
    ]
    assert trials[2].reports[8]["loss"] == 0.0125
    assert (len(trials), charts_of(log), failed_trials(log)) == (6, {}, "1 of 6 trials failed")


def test_the_axis_is_one_that_every_report_gives_and_nan_is_a_gap():
    log = "rank=1 step=5 loss=1\nrank=1 step=6 loss=NaN\nacc=1\nstep=1 acc=2\n"
    assert charts_of(log) == {
        "loss": ("step", {"rank 1": [(5, 1), (6, None)]}),
        "acc": ("report", {"": [(1, 1), (2, 2)]}),
    }


def test_settings_do_not_crowd_out_a_metric():
    settings = "".join(f"label{number}=1\n" for number in range(500))
    assert list(charts_of(2 * settings + "loss=2\nloss=1\n")) == ["loss"]


def test_thinning_a_million_points_keeps_spikes_and_gaps():
    values = array("d", [1.0]) * 1_000_000
    values[123_456], values[123_457], values[123_458] = 99, math.nan, -5
    points = thinned(range(len(values)), values, buckets=200)
    assert len(points) < 610
    assert {(0, 1), (123_456, 99), (123_457, None), (123_458, -5), (999_999, 1)} <= set(points)


def test_each_value_knows_its_line_and_a_block_is_one_report():
    log = "start\n" + "".join(f"loss={n}\n" for n in range(200)) + "| acc | 1 |\n| kl | 2 |\n"
    readings = Readings(parse(log.encode()))
    loss, _, kl = readings.series()
    assert (list(loss.counters[LINE]), list(kl.counters[LINE])) == ([*range(1, 201)], [201])
    assert readings.rows()[-1] == {"acc": 1, "kl": 2}
    assert text_with(0.5, "\r1/2 loss=0.7\r2/2 \x1b[1mloss=0.5") == "2/2 loss=0.5"
