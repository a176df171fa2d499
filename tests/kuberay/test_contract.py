"""What holds for every back end."""

from functools import partial

import pytest

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.pip_index import pip_index
from tests.support.waiting import Tail, collect, wait_until


@pytest.fixture(params=["dashboard", "existing cluster", "new cluster", "past Kueue"])
def place(request):
    """A client, and its way to submit."""
    if request.param == "dashboard":
        client = request.getfixturevalue("client")
        return client, client.submit
    kube, operator = map(request.getfixturevalue, ["kube", "operator"])
    operator.add_cluster("main")
    if request.param == "past Kueue":
        operator.objects.create("LocalQueue", "default", spec={})
    return kube, partial(kube.submit, cluster=None if request.param == "new cluster" else "main")


def test_files_variables_and_shell_syntax_mean_the_same(place, tmp_path):
    client, submit = place
    write_files(tmp_path, {"naïve.txt": "from a file\n"})
    entrypoint = """cat naïve.txt | tr a-z A-Z && echo "$WHO" '$(PATH) `x` $$' "it's" """
    spec = rw.JobSpec(entrypoint, name="A <run>", working_dir=tmp_path, env={"WHO": "$(PATH) $$"})
    job = submit(spec)
    expected = "FROM A FILE\n$(PATH) $$ $(PATH) `x` $$ it's\n"
    assert own_output(collect(job.tail())) == expected
    status = job.wait()
    assert (status.phase, status.exit_code, status.name) == (rw.Phase.SUCCEEDED, 0, "A <run>")
    assert job.id in [listed.id for listed in client.jobs()]

    again = client.job(job.id).resubmit()
    assert again.id != job.id
    assert own_output(collect(again.tail())) == expected
    job.delete()
    with pytest.raises(rw.JobNotFoundError, match=job.id):
        client.job(job.id)


def test_a_live_log_then_a_stop(place, puppet):
    _, submit = place
    job = submit(rw.JobSpec(puppet.entrypoint))
    with Tail(job) as tail:
        puppet.say("one\r\n\x1b[31mtwo\n")
        wait_until(lambda: "two\n" in own_output(tail.text))
        wait_until(lambda: job.status().phase is rw.Phase.RUNNING)
        with pytest.raises(rw.RayJobError, match="Stop it first"):
            job.delete()
        job.stop()
        assert job.wait(60).phase is rw.Phase.STOPPED
        assert own_output(tail.result()) == "one\r\n\x1b[31mtwo\n"


def test_a_failure_and_a_taken_id(place, request):
    _, submit = place
    spec = rw.JobSpec(
        "echo '$(PATH)'; exit 3", submission_id=f"taken-{request.node.callspec.id[0]}"
    )
    status = submit(spec).wait(60)
    assert (status.phase, status.exit_code) == (rw.Phase.FAILED, 3)
    assert status.reason.startswith("Exited with code 3: $(PATH)")
    with pytest.raises(rw.DuplicateJobError):
        submit(spec)


@pytest.mark.extended
def test_a_private_index_reaches_a_rayjob_and_its_password_stays_out(kube, operator):
    with pip_index("rjwkube", "through a RayJob", login="me:planted-password") as index:
        spec = rw.JobSpec(
            "python -c 'import rjwkube; print(rjwkube.BUILD)'",
            pip=["rjwkube"],
            pip_index_url=index.address.replace("//", "//me:planted-password@"),
        )
        job = kube.submit(spec)
        assert own_output(collect(job.tail())) == "through a RayJob\n"
    assert "planted" not in str(operator.objects.list("RayJob") + operator.objects.list("Pod"))
