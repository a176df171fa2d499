"""The runner's copy of Ray Tune's files. tests/cluster checks it against a real Tune."""

import json

import pytest

from tests.support.metric_files import RecordedRun


class Session:
    """Ray's session folder, as Tune writes to it."""

    def __init__(self, folder):
        self._run = RecordedRun(folder)
        self._folder, self._log = folder, self._run.log

    def start_experiment(self, stamp):
        """Returns the file of its one trial."""
        trial = self._folder / "artifacts" / stamp / "search/driver_artifacts/trial"
        trial.mkdir(parents=True)
        return trial / "result.json"

    def announce(self, results=None):
        hint = f"To visualize, run: tensorboard --logdir {results.parents[1]}\n" if results else ""
        self._log.write_text(f"View detailed results here: /results/search\n{hint}")

    def record(self):
        return self._run.read().tune


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path)


def line(loss, **config):
    return json.dumps({"trial_id": "t", "config": config, "eval": {"loss": loss}}) + "\n"


def losses(record):
    return [report["eval/loss"] for report in record.trials["t"].reports]


def test_numbers_are_copied_and_text_is_not(session):
    session.start_experiment("1").write_text(line(1 / 3, optimizer={"lr": 0.1}, key="text"))
    session.announce()
    assert losses(record := session.record()) == [1 / 3]
    assert (record.trials["t"].params, record.is_cut) == ({"optimizer/lr": "0.1"}, False)


def test_half_a_line_waits_and_a_damaged_one_costs_no_other(session):
    results, text = session.start_experiment("1"), line(3) + "damaged\n" + line(2)
    session.announce()
    results.write_text(text[:-5])
    assert losses(session.record()) == [3]
    results.write_text(text)
    assert losses(session.record()) == [3, 2]


@pytest.mark.parametrize("is_path_printed", [True, False])
def test_another_jobs_experiment_of_the_same_name_is_not_taken(session, is_path_printed):
    session.start_experiment("1").write_text(line(9))
    (ours := session.start_experiment("2")).write_text(line(1))
    session.announce(ours if is_path_printed else None)
    record = session.record()
    assert (record and losses(record)) == ([1] if is_path_printed else None)


def test_a_report_with_too_many_values_is_cut_and_says_so(session):
    session.start_experiment("1").write_text(line(5, **{f"p{n}": n for n in range(101)}))
    session.announce()
    assert (losses(record := session.record()), record.is_cut) == ([5], True)
