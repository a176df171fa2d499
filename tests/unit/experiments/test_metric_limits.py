"""Each limit on metrics is out of a real log's reach, or says that it was met."""

import json

import pytest

from rayjob_widgets.client.comparison.ranking import result_rows
from rayjob_widgets.metrics import shapes, tune
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.remote.rayjob_call.function import _numbers_in
from rayjob_widgets.runs.store import RunStore


async def ended(world, log):
    job = world.ray.add("job")
    job.say(log)
    job.end()
    return await world.client().job("job")


def wide(count):
    return {f"eval/class_{number}/accuracy": 1 / (number + 3) for number in range(count)}


@pytest.mark.parametrize("form", [json.dumps, lambda d: " ".join(f"{k}={d[k]}" for k in d)])
async def test_a_wide_line_keeps_every_metric(world, caplog, form):
    values = {**wide(400), "a_long_name_" * 12: 0.5}
    job = await ended(world, form(values) + "\n")
    assert await job.metrics() == [values]
    [row] = await result_rows([job])
    assert values.items() <= row.items()
    assert not caplog.text


async def test_a_line_past_the_limit_says_so_and_has_no_half_number(world, caplog):
    start = "loss=0.5 " + "." * 99_980
    job = await ended(world, f"{start} acc=0.123456789 f1=0.5\n")
    assert await job.metrics() == [{"loss": 0.5}]
    assert "Only the first 100,000 characters of a line" in caplog.text


async def test_a_summary_that_is_cut_says_so_and_is_saved(world, caplog):
    job = await ended(world, json.dumps(wide(1001)) + "\n")
    [row] = await result_rows([job])
    assert "Only 1,000 of a run's metrics" in row["reason"]
    assert "Only 1,000 of a run's metrics" in caplog.text
    assert len(RunStore().results(job.status).summary().metrics) == 1000


def test_a_returned_dict_gives_its_numbers_wherever_they_stand():
    texts = {f"text {number}": "" for number in range(2000)}
    assert _numbers_in({**texts, "huge": 10**400, **wide(401)}) == wide(401)
    assert len(_numbers_in(wide(5000))) == 1001


def test_too_many_of_tunes_trials_are_noted(monkeypatch):
    monkeypatch.setattr(tune, "_MAX_TRIALS", 1)
    parser = MetricParser()
    parser.feed(b"Trial a started with configuration:\n")
    assert not parser.notes
    parser.feed(b"Trial b started with configuration:\n")
    assert "of Tune's trials" in parser.notes[0]


def test_each_of_many_shapes_is_learnt_once_and_memory_is_bounded(monkeypatch):
    learnt = []
    monkeypatch.setattr(shapes, "_learn_shape", lambda text: learnt.append(text) or shapes.Shape())
    known = shapes._KnownShapes()
    for number in [*range(10_000)] * 2:
        known[f"m{number}=\0"]
    assert len(learnt) == 10_000
    for number in range(600):
        known[f"{number:100000}"]
    assert sum(map(len, known)) < 21 * 1000**2
