"""A job's tabs, on a scripted dashboard."""

import re

import ipywidgets
import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.widgets.core.deferred import is_visible
from rayjob_widgets.widgets.view import polled_page
from rayjob_widgets.widgets.view.job_view import JobView
from tests.support.waiting import wait_until

ACTOR = {"actor_id": "a1", "class_name": "<b>Worker</b>", "state": "ALIVE", "pid": 7}
OF_THE_JOB = {"job_id": "02000000", "node_id": "node"}


def tabs(view):
    return [button.description for button in view._tabs.children if is_visible(button)]


def test_a_new_console_sends_few_widgets_and_closes_them_all(scripted):
    before = len(ipywidgets.widgets.widget._instances)
    console = rw.JobConsole(rw.RayJobClient(scripted.address), rw.JobSpec("true", pip=["a"]))
    assert 20 < len(ipywidgets.widgets.widget._instances) - before <= 35
    console.job = console.client.submit(rw.JobSpec("true"))
    assert 60 < len(ipywidgets.widgets.widget._instances) - before <= 105
    loop.call(console.form._options.set_open, True)
    console.close()
    assert len(ipywidgets.widgets.widget._instances) == before


@pytest.mark.parametrize("is_drawn", [True, False])
@pytest.mark.parametrize("name", ["Delete job", "Run again"])
def test_a_click_that_waited_spares_a_job_that_was_opened_meanwhile(scripted, name, is_drawn):
    client = rw.RayJobClient(scripted.address)
    for job_id in ("seen", "next"):
        scripted.ray.add(job_id).end()
    panel = rw.StatusPanel(client.job("seen"))
    [subject] = re.findall(r'data-subject="(\w+)"', panel._title.value)
    if not is_drawn:  # As between a thread's setting the trait and the loop's drawing it.
        panel.unobserve_all("job")
    panel.job = client.job("next")
    loop.call(panel._receive, {"subject": subject, "id": "ping"})
    {"Delete job": panel._delete.children[1], "Run again": panel._again}[name].click()
    wait_until(lambda: "Nothing was done" in panel._feedback.value and not panel._again.disabled)
    assert set(scripted.ray.jobs) == {"seen", "next"}
    panel._delete.children[1].click()
    wait_until(lambda: set(scripted.ray.jobs) == {"seen"})
    panel.close()


def test_a_tab_appears_with_its_content_and_goes_with_its_job(scripted):
    client = rw.RayJobClient(scripted.address)
    remote, _ = scripted.ray.add("job"), scripted.ray.add("plain")
    view = JobView(client.job("job"))
    assert tabs(view) == ["Log", "Details"]
    remote.say("loss=2 acc=0.1\nloss=1 acc=0.2\n")
    wait_until(lambda: "Charts 2" in tabs(view))
    assert view._tabs.selected == "Log"
    loop.call(view._tabs.select, "Charts")
    view.job = client.job("plain")
    assert (tabs(view), view._tabs.selected) == (["Log", "Details"], "Log")
    view.close()


def test_workers_are_asked_for_only_in_a_visible_page(scripted, monkeypatch):
    def sees_the_table():
        return "&lt;b&gt;Worker" in page._table.value

    for pause in ("_FIRST_SECONDS", "_LONGEST_SECONDS"):
        monkeypatch.setattr(polled_page, pause, 0.05)
    scripted.ray.actors = [ACTOR | OF_THE_JOB]
    scripted.ray.add("job", job_id="02000000")
    view = JobView(job := rw.RayJobClient(scripted.address).job("job"))
    page = view._workers
    wait_until(lambda: "Workers 1" in tabs(view))
    assert (sees_the_table(), "<th>Node" in page._table.value) == (True, False)

    loop.call(view._clicks.visibility.note, "page", False)
    # The charts always listen, and each of the two polled pages once it has paused.
    wait_until(lambda: len(view._clicks.visibility.changed._listeners) == 3)
    page._table.value = ""
    job.status()
    assert not sees_the_table()
    loop.call(view._clicks.visibility.note, "page", True)
    wait_until(sees_the_table)
    view.close()


def test_ended_actors_hide_neither_the_living_nor_a_failure(scripted):
    def dead(actor_id, name, cause, **more):
        context = {"actor_died_error_context": {"error_message": cause, **more}}
        fields = {"actor_id": actor_id, "class_name": name, "state": "DEAD", "death_cause": context}
        return ACTOR | OF_THE_JOB | fields

    ray = scripted.ray
    ray.lose(ray.add_node("spot-1", {"CPU": 2}), "Terminated due to preemption: spot")
    ray.actors = [dead(f"1{number:03}", "Trial", "ray.kill") for number in range(600)]
    ray.actors += [ACTOR | OF_THE_JOB | {"actor_id": "z", "class_name": "Living"}]
    ray.actors += [
        dead("0", "Gone", "its node has died", reason="NODE_DIED") | {"node_id": "spot-1"}
    ]
    ray.add("job", job_id="02000000")
    view = JobView(rw.RayJobClient(scripted.address).job("job"))
    wait_until(lambda: "Workers 501+, 1 failed" in tabs(view))
    hint = view._workers._note.value
    _, lost, living, *ended = view._workers._table.value.split("<tr>")[1:]
    assert all(text in lost for text in ("Gone", "Lost", "Node spot-1 was preempted"))
    assert all(text in living for text in ("Living", "Alive", "<td>node</td>"))
    assert len(ended) == 100
    assert "Only 100 of 499 actors in the state Ended" in hint
    assert "101 more actors or tasks" in hint
    view.close()
