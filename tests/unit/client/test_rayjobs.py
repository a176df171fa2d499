"""A RayJob's state machines, against a scripted API server."""

import asyncio
from dataclasses import replace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.backend import KubeRayEndpoint
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.cluster.placement import Placement
from tests.support.kernels import forget_everything
from tests.support.virtual_time import until

SECRET_SPEC = rw.JobSpec("true", env={"HF_TOKEN": "planted-token"})


async def started(world, spec="true"):
    job = await world.submit(spec, world.kube_client(), Placement())
    remote = world.kube.start(job.status.job_id)
    await job.refresh()
    return job, remote


def saved(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("renewal", ["in place", "new client"])
async def test_a_refused_secret_is_asked_for_again(world, home, caplog, has_ended, renewal):
    job, remote = await started(world, SECRET_SPEC)
    await forget_everything()
    remote.say("token planted-token\n")
    if has_ended:
        remote.end()
        world.kube.set_status(job.status.job_id, jobDeploymentStatus="Complete")
    world.kube.forbidden["workbench"].add(("get", "secrets"))
    client = world.kube_client("workbench")
    job = await client.job(job.status.job_id)
    with job.follow_log() as pane:
        await job.logs()
        pane.read(100)
        assert "its secrets are not masked" in caplog.text
        if renewal == "in place":
            await client.sign_in("owner")
        else:
            job = await world.kube_client().job(job.status.job_id)
        assert await job.logs() == "token *************\n"
        await until(lambda: pane.was_rewound)
    await asyncio.sleep(30)
    assert b"token *************" in saved(home)
    assert b"planted" not in saved(home)


async def test_a_log_that_a_suspension_cut_is_not_sealed(world):
    job, remote = await started(world)
    name = job.status.job_id
    remote.say("read\n")
    await job.logs()
    remote.say("never read\n")
    world.kube.objects["rayjobs"][name]["spec"]["suspend"] = True
    world.kube.remove_cluster(name, jobDeploymentStatus="Suspended")
    cut = "read\n\n[rayjob_widgets: The end of this log may be missing. Its cluster was removed"
    assert (await job.logs()).startswith(cut)
    await job.stop()
    assert (await job.wait()).phase is rw.Phase.STOPPED
    await forget_everything()
    assert (await (await world.kube_client().job(name)).logs()).startswith(cut)


async def test_our_own_suspension_saves_the_log_and_a_new_attempt_is_marked(world):
    job, remote = await started(world)
    name = job.status.job_id
    remote.say("first\n")
    await job.set_suspended(True)
    world.kube.remove_cluster(name, jobDeploymentStatus="Suspended")
    assert await job.logs() == "first\n"
    await job.set_suspended(False)
    world.kube.start(name).say("second\n")
    first, marker, second = (await job.logs()).replace("\n\n", "\n").splitlines()
    assert (first, "A new attempt" in marker, second) == ("first", True, "second")


async def test_one_watch_feeds_all_jobs(world):
    client = world.kube_client()
    jobs = [await world.submit("true", client, Placement()) for _ in range(20)]
    await asyncio.sleep(30)
    assert len(world.kube._watches) == 1
    for job in jobs:
        world.kube.set_status(job.status.job_id, jobDeploymentStatus="Complete")
    await until(lambda: all(job.status.phase is rw.Phase.SUCCEEDED for job in jobs), timeout=0.5)


async def test_an_account_that_may_not_list_still_follows_its_jobs(world):
    world.kube.forbidden["owner"].add(("list", "rayjobs"))
    jobs = [await world.submit("true", world.kube_client(), Placement()) for _ in range(3)]
    waits = asyncio.gather(*(job.wait() for job in jobs))
    await asyncio.sleep(30)
    assert not any(job.status.connection_error for job in jobs)
    for job in jobs:
        world.kube.set_status(job.status.job_id, jobDeploymentStatus="Complete")
    assert len(await asyncio.wait_for(waits, 5)) == 3


async def test_the_place_is_on_record_with_the_rayjob_gone(world, home, monkeypatch):
    world.kube.objects["localqueues"]["gpu"] = {"metadata": {"name": "gpu"}}
    cluster = rw.ClusterSpec(workers=3, cpu=(1, 2), env={"S3_SECRET": "planted-secret"})
    place = Placement(cluster, queue="gpu", deadline_seconds=60)
    first = await world.submit("true", world.kube_client(), place)
    await forget_everything()
    sent = world.kube.objects["rayjobs"].pop(first.status.job_id)
    assert b"planted" not in saved(home)
    monkeypatch.setenv("S3_SECRET", "planted-secret")
    world.kube_client()
    second = await AsyncRerun(async_job(rw.history()[0])).resubmit(None, Feedback())
    again = world.kube.objects["rayjobs"][second.status.job_id]
    assert again["metadata"]["labels"] == sent["metadata"]["labels"]
    assert again["spec"]["activeDeadlineSeconds"] == 60
    assert again["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] == 3


async def test_an_ended_rayjob_opens_with_no_sign_in(world):
    job, remote = await started(world)
    remote.say("kept\n")
    remote.end()
    world.kube.set_status(job.status.job_id, jobDeploymentStatus="Complete")
    await asyncio.sleep(10)
    await forget_everything()
    world.seen.clear()
    assert (await async_job(rw.history()[0]).logs(), world.seen) == ("kept\n", [])


@pytest.mark.parametrize("shares_records", [True, False])
async def test_a_stop_from_another_notebook_is_no_loss(world, shares_records):
    job = await world.submit("true", world.kube_client(), Placement())
    name, api = job.status.job_id, world.kube_client().target.endpoint.api
    await asyncio.sleep(5)
    if shares_records:  # Then it is enough that the other kernel has written the end.
        del world.kube.objects["rayjobs"][name]
        RunStore().update(replace(job.status, phase=rw.Phase.STOPPED))
    else:
        await KubeRayEndpoint(api).open(None).stop(job.status)
    assert (await job.wait()).phase is rw.Phase.STOPPED


async def test_a_success_can_be_deleted_without_the_right_to_record_it(world):
    world.kube.forbidden["owner"].add(("patch", "rayjobs"))
    job, _ = await started(world)
    world.kube.set_status(name := job.status.job_id, jobStatus="SUCCEEDED")
    await job.wait()
    world.kube.remove_cluster(name, jobDeploymentStatus="")
    await job.delete()
    assert (job.status.phase, world.kube.objects["rayjobs"]) == (rw.Phase.SUCCEEDED, {})


@pytest.mark.parametrize(
    ("spec", "needs_a_secret"),
    [
        (rw.JobSpec("true", env={"NOTE": "x" * 20_000}), False),
        (rw.JobSpec("true", env={"NOTE": "x" * 70_000}), True),
        (rw.JobSpec("true", env={"NOTE": "$" * 30_000}, runner=False), True),
    ],
    ids=["room beside the runner", "long", "long once escaped"],
)
async def test_linux_can_start_the_submitter(world, spec, needs_a_secret):
    job = await world.submit(spec, world.kube_client(), Placement())
    rayjob = world.kube.objects["rayjobs"][job.status.job_id]
    [container] = rayjob["spec"]["submitterPodTemplate"]["spec"]["containers"]
    variables = [f"{variable['name']}={variable.get('value')}" for variable in container["env"]]
    assert max(len(text.encode()) for text in variables + container["command"]) < 128 * 1024
    assert bool(world.kube.objects["secrets"]) is needs_a_secret
    secret = next(iter(world.kube.objects["secrets"].values()), None)
    assert request_in(rayjob, secret)["runtime_env"]["env_vars"]["NOTE"] == spec.env["NOTE"]
