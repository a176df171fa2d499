"""What long training takes from Ray's private parts, on each version of Ray."""

import os

import pytest

import rayjob_widgets as rw
from tests.support.jobs import python

pytestmark = pytest.mark.oldest

COUNT_IN_A_TASK = """
    import os, pathlib, ray

    @ray.remote
    def count():
        state = pathlib.Path("ckpt/state")
        before = int(state.read_text()) if state.exists() else 0
        state.write_text(str(before + os.path.getsize("data")))
        return state.read_text()

    print("counted", ray.get(count.remote()))
"""


def test_an_input_and_a_checkpoint_reach_a_task(client, tmp_path):
    (data := tmp_path / "data").write_bytes(os.urandom(9_000_000))
    spec = rw.JobSpec(
        python(COUNT_IN_A_TASK), inputs={"data": data}, checkpoints="ckpt", restarts=1
    )
    (job := client.submit(spec)).wait()
    (resumed := job.resubmit(resume=True)).wait()
    assert "counted 18000000" in resumed.logs()
