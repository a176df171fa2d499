"""Plants secrets in a job on each back end, and searches all that we emit."""

import pytest

import rayjob_widgets as rw
from tests.support.kernels import new_kernel
from tests.support.waiting import collect

SPEC = rw.JobSpec(
    "echo --token planted-option $LICENCE $PIP_INDEX_URL; "
    """python -c 'import os; raise ValueError(os.environ["HF_TOKEN"])'""",
    env={"HF_TOKEN": "planted-token", "LICENCE": "planted-licence"},
    secrets=["LICENCE"],
    pip_index_url="https://me:planted-password@pip.example.com/simple",
)


@pytest.mark.parametrize("back_end", ["dashboard", "kuberay"])
def test_no_secret_comes_out(back_end, request, home, caplog):
    if back_end == "kuberay":
        client, operator = map(request.getfixturevalue, ["kube", "operator"])
        emitted = [client.manifest(SPEC)]
    else:
        client = request.getfixturevalue("client")
        emitted = []
    first = client.submit(SPEC)
    client.submit(rw.JobSpec("true", env={"A_TOKEN": "planted-2"})).wait(60)
    status = first.wait(60)
    assert status.reason.startswith("ValueError: ***")
    assert caplog.text.count("anyone who can reach its dashboard") == 1

    new_kernel()
    emitted += [
        (status.reason, status.message) for status in (j._async.status for j in client.jobs())
    ]
    job = client.job(first.id)
    log = collect(job.tail())
    assert "--token ************** *************** https://me:****************@pip" in log
    emitted += [log, job, status, status.message, status._repr_html_(), caplog.text]
    assert job.spec == SPEC
    emitted += [job.spec, SPEC, SPEC.to_yaml(), SPEC.to_python(), SPEC.check(client)]
    emitted += [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    if back_end == "kuberay":
        emitted += [rayjob["spec"] for rayjob in operator.objects.list("RayJob")]
    else:
        emitted += [client.get_job_info(job.id), client.list_jobs()]
    assert "planted" not in repr(emitted)
