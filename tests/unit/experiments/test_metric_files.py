"""From the files that a job writes to its series. tests/cluster has real frameworks' files."""

import json
import os
import random
import zlib
from pathlib import Path

import pytest
from tensorboardX import SummaryWriter

from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.metrics.files.merging import merged
from rayjob_widgets.metrics.files.spool import SpoolReader
from rayjob_widgets.metrics.readings import Readings
from rayjob_widgets.remote.rayjob_runner.metric_files import recorder, search, spool
from rayjob_widgets.remote.rayjob_runner.metric_files.frames import split
from tests.support.files import write_files
from tests.support.metric_files import RecordedRun
from tests.unit.experiments.test_metrics import parse

LOSS = {"loss": [(1, 0.5), (2, 0.25)]}
TABLE = "step,loss\n1,0.5\n2,0.25\n"


@pytest.fixture
def run(tmp_path):
    return RecordedRun(tmp_path)


def write_events(folder, values, suffix="", first=1):
    with SummaryWriter(str(folder), filename_suffix=suffix) as writer:
        for tag, numbers in values.items():
            for step, number in enumerate(numbers, first):
                writer.add_scalar(tag, number, step)


def lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a/b/out.csv", TABLE),
        ("excel.csv", "\ufeff" + TABLE.replace("\n", "\r\n").replace(",", ";")),
        ("out.tsv", TABLE.replace(",", "\t")),
        ("training.log", TABLE),
        ("history.csv", ",loss\n1,0.5\n2,0.25\n"),
        ("results.csv", '   Step,  loss,time,"a, note"\n  1, 0.5,9,"x, y"\n  2, 0.25,19,z\n'),
        ("long.csv", "step,metric,value\n1,loss,0.5\n2,loss,0.25\n"),
        ("a.jsonl", lines({"lr": 1}, {"_step": 1, "loss": 0.5}, {"_step": 2, "loss": 0.25})),
        ("log.txt", lines({"epoch": 1, "loss": 0.5}, [], {"epoch": 2, "loss": 0.25, "ok": True})),
    ],
)
def test_a_table_however_it_is_written(run, name, text):
    (path := run.folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    assert run.curves() == LOSS


@pytest.mark.parametrize(
    "text",
    [
        "id,label,score\n1,0,0.3\n2,1,0.9\n",
        "epoch,sample_id,loss\n1,1,0.3\n2,1,0.9\n",
        "step,y_true,y_pred,error\n1,1,2,1\n2,1,3,2\n",
        "step,amount,score,isFraud\n1,10,0.2,0\n2,11,0.9,1\n",
        "epoch,temp,loss\n1798000000,10,1\n1798000060,11,2\n",
        "lr,epoch,val_loss\n1,9,0.5\n2,4,0.3\n3,7,0.4\n4,2,0.6\n",
        "step,amount,balance\n1,10,20\n2,11,9\n",
        "epoch,file,loss\n" + "".join(f"{n // 9},{n}.png,0.{n}\n" for n in range(27)),
        "\0\1\2\xff\n" * 50,
    ],
)
def test_data_gives_no_series(run, text):
    write_files(run.folder, {"predictions.csv": text})
    assert (run.curves(), run.read().notes) == ({}, [])


def test_a_column_that_names_the_split_keeps_the_curves_apart(run):
    write_files(run.folder, {"a.csv": "epoch,phase,acc\n1,train,1\n1,val,2\n2,train,3\n2,val,4\n"})
    assert run.curves() == {"train acc": [(1, 1), (2, 3)], "val acc": [(1, 2), (2, 4)]}


@pytest.mark.parametrize("seed", range(5))
def test_however_a_write_is_cut_no_wrong_value_appears(run, tmp_path, seed):
    write_events(tmp_path / "whole", {"acc": [0.125, 0.375, 0.625]})
    [events] = (tmp_path / "whole").iterdir()
    whole = {**LOSS, "acc": [(1, 0.125), (2, 0.375), (3, 0.625)]}
    for name, content in [("a.csv", TABLE.encode()), (events.name, events.read_bytes())]:
        for end in [*sorted(random.Random(seed).sample(range(len(content)), 12)), len(content)]:
            with (run.folder / name).open("ab") as file:
                file.write(content[file.tell() : end])
            assert all(points == whole[n][: len(points)] for n, points in run.curves().items())
    assert run.curves() == whole


def test_folds_get_a_line_each_and_a_resumed_training_drops_what_it_redid(run):
    redone = "".join(f"{epoch},{n}\n" for n, epoch in enumerate([1, 2, 3, 4, 3, 4]))
    folds = "fold,epoch,val_auc\n0,1,5\n0,2,6\n1,1,7\n1,2,8\n"
    write_files(run.folder, {"a.csv": folds, "b.csv": f"epoch,loss\n{redone}"})
    assert run.curves() == {
        "val_auc fold 0": [(1, 5), (2, 6)],
        "val_auc fold 1": [(1, 7), (2, 8)],
        "loss": [(1, 0), (2, 1), (3, 4), (4, 5)],
    }


def test_a_last_line_with_no_end_counts_only_after_a_success(run):
    write_files(run.folder, {"a.csv": TABLE.strip()})
    assert (run.curves(), run.curves(has_succeeded=True)) == ({"loss": [(1, 0.5)]}, LOSS)


def test_a_table_that_gains_a_column_is_read_anew(run):
    write_files(run.folder, {"metrics.csv": TABLE})
    assert run.curves() == LOSS
    write_files(run.folder, {"metrics.csv": "acc,step,loss\n,1,0.5\n,2,0.25\n1,2,\n"})
    assert run.curves() == {**LOSS, "acc": [(2, 1)]}


def test_of_an_uploaded_file_only_what_the_run_adds_counts(tmp_path):
    old = "step,loss\n7,9\n8,9\n"
    write_files(tmp_path / "upload", {"kept.csv": old, "grown.csv": old})
    run = RecordedRun(tmp_path, tmp_path / "upload")
    assert run.curves() == {}
    with (run.folder / "grown.csv").open("a") as file:
        file.write("1,0.5\n2,0.25\n")
    os.utime(run.folder / "grown.csv", (2**31, 2**31))
    assert run.curves() == LOSS


def test_text_never_reaches_the_spool(run):
    write_files(run.folder, {"a.jsonl": lines({"step": 1, "loss": 1, "token": "planted"})})
    with SummaryWriter(str(run.folder)) as writer:
        writer.add_text("settings", "planted")
        writer.add_hparams({"token": "planted"}, {})
    assert run.curves() == {"loss": [(1, 1)]}
    assert not any(b"planted" in zlib.decompress(each) for each in split(run.spool.read())[0])


def test_a_resumed_training_goes_on_and_a_second_record_is_no_second_curve(run):
    write_events(run.folder / "tb", {"loss": [8, 7, 6]}, ".a")
    write_events(run.folder / "tb", {"loss": [5, 4]}, ".b", first=3)
    assert run.curves() == {"loss": [(1, 8), (2, 7), (3, 5), (4, 4)]}
    write_files(run.folder, {"a.csv": "step,loss\n1,8\n2,7\n3,5\n4,4\n"})
    assert [series.origin for series in run.read().series()] == ["a.csv"]


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["train", "val"], ["train/loss", "val/loss"]),
        (["loss_train", "loss_val"], ["train/loss", "val/loss"]),
        (["fold0", "fold1"], ["loss (fold0)", "loss (fold1)"]),
        (["rank_0", "rank_1"], ["loss rank_0", "loss rank_1"]),
    ],
)
def test_one_tag_in_two_folders_never_feeds_one_series(run, folders, names):
    for number, folder in enumerate(folders):
        write_events(run.folder / "runs" / folder, {"loss": [number, 9]})
    assert run.curves() == {name: [(1, n), (2, 9)] for n, name in enumerate(names)}


