"""A submit that fails keeps the record of a job that may run, and ends no job that does."""

import asyncio
import os

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.submit.deferred_upload import DeferredUpload
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.client.job import async_job
from rayjob_widgets.spec.cluster.placement import Placement
from tests.support.kernels import forget_everything
from tests.support.proxy import always, drop
from tests.support.virtual_time import until


def is_creation(request):
    return request.method == "POST" and "dryRun" not in request.query


def fail_after_the_creation(world, server, status, *, is_answered=True):
    async def create(request):
        if not is_creation(request):
            return None
        response = await server.handle(request)
        world.fault = always(status)
        return response if is_answered else drop(request)

    world.fault = create


@pytest.mark.parametrize("is_answered", [True, False])
@pytest.mark.parametrize("status", [401, 403, 404, 500, 503])
async def test_a_job_whose_first_read_fails_is_named_and_on_record(world, status, is_answered):
    fail_after_the_creation(world, world.ray, status, is_answered=is_answered)
    with pytest.raises(rw.RayJobError) as raised:
        await world.submit(rw.JobSpec("true", num_cpus=1))
    [job_id] = world.ray.jobs
    assert job_id in str(raised.value)
    assert isinstance(raised.value, rw.UnauthorizedError) == (status in {401, 403})
    world.fault = None
    await forget_everything()
    [job] = map(async_job, rw.history())
    assert (await job.refresh()).phase is rw.Phase.RUNNING
    assert ((await job.spec()).num_cpus, len(rw.history())) == (1, 1)


async def test_a_bug_after_the_creation_keeps_the_record(world, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(RayBackend, "explained", None)
        with pytest.raises(TypeError):
            await world.submit()
    [job] = rw.history()
    assert [job.id] == list(world.ray.jobs)
    assert job.id in caplog.text


@pytest.mark.parametrize("is_answered", [True, False])
async def test_a_rayjob_that_cannot_be_withdrawn_is_named_and_on_record(world, is_answered):
    fail_after_the_creation(world, world.kube, 401, is_answered=is_answered)
    spec = rw.JobSpec("true", env={"HF_TOKEN": "planted-token"})
    with pytest.raises(rw.UnauthorizedError) as raised:
        await world.submit(spec, world.kube_client(), Placement())
    [name] = world.kube.objects["rayjobs"]
    assert name in str(raised.value)
    assert ("cannot run" in str(raised.value)) == is_answered
    assert [job.id for job in rw.history()] == [name]


@pytest.mark.parametrize("is_kuberay", [False, True])
async def test_a_creation_that_is_turned_away_leaves_no_record(world, caplog, is_kuberay):
    async def expire(request):
        if is_creation(request):
            world.fault = always(401)
            return await world.fault(request)
        return None

    world.fault = expire
    place = (world.kube_client(), Placement()) if is_kuberay else ()
    with pytest.raises(rw.UnauthorizedError) as raised:
        await world.submit("true", *place)
    assert rw.history() == []
    assert "may " not in f"{raised.value} {caplog.text}"


async def waiting_for_upload(world, folder):
    (folder / "data").write_bytes(os.urandom(1_100_000))
    spec = rw.JobSpec("true", working_dir=folder, runner=False)
    name = (await world.submit(spec, world.kube_client(), Placement())).status.job_id
    await asyncio.sleep(1)
    world.kube.objects["rayclusters"]["own"] = {"metadata": {"name": "own"}}
    world.kube.set_status(name, jobDeploymentStatus="Waiting", rayClusterName="own")
    return name, world.kube.objects["rayjobs"][name]


def has_deadline(rayjob):
    return rayjob["spec"]["activeDeadlineSeconds"] is not None


async def test_a_bug_after_a_deferred_upload_ends_no_job(world, tmp_path, home, monkeypatch):
    name, rayjob = await waiting_for_upload(world, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(DeferredUpload, "_set_deadline", None)
        await until((home / "data/last-error.txt").exists)
    await until(lambda: not has_deadline(rayjob))
    assert (list(world.kube.objects["rayjobs"]), list(world.ray.jobs)) == ([name], [name])
    (home / "data/last-error.txt").unlink()


@pytest.mark.parametrize("status", [401, 500, 503])
async def test_a_deferred_job_that_cannot_be_read_goes_on(world, tmp_path, caplog, status):
    async def close_the_dashboard(request):
        is_closed = world.ray.jobs and "/proxy/" in request.path
        return await always(status)(request) if is_closed else None

    world.fault = close_the_dashboard
    name, rayjob = await waiting_for_upload(world, tmp_path)
    await until(lambda: "still has the deadline of its upload" in caplog.text, 300)
    world.kube.set_status(name, jobDeploymentStatus="Running", jobStatus="RUNNING")
    await until(lambda: not has_deadline(rayjob), 300)
    assert (list(world.kube.objects["rayjobs"]), list(world.ray.jobs)) == ([name], [name])


async def test_a_kernel_that_ends_right_after_the_upload_lifts_the_deadline(world, tmp_path):
    async def refuse_patches(request):
        return await always(503)(request) if request.method == "PATCH" else None

    world.fault = refuse_patches
    name, rayjob = await waiting_for_upload(world, tmp_path)
    await until(lambda: world.ray.jobs and world.requests(method="PATCH"))
    world.fault = None
    await forget_everything()
    assert (list(world.kube.objects["rayjobs"]), has_deadline(rayjob)) == ([name], False)


async def test_a_deferred_job_that_ray_refuses_frees_its_cluster(world, tmp_path):
    async def refuse(request):
        is_submit = is_creation(request) and "/proxy/" in request.path
        return await always(400, "bad")(request) if is_submit else None

    world.fault = refuse
    await waiting_for_upload(world, tmp_path)
    await until(lambda: not world.kube.objects["rayjobs"])
    assert world.requests("/proxy/api/jobs/", "POST")


@pytest.mark.parametrize("is_a_new_client", [False, True])
async def test_a_deferred_upload_waits_for_an_expired_token(
    world, tmp_path, caplog, is_a_new_client
):
    async def refuse_the_old(request):
        is_new = request.headers.get("Authorization") == "Bearer second-token"
        return None if is_new else await always(401)(request)

    name, _ = await waiting_for_upload(world, tmp_path)
    world.fault = refuse_the_old
    await asyncio.sleep(600)
    assert (caplog.text.count("cannot get its files for now"), world.ray.jobs) == (1, {})
    if is_a_new_client:
        await world.kube_client(token="second-token").job(name)
    else:
        world.fault = None
    await until(lambda: list(world.ray.jobs) == [name])
