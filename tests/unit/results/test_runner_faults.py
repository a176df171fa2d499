"""A fault in one of the runner's steps costs only that step, and is reported."""

import json

import pytest

import rayjob_widgets as rw
from rayjob_widgets.runs.report import parse_report

# The runner ignores PYTHONPATH, so the fault goes into the node's unpacked copy of a module.
BREAK = """
def _broken(*arguments, **keywords):
    {effect}
{name} = _broken
"""
BUG = "raise KeyError('planted' + '-secret')"
COMMAND = "echo 1 > model.pt; echo ran; sleep 0.1; exit 4"


@pytest.fixture
def run_with(node, monkeypatch, caplog):
    """Runs a job with one function of the runner broken. Returns its files and the runner's log."""

    def run(step, effect=BUG, command=COMMAND, extra="", **fields):
        module, name = step.split(":")
        unpack = node._unpacked

        def unpack_and_break(uri, kind):
            folder = unpack(uri, kind)
            with open(f"{folder}/rayjob_runner/{module}.py", "a") as source:  # noqa: PTH123
                source.write(BREAK.format(name=name, effect=effect) + extra)
            return folder

        monkeypatch.setattr(node, "_unpacked", unpack_and_break)
        job = node.client.submit(rw.JobSpec(command, outputs=["model.pt"], **fields))
        caplog.clear()
        assert (job.wait(60).exit_code, job.logs()) == (4, "ran\n")
        files, [log] = job.files(), node.logs.glob("rayjob_widgets/*/runner.log")
        assert "killed" not in caplog.text
        assert "planted-secret" not in caplog.text + log.read_text()
        return files, log.read_text()

    return run


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("vitals/monitor:Monitor.__init__", "measure the job"),
        ("vitals/monitor:Monitor.start", "measure the job"),
        ("vitals/monitor:Monitor.finish", "measure the job"),
        ("metric_files/recorder:Recorder.__init__", "follow the job's metric files"),
        ("metric_files/search:Search.candidates", "follow the job's metric files"),
        ("log_pieces:LogPieces._extend", "serve the log"),
        ("job_config:JobConfig.with_hook", "pass the run's folders on to the job's workers"),
        ("storage:prune", "remove old runs' files"),
        ("supervisor:Supervisor._follow", "follow the job"),
        ("report:_packages", "list the job's packages"),
        ("report:ReportWriter.copy_to_volume", "copy the outputs to the volume"),
        ("report:split_into_parts", "copy and hash the outputs"),
    ],
)
def test_the_outputs_still_come_back(run_with, caplog, tmp_path, step, words):
    files, log = run_with(step, output_volume=tmp_path / "volume")
    assert files == {"model.pt": 2}
    assert f"The runner failed to {words} (KeyError)" in caplog.text
    assert log.count(f"Failed to {words}: KeyError") <= 2
    assert "in _broken" in log


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("workspace:Workspace.__init__", "set itself up"),
        ("workspace:Workspace.variables", "set itself up"),
        ("workspace:find_outputs", "look for the job's outputs"),
        ("report:ReportWriter.link", "publish the job's outputs"),
        ("collection:Collection.collect", "collect the job's outputs"),
    ],
)
def test_lost_outputs_are_blamed_on_the_runner(run_with, caplog, step, words):
    files, log = run_with(step)
    assert files == {}
    assert f"The runner failed to {words} (KeyError)" in caplog.text
    assert "matched no file" not in caplog.text
    assert "in _broken" in log


def test_a_fault_in_the_monitors_thread(run_with, caplog):
    command = "until grep -qs measure logs/*/*/runner.log; do sleep 0.02; done; " + COMMAND
    files, _ = run_with(
        "vitals/monitor:Monitor._sample", command=command, extra="_FIRST_SECONDS = 0"
    )
    assert files == {"model.pt": 2}
    assert "failed to measure the job" in caplog.text


def test_vitals_that_cannot_be_written(run_with):
    assert run_with("vitals/monitor:Monitor.finish", "return {'now': object()}")[0] == {
        "model.pt": 2
    }


def test_a_fault_after_the_report_is_only_logged(run_with, caplog):
    files, log = run_with("storage:RunFolders.finish")
    assert files == {"model.pt": 2}
    assert not caplog.text
    assert "Failed to tidy up" in log


def test_a_courier_that_cannot_start_costs_only_the_other_nodes_files(run_with, caplog):
    extra = "Courier.has_driver = property(lambda _: True, lambda *_: None)"
    assert run_with("courier/handle:Courier._start", extra=extra)[0] == {"model.pt": 2}
    assert "could not be collected from any other node that it used: KeyError" in caplog.text


def test_a_disk_that_the_job_has_filled(run_with, caplog):
    effect = "if os.path.exists('model.pt'): raise OSError(28, 'Full')\n    _real(*arguments)"
    files, _ = run_with("report:_real, write_whole = write_whole, None; write_whole", effect)
    assert files == {}
    assert "The disk of its node may be full" in caplog.text


def test_a_file_with_no_room_for_its_copy_is_hashed_where_it_is(run_with, caplog):
    files, log = run_with("report:split_into_parts", "raise OSError(28, 'Full')")
    assert files == {"model.pt": 2}
    assert not caplog.text
    assert "Went on after OSError: Full" in log


def test_one_unreadable_output_costs_no_other(node, caplog):
    command = "mkdir out; echo 1 > out/good; ln -s loop out/loop"
    job = node.client.submit(rw.JobSpec(command, outputs=["out"]))
    job.wait(60)
    assert job.files() == {"out/good": 2}
    assert "could not be read (Too many levels of symbolic links): out/loop" in caplog.text


def test_damaged_vitals_do_not_spoil_the_report():
    files = [{"name": "model.pt", "size": 0, "parts": []}]
    report = parse_report(
        json.dumps({"version": 1, "files": files, "vitals": {"now": -1}}).encode()
    )
    assert ([file.name for file in report.files], report.vitals) == (["model.pt"], None)
    assert "measurements of the job are damaged" in report.notes[0]