@pytest.mark.parametrize(
    ("module", "bound", "words"),
    [
        (search, "MOST_FOLDERS", "stopped at 1 folders"),
        (search, "MOST_ENTRIES", "1 files"),
        (search, "MOST_DEPTH", "a depth of 1"),
        (recorder, "MOST_EXAMINED", "1 new tables"),
        (recorder, "MOST_FILES", "first 1 metric files"),
        (recorder, "MOST_READ_BYTES", "of the metric files was read"),
        (spool, "MOST_BYTES", "are kept, compressed"),
    ],
)
def test_a_bound_that_is_met_is_named(run, monkeypatch, module, bound, words):
    monkeypatch.setattr(module, bound, 1)
    write_files(run.folder, {"a.csv": TABLE, "b.csv": TABLE, "c/d/e.csv": TABLE})
    assert words in " ".join(run.read().notes)


def test_a_spool_of_version_1_and_a_damaged_one():
    content = (Path(__file__).parents[2] / "samples/metrics_v1/metrics").read_bytes()
    list((reader := SpoolReader()).feed(b"\3\0\0\0bad" + content))
    assert {s.name: list(s.values) for s in reader.series()} == {"loss": [0.5, 0.25], "acc": [1, 2]}
    assert reader.tune.trials["t"].reports == [{"training_iteration": 1, "loss": 0.1}]
    assert [note[:20] for note in reader.notes] == ["Part of the job's me", "A note."]


@pytest.mark.parametrize(
    ("printed", "tag", "is_one"),
    [
        ("eval_loss={0:.2f}", "eval/loss", True),
        ("Val Loss: {0:.2f}", "Loss/validation", True),
        ("loss={0:.3f}", "train/loss", True),
        ("top1={1:.1f}%", "Accuracy/test", True),
        ("loss={2:.3f}", "train/loss", False),
        ("train_loss={2:.3f}", "val/loss", False),
    ],
)
def test_what_both_report_comes_once_from_the_file_under_either_name(run, printed, tag, is_one):
    values = [1 / 3, 1 / 7, 1 / 9]
    write_events(run.folder, {tag: values})
    log = "".join(f"{printed.format(v, 100 * v, v + 1)}\n" for v in values)
    readings = Readings(parse(log.encode()))
    [guess] = readings.series()
    both = merged([guess], run.read().series(), has_ended=True)
    summary = Summary.of(both.series, {})
    assert len(both.series) == (1 if is_one else 2)
    assert summary.find(tag).last == pytest.approx((100 if "%" in printed else 1) / 9, rel=1e-7)
    assert summary.find(guess.name) == (
        summary.find(tag) if is_one else summary.metrics[guess.name]
    )
    assert len(both.rows(readings.rows())) == 3 * len(both.series)


def test_the_log_serves_where_a_killed_job_had_not_flushed_its_file(run):
    write_events(run.folder, {"loss": [3, 2]})
    printed = list(Readings(parse(b"loss=3\nloss=2\nloss=1\n")).series())
    [series] = merged(printed, run.read().series(), has_ended=True).series
    assert (series.origin, list(series.values)) == ("the log", [3, 2, 1])
