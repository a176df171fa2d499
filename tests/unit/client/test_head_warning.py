"""What is said of a job that would run on a head with no CPU."""

import pytest

import rayjob_widgets as rw
from tests.support.scripted_ray import HEAD
from tests.support.waiting import wait_until

SAID = "which has no CPU for jobs"


@pytest.fixture
def client(scripted):
    scripted.ray.nodes[0]["resources_total"] = {HEAD: 1}
    scripted.ray.add_node("worker", {"CPU": 4})
    return rw.RayJobClient(scripted.address)


@pytest.mark.parametrize(
    "submit",
    [
        lambda client: client.run(pow, 2, 3),
        lambda client: client.submit(rw.JobSpec("true")),
        lambda client: client.submit_job(entrypoint="true"),
        lambda client: client.submit_sweep(rw.JobSpec("echo {a}"), {"a": [1, 2]}),
    ],
)
def test_it_is_said_once_with_its_fix(client, caplog, submit):
    submit(client)
    submit(client)
    assert caplog.text.count(SAID) == 1
    assert "num_cpus=1" in caplog.text


@pytest.mark.parametrize(
    "fields", [{"num_cpus": 1}, {"nodes": 2}, {"label_selector": {"pool": "a"}}]
)
def test_not_where_the_work_leaves_the_head(client, caplog, fields):
    client.submit(rw.JobSpec("true", **fields))
    client.submit_sweep(rw.JobSpec("echo {a}", **fields), {"a": [1, 2]})
    assert SAID not in caplog.text


@pytest.mark.parametrize(("head", "workers"), [({"CPU": 1}, {"CPU": 4}), ({}, {})])
def test_not_where_the_head_has_cpus_or_no_worker_has(scripted, client, head, workers):
    scripted.ray.nodes[0]["resources_total"] |= head
    scripted.ray.nodes[1]["resources_total"] = workers
    assert rw.JobSpec("true").check(client) == []


def test_the_form_says_it_until_its_cause_is_gone_or_a_job_is_submitted(client, caplog):
    form = rw.SubmitForm(client, rw.JobSpec("true"))
    remarks, cpus = form._fields.entrypoint.remarks, form._fields.by_name["num_cpus"].input
    wait_until(lambda: "set CPUs to 1 under Resources." in remarks.value)
    cpus.value = "1"
    wait_until(lambda: not remarks.value)
    cpus.value = ""
    wait_until(lambda: SAID in remarks.value)
    form._submit.click()
    wait_until(lambda: form.job and not remarks.value)
    client.submit(rw.JobSpec("true"))
    assert SAID not in caplog.text
    form.close()
