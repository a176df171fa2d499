"""The sections for resource use and workers, on a scripted dashboard."""

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.widgets.status import inspector
from tests.support.waiting import wait_until

ACTOR = {"actor_id": "a1", "class_name": "<b>Worker</b>", "state": "ALIVE", "pid": 7}
OF_THE_JOB = {"job_id": "02000000", "node_id": "node"}


def test_workers_are_asked_for_only_while_they_are_open_in_a_visible_page(scripted, monkeypatch):
    def sees_the_table():
        return "&lt;b&gt;Worker" in view._table.value

    monkeypatch.setattr(inspector, "EVERY_SECONDS", 0.05)
    scripted.ray.actors = [ACTOR | OF_THE_JOB]
    scripted.ray.add("job", job_id="02000000")
    job = rw.RayJobClient(scripted.address).job("job")
    view = inspector.Inspector(job, print)
    job.status()
    assert not scripted.requests("/api/v0/actors")

    view._workers.opener.value = True
    wait_until(sees_the_table)
    assert "<th>Node" not in view._table.value

    loop.call(view._clicks.visibility.note, "page", False)
    wait_until(lambda: loop.call(lambda: view._clicks.visibility.changed._listeners))
    view._table.value = ""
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
    view = inspector.Inspector(rw.RayJobClient(scripted.address).job("job"), print)
    view._workers.opener.value = True
    hint = wait_until(lambda: view._workers.hint.value)
    _, lost, living, *ended = view._table.value.split("<tr>")[1:]
    assert all(text in lost for text in ("Gone", "Lost", "Node spot-1 was preempted"))
    assert all(text in living for text in ("Living", "Alive", "<td>node</td>"))
    assert len(ended) == 100
    assert "Only 100 of 499 actors in the state Ended" in hint
    assert "101 more actors or tasks" in hint
    view.close()
