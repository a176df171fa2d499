"""What the package logs and reports, which must say what happened and hold no secret."""

import asyncio
import logging

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.bug_reports import explained

_logger = logging.getLogger("rayjob_widgets.any.module")


@pytest.fixture(autouse=True)
def _debug(caplog):
    caplog.set_level(logging.DEBUG, "rayjob_widgets")


async def test_each_requests_outcome_is_logged(world, caplog):
    job, _ = await world.running()
    await world.kube_client().jobs()
    dashboard = world.client().target.endpoint.dashboard
    assert [text async for text in dashboard.messages(f"/api/jobs/{job.status.job_id}/logs/tail")]

    async def drop(request):
        request.transport.close()
        return web.Response()

    world.fault = drop
    with pytest.raises(rw.UnreachableError):
        await dashboard.call("GET", "/api/version")
    for line in (
        "POST http://ray.example.com:8265/api/jobs/: HTTP 200, after",
        "GET http://kube.example.com/apis/ray.io/v1/namespaces/team/rayjobs",
        "/logs/tail: HTTP 101",
        "/logs/tail closed with code 1000",
        "/api/version: ServerDisconnectedError",
    ):
        assert line in caplog.text


async def test_no_logged_line_holds_a_secret(world, caplog):
    await world.client(token="planted-1", cookies={"session": "planted-2"}).jobs()
    await world.kube_client("planted-3").jobs()
    await world.submit(rw.JobSpec("a", env={"DB_PASS": "planted\\4"}))
    quoted = ["planted-1", "planted-2", "planted-3", "planted\\4", {"api_key": "planted-5"}]
    _logger.warning("Quoting %r", quoted)
    _logger.debug("Unknown", exc_info=ValueError("Authorization: Bearer planted-6", quoted))
    assert "Quoting ['••••••'" in caplog.text
    assert "ValueError: ('Authorization: Bearer ••••••" in caplog.text
    assert "planted" not in caplog.text + repr([vars(record) for record in caplog.records])


def test_other_loggers_are_left_alone(caplog):
    logging.getLogger("other").warning("%s", "--token abcdef-1")
    assert caplog.records[-1].args == ("--token abcdef-1",)


async def test_a_refused_job_is_quoted_without_its_secrets(world):
    async def refuse(request):
        if request.method == "POST":
            return web.Response(status=400, text=str((await request.json())["runtime_env"]))
        return None

    world.fault = refuse
    with pytest.raises(rw.RayJobError, match="'DB_PASS': '••••••'"):
        await world.submit(rw.JobSpec("a", env={"DB_PASS": "planted\\1"}, runner=False))


async def test_the_report_has_the_error_inside_a_task_group_and_its_cause(world, home, caplog):
    secret = "-".join(["planted", "1"])
    await world.client(token=secret).jobs()

    async def fail():
        raise KeyError(f"the real one, with {secret}") from OSError("its cause")

    with pytest.raises(ExceptionGroup) as caught:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    assert "unexpected KeyError" in str(explained(caught.value))
    report = (path := home / "data/last-error.txt").read_text()
    path.unlink()
    for words in ("KeyError: 'the real one, with ••••••'", "OSError: its cause", "in fail"):
        assert words in report
        assert words in caplog.text
