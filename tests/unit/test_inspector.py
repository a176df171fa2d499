"""The sections for resource use and workers, on a scripted dashboard."""

from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.widgets import inspector
from tests.support.waiting import wait_until

ACTOR = {"actor_id": "a1", "class_name": "<b>Worker</b>", "state": "ALIVE", "pid": 7}


def test_workers_are_asked_for_only_while_they_are_open_in_a_visible_page(scripted, monkeypatch):
    async def answer(request):
        if request.path.endswith(("/actors", "/tasks")):
            rows = [ACTOR] * request.path.endswith("/actors")
            return web.json_response({"data": {"result": {"result": rows, "num_filtered": 1}}})
        return await scripted.ray.handle(request)

    def sees_the_table():
        return "&lt;b&gt;Worker" in view._table.value

    monkeypatch.setattr(inspector, "EVERY_SECONDS", 0.05)
    scripted.fault = answer
    scripted.ray.add("job", job_id="02000000")
    job = rw.RayJobClient(scripted.address).job("job")
    view = inspector.Inspector(job, print)
    job.status()
    assert not scripted.requests("/api/v0/actors")

    view._workers.opener.value = True
    wait_until(sees_the_table)
    assert "Ray lists only 100" in view._workers.hint.value

    loop.call(view._clicks.audience.note, "page", False)
    wait_until(lambda: loop.call(lambda: view._clicks.audience.changed._listeners))
    view._table.value = ""
    job.status()
    assert not sees_the_table()
    loop.call(view._clicks.audience.note, "page", True)
    wait_until(sees_the_table)
    view.close()
