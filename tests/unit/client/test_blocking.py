"""The blocking API and the widgets, against a scripted dashboard in real time."""

import inspect
import json
import subprocess
import sys
import threading

import pytest

import rayjob_widgets as rw
import rayjob_widgets.codeflare
from rayjob_widgets.client import job_list
from rayjob_widgets.widgets.table import job_table
from tests.support.waiting import wait_until


def run_kernel(code, *arguments):
    preamble = "import sys, rayjob_widgets as rw\nclient = rw.RayJobClient(sys.argv[1])\n"
    command = [sys.executable, "-c", preamble + code, *arguments]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


def test_the_answers_of_stop_and_delete_are_as_true_as_their_flag(scripted):
    client = rw.RayJobClient(scripted.address)
    scripted.ray.add("a")
    answers = [client.delete_job("a"), client.stop_job("a"), client.stop_job("a")]
    assert [(bool(answer), ok) for answer in answers for ok, _ in [answer]] == [
        (False, False),
        (True, True),
        (False, False),
    ]
    assert answers[2] == (False, "Job a had already ended.")
    assert client.get_version() == "4"


def test_stopping_a_lost_job_does_not_say_that_it_ended(scripted):
    client = rw.RayJobClient(scripted.address)
    job = client.submit(rw.JobSpec("true"))
    scripted.ray.jobs.clear()
    assert "was not stopped. The cluster no longer knows" in client.stop_job(job.id)[1]


def test_a_forked_worker_can_use_a_job_that_its_parent_shows(scripted):
    scripted.ray.add("a").say("hello\n")
    code = """
import multiprocessing, warnings
warnings.simplefilter("ignore", DeprecationWarning)
job = client.job("a")
views = rw.StatusPanel(job), rw.LogPane(job)
job.logs()
def work():
    print(job.logs(), client.job("a").stop().job_id, job.wait(60).phase, flush=True)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
print(job.wait(60).phase)
"""
    assert run_kernel(code, scripted.address) == "hello\n a STOPPED\nSTOPPED\n"


def test_a_job_can_be_stopped_at_exit_and_a_running_one_holds_up_no_exit(scripted):
    code = """
import atexit
stopped, left = (client.submit(rw.JobSpec("true", submission_id=name)) for name in "ab")
atexit.register(stopped.stop)
"""
    run_kernel(code, scripted.address.replace("127.0.0.1", "localhost"))
    assert [job.info["status"] for job in scripted.ray.jobs.values()] == ["STOPPED", "RUNNING"]
    assert {job.id: "STOPPED" in repr(job) for job in rw.history()} == {"a": True, "b": False}


def rows_of(jobs):
    return {row[0]: row for row in jobs._rich._script.state["changes"].values() if row}


def test_the_table_outlasts_odd_names_damaged_files_and_bugs(scripted, home, monkeypatch):
    monkeypatch.setattr(job_table, "_REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(job_list, "_DISK_SECONDS", 0)
    scripted.ray.add("odd", metadata={"job_name": "half \ud83d"}).say("text\n")
    client = rw.RayJobClient(scripted.address)
    client.job("odd").logs()
    [path] = home.glob("cache/logs/*/job.json")
    fields = json.loads(path.read_text())
    path.write_text(json.dumps({**fields, "status": {**fields["status"], "name": 7, "raw": None}}))
    jobs = rw.JobTable(client)
    wait_until(lambda: rows_of(jobs).get("odd", [0, 0])[1] == "half ?")
    with monkeypatch.context() as patch:
        patch.setattr(job_table, "plain_table_html", None)
        wait_until(lambda: "unexpected TypeError" in jobs._feedback.value)
    scripted.ray.add("later")
    wait_until(lambda: "later" in rows_of(jobs) and not jobs._feedback.value)
    jobs.close()
    (home / "data/last-error.txt").unlink()


def test_twenty_panels_make_the_requests_of_one(scripted):
    scripted.ray.add("a", job_id="01000000")
    panels = [rw.StatusPanel(rw.RayJobClient(scripted.address).job("a")) for _ in range(20)]
    wait_until(lambda: all("reserved" in panel._activity.value for panel in panels))
    usage = scripted.requests("/api/cluster_status")
    assert len(usage) <= (usage[-1].at - usage[0].at) / 4 + 1
    for panel in panels:
        panel.close()


def test_widgets_change_on_one_thread_and_observers_may_block(scripted):
    form = rw.SubmitForm(rw.RayJobClient(scripted.address), rw.JobSpec("true"))
    panel, threads, phases = rw.StatusPanel(None), set(), []
    for part in (form._submit, form._feedback, panel._phase):
        part.observe(lambda _: threads.add(threading.current_thread().name))
    form.observe(lambda change: phases.append(change.new.status().phase), "job")
    form._submit.click()
    wait_until(lambda: phases)
    panel.job = form.job
    assert (threads, phases) == ({"rayjob-widgets"}, [rw.Phase.RUNNING])
    form.close()
    panel.close()


PUBLIC = [getattr(module, name) for module in (rw, rw.codeflare) for name in module.__all__]


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_every_public_name_explains_itself(thing):
    assert ">>> " in thing.__doc__
    assert "docs/" not in thing.__doc__
    members = [member for name, member in vars(thing).items() if not name.startswith("_")]
    for member in filter(
        lambda member: inspect.isfunction(member) or isinstance(member, property), members
    ):
        assert member.__doc__, member
