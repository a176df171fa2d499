"""Reasons for failures of the command itself. tests/cluster runs a few of them on Ray."""

import re

import pytest

from rayjob_widgets.client import loop
from rayjob_widgets.client.submit.variant import Variant
from tests.support.failures import OF_THE_COMMAND


def diagnosis_of(job):
    return loop.call(lambda: job._async.diagnosis)


@pytest.mark.parametrize("name", OF_THE_COMMAND)
def test_a_failure_leads_with_its_cause(node, tmp_path, name):
    failure = OF_THE_COMMAND[name]
    job = node.client.submit(failure.spec(tmp_path))
    assert re.match(failure.reason, job.wait(60).reason), job.logs()
    assert bool((found := diagnosis_of(job)) and found.missing_package) == (
        name in {"module", "tool"}
    )


@pytest.mark.parametrize(
    "name", ["ignored module", "ignored package", "ignored data", "ignored contents"]
)
def test_including_what_was_left_out_mends_the_job(node, tmp_path, name):
    spec = OF_THE_COMMAND[name].spec(tmp_path)
    (job := node.client.submit(spec)).wait(60)
    mended = Variant(include=diagnosis_of(job).left_out).of_spec(spec)
    assert node.client.submit(mended).wait(60).exit_code == 0
