import pytest

from tests.support.hosts import KEPT_GB, Hosts, require_namespaces


@pytest.fixture(scope="package")
def running_hosts():
    require_namespaces()
    with Hosts(RAYJOB_WIDGETS_KEPT_GB=str(KEPT_GB)) as hosts:
        yield hosts


@pytest.fixture
def hosts(running_hosts):
    """With two workers, whatever an earlier test did to them. Its jobs are stopped afterwards."""
    running_hosts.replenish()
    yield running_hosts
    for info in running_hosts.get("/api/jobs/"):
        if info["submission_id"] and not info["end_time"]:
            running_hosts.client().stop_job(info["submission_id"])


@pytest.fixture
def client(hosts):
    return hosts.client()
